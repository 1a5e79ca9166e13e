//! The Parquet reader.

use std::sync::Arc;

use arrow_schema::{SchemaRef, TimeUnit};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowReaderMetadata, ArrowReaderOptions, RowFilter, RowSelection,
};
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::SchemaDescriptor;

use super::ReaderBuilder;
use super::footer::{Stored, corrected};
use crate::error::without_panic;
use crate::pipeline::Settings;
use crate::pipeline::parquet::Request;
use crate::source::Source;
use crate::{Backend, Input, Predicate, Result};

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
        let (metadata, footer_start) = backend.scheduling("footer", || -> Result<_> {
            let stored = Stored::read(source.clone(), backend.limits())?;
            Ok((stored.parse(options)?.metadata, stored.start))
        })?;
        Ok(Self::new(Request::new(metadata, footer_start), Settings::new(backend, source)))
    }

    /// Takes a footer that has been parsed already.
    pub fn new_with_metadata<Kind>(
        input: impl Input<Kind>,
        metadata: ArrowReaderMetadata,
        backend: &Backend,
    ) -> Result<Self> {
        let source = input.open()?;
        let metadata =
            without_panic(|| corrected(metadata)).map_err(|error| source.place().parquet(error))?;
        Ok(Self::new(
            Request::new(metadata, source.len()),
            Settings::new(backend, Arc::new(source)),
        ))
    }

    /// A builder without input, for [`build_push_decoder`](Self::build_push_decoder).
    pub fn from_metadata(metadata: ArrowReaderMetadata, backend: &Backend) -> Result<Self> {
        Self::new_with_metadata(
            Source::of_pieces(Default::default(), Default::default()),
            metadata,
            backend,
        )
    }

    /// The parsed footer with its Arrow schema, for [`new_with_metadata`](Self::new_with_metadata).
    pub fn reader_metadata(&self) -> &ArrowReaderMetadata {
        &self.request.metadata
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

    /// Reads only these rows of the chosen row groups, and only the pages that hold them.
    pub fn with_row_selection(mut self, selection: RowSelection) -> Self {
        self.request.selection = Some(selection);
        self
    }

    /// Keeps the selected rows that meet a predicate. Row groups and pages that cannot are not read,
    /// and the other rows are filtered where they are decoded.
    ///
    /// ```no_run
    /// use gpudecode::{Backend, Comparison, Device, ParquetReaderBuilder, Predicate};
    ///
    /// let builder = ParquetReaderBuilder::try_new("trips.parquet", &Backend::new(Device::Auto)?)?;
    /// let dear = Predicate::compare("fare", Comparison::Greater, 100);
    /// let table = builder.with_predicate(dear).with_limit(1000).read_all()?;
    /// # Ok::<(), gpudecode::Error>(())
    /// ```
    pub fn with_predicate(mut self, predicate: Predicate) -> Self {
        self.request.predicate = Some(predicate);
        self
    }

    /// Keeps the selected rows that pass a filter, for which one thread of the CPU decodes its columns.
    /// It may not see rows that a [predicate](Self::with_predicate) rules out.
    pub fn with_row_filter(mut self, filter: RowFilter) -> Self {
        self.request.row_filter = Some(Arc::new(filter.into_predicates().into()));
        self
    }

    /// Skips this many of the rows that selection and filters leave.
    pub fn with_offset(mut self, offset: usize) -> Self {
        self.request.window.offset = offset;
        self
    }

    /// Returns at most this many rows after the offset.
    pub fn with_limit(mut self, limit: usize) -> Self {
        self.request.window.limit = limit;
        self
    }

    /// The unit of timestamps that are stored as INT96. The default, nanoseconds, holds only the years
    /// from 1677 to 2262.
    pub fn with_int96_unit(mut self, unit: TimeUnit) -> Self {
        self.request.int96_unit = Some(unit);
        self
    }
}
