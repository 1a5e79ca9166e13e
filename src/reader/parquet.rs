//! The Parquet reader.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::SchemaDescriptor;

use super::ReaderBuilder;
use crate::describe::footer::with_true_row_count;
use crate::error::without_panic;
use crate::pipeline::Settings;
use crate::pipeline::parquet::Request;
use crate::source::{Source, Watched};
use crate::{Backend, Input, Result};

/// Opens a Parquet file and chooses what to read, like arrow-rs's
/// [`ParquetRecordBatchReaderBuilder`](parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder).
///
/// ```no_run
/// use gpudecode::{Backend, Device, ParquetReaderBuilder};
/// use parquet::arrow::ProjectionMask;
///
/// let backend = Backend::new(Device::Auto)?;
/// let builder = ParquetReaderBuilder::try_new("trips.parquet", &backend)?;
/// let fares = ProjectionMask::columns(builder.parquet_schema(), ["fare"]);
/// for batch in builder.with_projection(fares).build_on_device()? {
///     let values = batch?.columns()[0].buffers()[0].address();
///     println!("fares at {values:?}");
/// }
/// # Ok::<(), gpudecode::Error>(())
/// ```
pub type ParquetReaderBuilder = ReaderBuilder<Request>;

impl ParquetReaderBuilder {
    /// Reads the footer of a path or of any `ChunkReader`.
    pub fn try_new<Kind>(input: impl Input<Kind>, backend: &Backend) -> Result<Self> {
        Self::try_new_with_options(input, backend, ArrowReaderOptions::new())
    }

    /// As [`try_new`](Self::try_new), with arrow-rs's options for the footer and the schema.
    pub fn try_new_with_options<Kind>(
        input: impl Input<Kind>,
        backend: &Backend,
        options: ArrowReaderOptions,
    ) -> Result<Self> {
        let source = Arc::new(input.open()?);
        let watched = Watched::new(&source);
        let load = || {
            let metadata = ArrowReaderMetadata::load(&watched, options)?;
            let footer_end = watched.len() - FOOTER_SIZE as u64;
            let tail = FooterTail::try_from(&watched.get_bytes(footer_end, FOOTER_SIZE)?[..])?;
            Ok((metadata, footer_end.saturating_sub(tail.metadata_length() as u64)))
        };
        let (metadata, footer_start) = watched.run(load, |_| source.place())?;
        Self::of_source(source, metadata, footer_start, backend)
    }

    /// Takes a footer that has been parsed already.
    pub fn new_with_metadata<Kind>(
        input: impl Input<Kind>,
        metadata: ArrowReaderMetadata,
        backend: &Backend,
    ) -> Result<Self> {
        let source = input.open()?;
        let len = source.len();
        Self::of_source(Arc::new(source), metadata, len, backend)
    }

    /// A builder without input, for [`build_push_decoder`](Self::build_push_decoder).
    pub fn from_metadata(metadata: ArrowReaderMetadata, backend: &Backend) -> Result<Self> {
        Self::new_with_metadata(
            Source::of_pieces(Default::default(), Default::default()),
            metadata,
            backend,
        )
    }

    fn of_source(
        source: Arc<Source>,
        mut metadata: ArrowReaderMetadata,
        footer_start: u64,
        backend: &Backend,
    ) -> Result<Self> {
        if let Some(corrected) = with_true_row_count(metadata.metadata()) {
            let options = ArrowReaderOptions::new().with_schema(metadata.schema().clone());
            metadata = without_panic(|| ArrowReaderMetadata::try_new(Arc::new(corrected), options))
                .map_err(|error| source.place().parquet(error))?;
        }
        let request = Request {
            metadata,
            footer_start,
            projection: ProjectionMask::all(),
            columns: None,
            row_groups: None,
        };
        Ok(Self::new(request, Settings::new(backend, source)))
    }

    /// The file's footer.
    pub fn metadata(&self) -> &Arc<ParquetMetaData> {
        self.request.metadata.metadata()
    }

    /// The file's Parquet schema.
    pub fn parquet_schema(&self) -> &SchemaDescriptor {
        self.request.metadata.parquet_schema()
    }

    /// The whole file's Arrow schema, before projection and [`Dictionaries`](crate::Dictionaries) apply.
    pub fn schema(&self) -> &SchemaRef {
        self.request.metadata.schema()
    }

    /// Reads only these columns.
    pub fn with_projection(mut self, projection: ProjectionMask) -> Self {
        (self.request.projection, self.request.columns) = (projection, None);
        self
    }

    /// Reads only these row groups, in this order.
    pub fn with_row_groups(mut self, row_groups: Vec<usize>) -> Self {
        self.request.row_groups = Some(row_groups);
        self
    }
}
