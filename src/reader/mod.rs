//! The readers' builders, and the streams that they return.

mod builder;
mod ipc;
mod parquet;

use std::collections::VecDeque;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};

pub use self::builder::ReaderBuilder;
pub use self::ipc::IpcReaderBuilder;
pub use self::parquet::ParquetReaderBuilder;

use crate::pipeline::Passes;
use crate::{DeviceBatch, Report, Result};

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
    pipeline: Box<dyn Passes>,
    batch_size: usize,
    ready: VecDeque<B>,
    /// Rows of the first ready batch that were handed out.
    taken: usize,
}

impl<B> Stream<B> {
    fn new(schema: SchemaRef, pipeline: Box<dyn Passes>, batch_size: usize) -> Self {
        Self { schema, pipeline, batch_size, ready: VecDeque::new(), taken: 0 }
    }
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
/// [`ArrowError::ExternalError`] that holds an [`Error`](crate::Error).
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
pub struct HostReader(Stream<RecordBatch>);

impl HostReader {
    /// What has happened so far.
    pub fn report(&self) -> &Report {
        self.0.pipeline.report()
    }
}

impl Iterator for HostReader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.next()?.map_err(ArrowError::from))
    }
}

impl RecordBatchReader for HostReader {
    fn schema(&self) -> SchemaRef {
        self.0.schema.clone()
    }
}
