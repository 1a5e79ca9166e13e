//! The Arrow IPC reader.

use std::sync::Arc;

use arrow_schema::SchemaRef;

use super::{DEFAULT_BATCH_SIZE, DeviceReader, HostReader, Stream, pass_size, read_all};
use crate::pipeline::ipc::{IpcFile, Request};
use crate::pipeline::{Destination, PassSize, Settings};
use crate::{Backend, DeviceTable, Dictionaries, Input, OutOfRange, Plan, Result, Routing};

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
#[derive(Clone)]
#[must_use]
pub struct IpcReaderBuilder {
    request: Request,
    batch_size: usize,
}

impl IpcReaderBuilder {
    /// Reads the schema and the message headers of a path or of any `ChunkReader`.
    pub fn try_new<Kind>(input: impl Input<Kind>, backend: &Backend) -> Result<Self> {
        let source = Arc::new(input.open()?);
        let file = Arc::new(IpcFile::open(&source, backend)?);
        let request = Request {
            settings: Settings::new(backend, source),
            file,
            projection: None,
            out_of_range: OutOfRange::Error,
        };
        Ok(Self { request, batch_size: DEFAULT_BATCH_SIZE })
    }

    /// The whole file's schema, before projection and [`Dictionaries`] apply.
    pub fn schema(&self) -> &SchemaRef {
        &self.request.file.schema
    }

    /// Reads only the columns with these indices, in this order.
    pub fn with_projection(mut self, projection: Vec<usize>) -> Self {
        self.request.projection = Some(projection);
        self
    }

    /// The most rows in a streamed batch; 1,048,576 by default. The file's own batches are joined,
    /// up to about that size and unless a dictionary changes between them.
    pub fn with_batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// Chooses whether dictionary and run-end columns are expanded.
    pub fn with_dictionaries(mut self, dictionaries: Dictionaries) -> Self {
        self.request.settings.dictionaries = dictionaries;
        self
    }

    /// The default is [`OutOfRange::Error`].
    pub fn with_out_of_range(mut self, out_of_range: OutOfRange) -> Self {
        self.request.out_of_range = out_of_range;
        self
    }

    /// Chooses between the GPU and the CPU where both could decode.
    pub fn with_routing(mut self, routing: Routing) -> Self {
        self.request.settings.routing = routing;
        self
    }

    /// With `false`, a column that the CPU would decode or decompress is an error.
    pub fn with_fallback(mut self, allow: bool) -> Self {
        self.request.settings.allow_fallback = allow;
        self
    }

    /// The routes and the memory of a read to the device. Reads only the start of each compressed
    /// buffer.
    pub fn plan(&self) -> Result<Plan> {
        Ok(self.request.clone().plan(Destination::Device)?.summary())
    }

    /// Decodes everything into one contiguous array per column on the device.
    pub fn read_all(self) -> Result<DeviceTable> {
        let read = self.request.plan(Destination::Device)?;
        read_all(read.schema.clone(), read.start(PassSize::WHOLE))
    }

    /// Streams batches on the device.
    pub fn build_on_device(self) -> Result<DeviceReader> {
        self.stream(Destination::Device).map(DeviceReader)
    }

    /// Streams batches in host memory.
    pub fn build(self) -> Result<HostReader> {
        self.stream(Destination::Host).map(HostReader)
    }

    fn stream<B>(self, destination: Destination) -> Result<Stream<B>> {
        let size = pass_size(self.batch_size, &self.request.settings.backend)?;
        let read = self.request.plan(destination)?;
        Ok(Stream::new(read.schema.clone(), read.start(size), self.batch_size))
    }
}
