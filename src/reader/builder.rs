//! The options and the ways to finish that readers of all formats have.

use itertools::Itertools;

use super::{DeviceReader, HostReader, Stream};
use crate::pipeline::{Destination, Format, PassSize, Planned, Settings};
use crate::{DeviceTable, Dictionaries, Error, Plan, Result, Routing};

const DEFAULT_BATCH_SIZE: usize = 1 << 20;

/// What [`ParquetReaderBuilder`](crate::ParquetReaderBuilder) and
/// [`IpcReaderBuilder`](crate::IpcReaderBuilder) have in common.
#[derive(Clone)]
#[must_use]
pub struct ReaderBuilder<F> {
    pub(super) request: F,
    settings: Settings,
    batch_size: usize,
}

#[expect(private_bounds, reason = "the formats are a closed set")]
impl<F: Format> ReaderBuilder<F> {
    pub(super) fn new(request: F, settings: Settings) -> Self {
        Self { request, settings, batch_size: DEFAULT_BATCH_SIZE }
    }

    /// The most rows in a streamed batch; 1,048,576 by default. Row groups and the file's own
    /// batches are decoded whole, several at a time, so a batch is shorter where those end.
    pub fn with_batch_size(self, batch_size: usize) -> Self {
        Self { batch_size, ..self }
    }

    /// Chooses which columns are returned as dictionary arrays.
    pub fn with_dictionaries(mut self, dictionaries: Dictionaries) -> Self {
        self.settings.dictionaries = dictionaries;
        self
    }

    /// Chooses between the GPU and the CPU where both could decode.
    pub fn with_routing(mut self, routing: Routing) -> Self {
        self.settings.routing = routing;
        self
    }

    /// With `false`, a column that the CPU would decode or decompress is an error.
    pub fn with_fallback(mut self, allow: bool) -> Self {
        self.settings.allow_fallback = allow;
        self
    }

    /// The routes and the memory of a read to the device. Uploads nothing.
    pub fn plan(&self) -> Result<Plan> {
        Ok(self.request.clone().plan(self.settings.clone(), Destination::Device)?.summary())
    }

    /// Decodes everything into one contiguous array per column on the device.
    pub fn read_all(self) -> Result<DeviceTable> {
        let read = self.request.plan(self.settings, Destination::Device)?;
        let (schema, mut passes) = (read.schema(), read.start(PassSize::WHOLE));
        let batches = passes.by_ref().flatten_ok().try_collect()?;
        Ok(DeviceTable { schema, batches, report: passes.report().clone() })
    }

    /// Streams batches on the device.
    pub fn build_on_device(self) -> Result<DeviceReader> {
        self.stream(Destination::Device).map(DeviceReader)
    }

    /// Streams batches in host memory.
    pub fn build(self) -> Result<HostReader> {
        self.stream(Destination::Host).map(HostReader)
    }

    fn stream<B>(mut self, destination: Destination) -> Result<Stream<B>> {
        if self.batch_size == 0 {
            return Err(Error::InvalidArgument("the batch size is zero".to_owned()));
        }
        self.settings.working_bytes =
            self.settings.working_bytes.min(self.settings.backend.limits().streaming_bytes);
        // Smaller batches are slices of a pass of the default size, which keeps the GPU busy.
        let size = PassSize {
            rows: self.batch_size.max(DEFAULT_BATCH_SIZE),
            bytes: self.settings.working_bytes / 2,
        };
        let read = self.request.plan(self.settings, destination)?;
        Ok(Stream::new(read.schema(), read.start(size), self.batch_size))
    }
}
