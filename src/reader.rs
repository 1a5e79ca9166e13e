//! The Parquet reader's public face.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions};
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData};
use parquet::file::reader::{ChunkReader, Length};
use parquet::schema::types::SchemaDescriptor;

use crate::describe::footer::with_true_row_count;
use crate::pipeline::{Destination, Pipeline, Read, Request};
use crate::source::Watched;
use crate::{
    Backend, DeviceBatch, DeviceTable, Dictionaries, Error, Input, Plan, Report, Result, Routing,
};

const DEFAULT_BATCH_SIZE: usize = 1 << 20;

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
#[derive(Clone)]
#[must_use]
pub struct ParquetReaderBuilder {
    request: Request,
    batch_size: usize,
}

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
            let metadata = ArrowReaderMetadata::load(&watched, options.clone())?;
            let metadata = match with_true_row_count(metadata.metadata()) {
                Some(corrected) => ArrowReaderMetadata::try_new(Arc::new(corrected), options)?,
                None => metadata,
            };
            let footer_end = watched.len() - FOOTER_SIZE as u64;
            let tail = FooterTail::try_from(&watched.get_bytes(footer_end, FOOTER_SIZE)?[..])?;
            Ok((metadata, footer_end.saturating_sub(tail.metadata_length() as u64)))
        };
        let (metadata, footer_start) = watched.run(load, |_| source.place())?;
        let request = Request {
            backend: backend.clone(),
            metadata,
            source,
            footer_start,
            projection: ProjectionMask::all(),
            row_groups: None,
            dictionaries: Dictionaries::default(),
            routing: Routing::default(),
            allow_fallback: true,
        };
        Ok(Self { request, batch_size: DEFAULT_BATCH_SIZE })
    }

    /// The file's footer.
    pub fn metadata(&self) -> &Arc<ParquetMetaData> {
        self.request.metadata.metadata()
    }

    /// The file's Parquet schema.
    pub fn parquet_schema(&self) -> &SchemaDescriptor {
        self.request.metadata.parquet_schema()
    }

    /// The whole file's Arrow schema, before projection and [`Dictionaries`] apply.
    pub fn schema(&self) -> &SchemaRef {
        self.request.metadata.schema()
    }

    /// Reads only these columns.
    pub fn with_projection(mut self, projection: ProjectionMask) -> Self {
        self.request.projection = projection;
        self
    }

    /// Reads only these row groups, in this order.
    pub fn with_row_groups(mut self, row_groups: Vec<usize>) -> Self {
        self.request.row_groups = Some(row_groups);
        self
    }

    /// The most rows in a streamed batch; 1,048,576 by default. Row groups are decoded whole, so a
    /// batch is shorter where one such run of row groups ends.
    pub fn with_batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// Chooses which columns are returned as dictionary arrays.
    pub fn with_dictionaries(mut self, dictionaries: Dictionaries) -> Self {
        self.request.dictionaries = dictionaries;
        self
    }

    /// Chooses between the GPU and the CPU where both could decode.
    pub fn with_routing(mut self, routing: Routing) -> Self {
        self.request.routing = routing;
        self
    }

    /// With `false`, a column that the CPU would decode or decompress is an error.
    pub fn with_fallback(mut self, allow: bool) -> Self {
        self.request.allow_fallback = allow;
        self
    }

    /// The routes and the memory of a read to the device. Reads nothing but the footer.
    pub fn plan(&self) -> Result<Plan> {
        Ok(self.request.clone().plan(Destination::Device)?.summary())
    }

    /// Decodes everything into one contiguous array per column on the device.
    pub fn read_all(self) -> Result<DeviceTable> {
        let read = self.request.plan(Destination::Device)?;
        let schema = read.schema.clone();
        let passes = Vec::from_iter(Some(read.row_groups.clone()).filter(|all| !all.is_empty()));
        let mut pipeline = Pipeline::new(read, passes);
        let batches = pipeline.by_ref().flatten_ok().try_collect()?;
        Ok(DeviceTable { schema, batches, report: pipeline.report().clone() })
    }

    /// Streams batches on the device.
    pub fn build_on_device(self) -> Result<DeviceReader> {
        self.stream(Destination::Device).map(DeviceReader)
    }

    /// Streams batches in host memory.
    pub fn build(self) -> Result<ParquetReader> {
        self.stream(Destination::Host).map(ParquetReader)
    }

    fn stream<B>(self, destination: Destination) -> Result<Stream<B>> {
        if self.batch_size == 0 {
            return Err(Error::InvalidArgument("the batch size is zero".to_owned()));
        }
        let limit = self.request.backend.limits().working_bytes;
        let read: Read = self.request.plan(destination)?;
        let passes = read.passes(self.batch_size.max(DEFAULT_BATCH_SIZE), limit / 2);
        Ok(Stream {
            schema: read.schema.clone(),
            pipeline: Pipeline::new(read, passes),
            batch_size: self.batch_size,
            ready: VecDeque::new(),
            taken: 0,
        })
    }
}

