//! The options and the ways to finish that readers of all formats have.

use itertools::Itertools;

use super::{DeviceReader, HostReader, Stream};
use crate::pipeline::{Destination, Format, PassSize, Settings};
use crate::{Canceller, DeviceTable, Dictionaries, Error, Plan, Result, Routing};

const DEFAULT_BATCH_SIZE: usize = 1 << 20;

/// What [`ParquetReaderBuilder`](crate::ParquetReaderBuilder) and
/// [`IpcReaderBuilder`](crate::IpcReaderBuilder) have in common.
#[derive(Clone)]
#[must_use]
pub struct ReaderBuilder<F> {
    pub(crate) request: F,
    pub(crate) settings: Settings,
    batch_size: Option<usize>,
}

#[expect(private_bounds, reason = "the formats are a closed set")]
impl<F: Format> ReaderBuilder<F> {
    pub(super) fn new(request: F, settings: Settings) -> Self {
        Self { request, settings, batch_size: None }
    }

    pub(super) fn map<G>(self, change: impl FnOnce(F) -> G) -> ReaderBuilder<G> {
        ReaderBuilder {
            request: change(self.request),
            settings: self.settings,
            batch_size: self.batch_size,
        }
    }

    /// Reads only the top-level columns with these names, in this order.
    pub fn with_columns(mut self, names: impl IntoIterator<Item: AsRef<str>>) -> Result<Self> {
        let columns = names
            .into_iter()
            .map(|name| self.indices_of(name.as_ref()))
            .flatten_ok()
            .try_collect()?;
        self.request.choose_columns(columns);
        Ok(self)
    }

    /// Decodes the columns with these names on the CPU and leaves them in host memory, row for row with
    /// the others.
    pub fn with_host_columns(
        mut self,
        names: impl IntoIterator<Item: Into<String>>,
    ) -> Result<Self> {
        self.settings.host_columns = names.into_iter().map(Into::into).collect();
        self.settings.host_columns.iter().try_for_each(|name| self.indices_of(name).map(drop))?;
        Ok(self)
    }

    /// A file may use a name twice.
    fn indices_of(&self, name: &str) -> Result<Vec<usize>> {
        let found = self
            .request
            .stored_schema()
            .fields()
            .iter()
            .positions(|field| field.name() == name)
            .collect_vec();
        Some(found)
            .filter(|found| !found.is_empty())
            .ok_or_else(|| self.settings.source.place().no_column(name))
    }

    /// A handle by which another thread can end this builder's reads.
    pub fn canceller(&self) -> Canceller {
        Canceller::new(&self.settings.source)
    }

    /// The rows in a streamed batch. All host batches but the last then have exactly these. Batches on
    /// the device are slices of whole row groups or stored batches, and so are shorter where those end.
    /// Without this, batches have up to 1,048,576 rows.
    pub fn with_batch_size(self, batch_size: usize) -> Self {
        Self { batch_size: Some(batch_size), ..self }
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
        let most_rows = self.most_rows();
        self.stream(Destination::Device, Some(most_rows)).map(DeviceReader)
    }

    /// Streams whole passes on the device, of about this many rows if the row groups allow.
    pub(crate) fn build_in_passes_of(mut self, rows: usize) -> Result<DeviceReader> {
        let size = PassSize { rows, ..self.prepare_stream()? };
        let read = self.request.plan(self.settings, Destination::Device)?;
        Ok(DeviceReader(Stream::new(read.schema(), read.start(size), None)))
    }

    pub(super) fn most_rows(&self) -> usize {
        self.batch_size.unwrap_or(DEFAULT_BATCH_SIZE)
    }

    /// Streams batches in host memory.
    pub fn build(self) -> Result<HostReader> {
        let (exact_rows, batch_rows) = (self.batch_size, self.most_rows());
        Ok(HostReader::new(
            self.stream(Destination::Host { batch_rows }, Some(batch_rows))?,
            exact_rows,
        ))
    }

    pub(super) fn build_unsliced(self) -> Result<HostReader> {
        Ok(HostReader::new(self.stream(Destination::Host { batch_rows: usize::MAX }, None)?, None))
    }

    pub(super) fn prepare_stream(&mut self) -> Result<PassSize> {
        if self.batch_size == Some(0) {
            return Err(Error::InvalidArgument("the batch size is zero".to_owned()));
        }
        self.settings.working_bytes =
            self.settings.working_bytes.min(self.settings.backend.limits().streaming_bytes);
        // Smaller batches are slices of a pass of the default size, which keeps the GPU busy.
        Ok(PassSize {
            rows: self.batch_size.unwrap_or(0).max(DEFAULT_BATCH_SIZE),
            bytes: self.settings.working_bytes / 2,
        })
    }

    fn stream<B>(
        mut self,
        destination: Destination,
        most_rows: Option<usize>,
    ) -> Result<Stream<B>> {
        let size = self.prepare_stream()?;
        let read = self.request.plan(self.settings, destination)?;
        Ok(Stream::new(read.schema(), read.start(size), most_rows))
    }
}
