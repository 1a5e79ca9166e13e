//! The Arrow IPC reader.

use std::sync::Arc;

use arrow_schema::SchemaRef;

use super::ReaderBuilder;
use crate::pipeline::Settings;
use crate::pipeline::ipc::{IpcFile, Request};
use crate::{Backend, Input, OutOfRange, Result};

/// Opens Arrow IPC data, in the file (Feather) or the stream format, and chooses what to read.
///
/// ```no_run
/// use gpudecode::{Backend, Device, Dictionaries, IpcReaderBuilder};
///
/// let backend = Backend::new(Device::Auto)?;
/// let table = IpcReaderBuilder::try_new("trips.arrow", &backend)?
///     .with_projection(vec![0, 2])
///     .with_dictionaries(Dictionaries::Decode)
///     .read_all()?;
/// # Ok::<(), gpudecode::Error>(())
/// ```
pub type IpcReaderBuilder = ReaderBuilder<Request>;

impl IpcReaderBuilder {
    /// Reads the schema and the message headers of a path or of any `ChunkReader`.
    pub fn try_new<Kind>(input: impl Input<Kind>, backend: &Backend) -> Result<Self> {
        let source = Arc::new(input.open()?);
        let file = Arc::new(IpcFile::open(&source, backend)?);
        let request =
            Request { file, projection: None, out_of_range: OutOfRange::Error, dictionaries: None };
        Ok(Self::new(request, Settings::new(backend, source)))
    }

    /// The whole file's schema, before projection and [`Dictionaries`](crate::Dictionaries) apply.
    pub fn schema(&self) -> &SchemaRef {
        &self.request.file.schema
    }

    /// Reads only the columns with these indices, in this order.
    pub fn with_projection(mut self, projection: Vec<usize>) -> Self {
        self.request.projection = Some(projection);
        self
    }

    /// The default is [`OutOfRange::Error`].
    pub fn with_out_of_range(mut self, out_of_range: OutOfRange) -> Self {
        self.request.out_of_range = out_of_range;
        self
    }
}
