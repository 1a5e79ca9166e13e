//! The readers' builders, and the streams that they return.

mod adapter;
mod any;
mod builder;
pub(crate) mod dataset;
pub(crate) mod footer;
mod ipc;
mod parquet;
mod push;
mod stock_ipc;

use std::collections::VecDeque;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};
use arrow_select::concat::concat_batches;

pub use self::adapter::DecodeOn;
pub use self::any::AnyReaderBuilder;
pub use self::builder::ReaderBuilder;
pub use self::dataset::DatasetReaderBuilder;
pub use self::ipc::IpcReaderBuilder;
pub use self::parquet::ParquetReaderBuilder;
pub use self::push::PushDecoder;
pub use self::stock_ipc::{IpcFileReader, IpcStreamReader};

use crate::error::without_panic;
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
    fn new(schema: SchemaRef, pipeline: Box<dyn Passes>, most_rows: Option<usize>) -> Self {
        Self {
            schema,
            pipeline,
            batch_size: most_rows.unwrap_or(usize::MAX),
            ready: VecDeque::new(),
            taken: 0,
        }
    }
}

impl<B: Batch> Iterator for Stream<B> {
    type Item = Result<B>;

    fn next(&mut self) -> Option<Result<B>> {
        self.next_of(self.batch_size)
    }
}

impl<B: Batch> Stream<B> {
    fn next_of(&mut self, most_rows: usize) -> Option<Result<B>> {
        while self.ready.is_empty() {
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
        let part = whole.part(self.taken, most_rows.min(whole.rows() - self.taken));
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

#[cfg(feature = "async")]
impl DeviceReader {
    /// Reads on a thread of its own, so that no task waits. Dropping the stream ends that.
    pub fn into_stream(
        self,
    ) -> impl futures_util::Stream<Item = Result<DeviceBatch>> + Send + Unpin {
        use futures_util::{FutureExt, StreamExt, future, stream};
        let (sender, receiver) = futures_channel::mpsc::channel(0);
        let (reading, ended) = stream::iter(self).map(Ok).forward(sender).remote_handle();
        std::thread::spawn(|| pollster::block_on(reading));
        // Its handle passes a panic on, which would otherwise look like the end of the rows.
        receiver.chain(ended.into_stream().filter_map(|_| future::ready(None)))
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
pub struct HostReader {
    stream: Stream<RecordBatch>,
    exact_rows: Option<usize>,
    /// What came after the last batch and could not be joined to it.
    held: Option<Result<RecordBatch>>,
}

impl HostReader {
    fn new(stream: Stream<RecordBatch>, exact_rows: Option<usize>) -> Self {
        Self { stream, exact_rows, held: None }
    }

    /// Fills a batch up from the following passes, unless its offsets or keys would overflow.
    fn filled(&mut self, mut batch: RecordBatch) -> RecordBatch {
        while let Some(lacking @ 1..) = self.exact_rows.map(|rows| rows - batch.num_rows()) {
            self.held = self.stream.next_of(lacking);
            let Some(Ok(more)) = &self.held else { break };
            let Ok(joined) = without_panic(|| concat_batches(&self.stream.schema, [&batch, more]))
            else {
                break;
            };
            (batch, self.held) = (joined, None);
        }
        batch
    }

    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.stream.schema.clone()
    }

    /// What has happened so far.
    pub fn report(&self) -> &Report {
        self.stream.pipeline.report()
    }
}

impl Iterator for HostReader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.held.take().or_else(|| self.stream.next())?;
        Some(batch.map(|batch| self.filled(batch)).map_err(ArrowError::from))
    }
}

impl RecordBatchReader for HostReader {
    fn schema(&self) -> SchemaRef {
        self.schema()
    }
}