trait Batch: Sized {
    fn from_device(batch: DeviceBatch) -> Result<Self>;
    fn rows(&self) -> usize;
    fn part(&self, offset: usize, rows: usize) -> Self;
}

impl Batch for DeviceBatch {
    fn from_device(batch: DeviceBatch) -> Result<Self> {
        Ok(batch)
    }

    fn rows(&self) -> usize {
        self.num_rows()
    }

    fn part(&self, offset: usize, rows: usize) -> Self {
        self.slice(offset, rows)
    }
}

impl Batch for RecordBatch {
    fn from_device(batch: DeviceBatch) -> Result<Self> {
        batch.to_host()
    }

    fn rows(&self) -> usize {
        self.num_rows()
    }

    fn part(&self, offset: usize, rows: usize) -> Self {
        self.slice(offset, rows)
    }
}

/// Hands out each pass's batches in slices.
struct Stream<B> {
    schema: SchemaRef,
    pipeline: Pipeline,
    batch_size: usize,
    ready: VecDeque<B>,
    /// Rows of the first ready batch that were handed out.
    taken: usize,
}

impl<B: Batch> Iterator for Stream<B> {
    type Item = Result<B>;

    fn next(&mut self) -> Option<Result<B>> {
        if self.ready.is_empty() {
            match self
                .pipeline
                .next()?
                .and_then(|batches| batches.into_iter().map(B::from_device).collect())
            {
                Ok(batches) => self.ready = batches,
                Err(error) => {
                    self.pipeline.stop();
                    return Some(Err(error));
                }
            }
        }
        let whole = self.ready.front()?;
        let part = whole.part(self.taken, self.batch_size.min(whole.rows() - self.taken));
        self.taken += part.rows();
        if self.taken == whole.rows() {
            self.ready.pop_front();
            self.taken = 0;
        }
        Some(Ok(part))
    }
}

/// A stream of batches on the device. It ends after its first error.
pub struct DeviceReader(Stream<DeviceBatch>);

impl DeviceReader {
    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }

    /// What has happened so far.
    pub fn report(&self) -> &Report {
        self.0.pipeline.report()
    }
}

impl Iterator for DeviceReader {
    type Item = Result<DeviceBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next()
    }
}

/// A stream of batches in host memory. It ends after its first error, which is an
/// [`ArrowError::ExternalError`] that holds an [`Error`].
///
/// ```no_run
/// use gpudecode::{Backend, Device, ParquetReaderBuilder};
///
/// let backend = Backend::new(Device::Auto)?;
/// for batch in ParquetReaderBuilder::try_new("trips.parquet", &backend)?.build()? {
///     println!("{} rows", batch?.num_rows());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct ParquetReader(Stream<RecordBatch>);

impl ParquetReader {
    /// What has happened so far.
    pub fn report(&self) -> &Report {
        self.0.pipeline.report()
    }
}

impl Iterator for ParquetReader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.next()?.map_err(ArrowError::from))
    }
}

impl RecordBatchReader for ParquetReader {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }
}
