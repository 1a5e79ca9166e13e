//! Readers with the methods and the batches of arrow-rs's IPC readers.

use std::any::Any;
use std::collections::{HashMap, VecDeque};
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::sync::Arc;

use arrow_array::{RecordBatch, RecordBatchReader};
use arrow_schema::{ArrowError, SchemaRef};

use super::{HostReader, IpcReaderBuilder};
use crate::pipeline::ipc::{IpcFile, read_stream_message};
use crate::source::Source;
use crate::{Backend, Error, Input, Place, Result};

fn projected(builder: IpcReaderBuilder, projection: Option<Vec<usize>>) -> IpcReaderBuilder {
    match projection {
        Some(projection) => builder.with_projection(projection),
        None => builder,
    }
}

/// Cuts decoded rows back into the batches that were stored.
struct StoredBatches {
    reader: HostReader,
    lengths: VecDeque<usize>,
    rest: RecordBatch,
}

impl StoredBatches {
    fn new(builder: IpcReaderBuilder) -> Result<Self> {
        let lengths = builder.request.file.batch_lengths().collect();

        let reader = builder.build_unsliced()?;
        Ok(Self { rest: RecordBatch::new_empty(reader.schema()), reader, lengths })
    }

    fn next(&mut self) -> Option<Result<RecordBatch, ArrowError>> {
        let rows = self.lengths.pop_front()?;
        if rows > 0 && self.rest.num_rows() == 0 {
            match self.reader.next()? {
                Ok(batch) => self.rest = batch,
                Err(error) => return Some(Err(error)).inspect(|_| self.lengths.clear()),
            }
        }
        let batch = self.rest.slice(0, rows);
        self.rest = self.rest.slice(rows, self.rest.num_rows() - rows);
        Some(Ok(batch))
    }
}

/// Takes the place of arrow-rs's [`FileReader`](arrow_ipc::reader::FileReader).
///
/// ```no_run
/// use gpudecode::{Backend, Device, IpcFileReader};
///
/// let file = std::fs::File::open("trips.arrow")?;
/// for batch in IpcFileReader::try_new(file, None, &Backend::new(Device::Auto)?)? {
///     println!("{} rows", batch?.num_rows());
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct IpcFileReader {
    builder: IpcReaderBuilder,
    batches: StoredBatches,
}

impl IpcFileReader {
    /// A `File`, also in a `BufReader`, is read by many threads, and anything else by one at a time.
    pub fn try_new(
        reader: impl Read + Seek + Send + 'static,
        projection: Option<Vec<usize>>,
        backend: &Backend,
    ) -> Result<Self> {
        let any: &dyn Any = &reader;
        let source = match any
            .downcast_ref::<File>()
            .or(any.downcast_ref::<BufReader<File>>().map(BufReader::get_ref))
        {
            Some(file) => file.try_clone().map_err(|error| Place::default().io(error))?.open()?,
            None => Source::of_seekable(reader)?,
        };
        let builder = projected(IpcReaderBuilder::try_new(source, backend)?, projection);
        Ok(Self { batches: StoredBatches::new(builder.clone())?, builder })
    }

    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.batches.reader.schema()
    }

    /// The footer's own metadata.
    pub fn custom_metadata(&self) -> &HashMap<String, String> {
        &self.builder.request.file.custom_metadata
    }

    /// The number of batches in the file.
    pub fn num_batches(&self) -> usize {
        self.builder.request.file.batch_lengths().count()
    }

    /// Goes on from the batch with this index. Each call plans the rest of the file anew.
    pub fn set_index(&mut self, index: usize) -> Result<(), ArrowError> {
        if index >= self.num_batches() {
            return Err(Error::InvalidArgument(format!(
                "there is no batch {index} among {}",
                self.num_batches()
            ))
            .into());
        }
        let mut builder = self.builder.clone();
        builder.request.file = Arc::new(builder.request.file.without_first(index));
        self.batches = StoredBatches::new(builder)?;
        Ok(())
    }
}

impl Iterator for IpcFileReader {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.batches.next()
    }
}

impl RecordBatchReader for IpcFileReader {
    fn schema(&self) -> SchemaRef {
        self.schema()
    }
}

/// Takes the place of arrow-rs's [`StreamReader`](arrow_ipc::reader::StreamReader). It reads no
/// further than the batch that it returns, so it suits pipes and sockets; for a stream that is all
/// there, [`IpcReaderBuilder`] is faster.
pub struct IpcStreamReader<R> {
    reader: R,
    builder: IpcReaderBuilder,
    schema: SchemaRef,
    /// Dictionary batches that no batch with rows has followed yet.
    pending: Vec<u8>,
    is_finished: bool,
}

impl<R: Read> IpcStreamReader<R> {
    /// Reads the schema.
    pub fn try_new(
        mut reader: R,
        projection: Option<Vec<usize>>,
        backend: &Backend,
    ) -> Result<Self> {
        let mut first = Vec::new();
        read_stream_message(&mut reader, &mut first, backend.limits())?;
        let mut builder =
            projected(IpcReaderBuilder::try_new(bytes::Bytes::from(first), backend)?, projection);
        builder.request.dictionaries = Some(Arc::default());
        let schema = builder.clone().build()?.schema();
        Ok(Self { reader, builder, schema, pending: Vec::new(), is_finished: false })
    }

    /// The schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    /// Whether the stream has ended.
    pub fn is_finished(&self) -> bool {
        self.is_finished
    }

    /// The underlying reader.
    pub fn get_ref(&self) -> &R {
        &self.reader
    }

    /// The underlying reader.
    pub fn get_mut(&mut self) -> &mut R {
        &mut self.reader
    }

    fn read_batch(&mut self) -> Result<Option<RecordBatch>, ArrowError> {
        let limits = self.builder.settings.backend.limits();
        loop {
            let earlier = self.pending.len();
            let Some(message) = read_stream_message(&mut self.reader, &mut self.pending, limits)?
            else {
                return Ok(None);
            };
            if message.is_dictionary() {
                continue;
            }
            if message.batch().is_ok_and(|batch| batch.length() == 0) {
                self.pending.truncate(earlier);
                return Ok(Some(RecordBatch::new_empty(self.schema())));
            }
            let mut builder = self.builder.clone();
            builder.settings.source =
                Arc::new(bytes::Bytes::from(std::mem::take(&mut self.pending)).open()?);
            builder.request.file = Arc::new(IpcFile::continued(
                builder.schema().clone(),
                &builder.settings.source,
                0,
                limits,
            )?);
            return builder.build_unsliced()?.next().transpose();
        }
    }
}

impl<R: Read> Iterator for IpcStreamReader<R> {
    type Item = Result<RecordBatch, ArrowError>;

    fn next(&mut self) -> Option<Self::Item> {
        let batch = if self.is_finished { None } else { self.read_batch().transpose() };
        self.is_finished = !matches!(batch, Some(Ok(_)));
        batch
    }
}

impl<R: Read> RecordBatchReader for IpcStreamReader<R> {
    fn schema(&self) -> SchemaRef {
        self.schema()
    }
}
