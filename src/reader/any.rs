//! A reader for whichever format a file has.

use ::parquet::arrow::arrow_reader::ArrowReaderOptions;
use arrow_schema::{SchemaRef, TimeUnit};

use super::{DatasetReaderBuilder, IpcReaderBuilder, ParquetReaderBuilder, ReaderBuilder};
use crate::pipeline::{Destination, Format, Planned, Settings, ipc, parquet};
use crate::{Backend, Error, Input, OutOfRange, Predicate, Result, dataset};

#[derive(Clone)]
pub enum Request {
    Parquet(parquet::Request),
    Ipc(ipc::Request),
    Dataset(dataset::Request),
}

impl Format for Request {
    fn stored_schema(&self) -> &SchemaRef {
        match self {
            Self::Parquet(request) => request.stored_schema(),
            Self::Ipc(request) => request.stored_schema(),
            Self::Dataset(request) => request.stored_schema(),
        }
    }

    fn choose_columns(&mut self, columns: Vec<usize>) {
        match self {
            Self::Parquet(request) => request.choose_columns(columns),
            Self::Ipc(request) => request.choose_columns(columns),
            Self::Dataset(request) => request.choose_columns(columns),
        }
    }

    fn plan(self, settings: Settings, destination: Destination) -> Result<Box<dyn Planned>> {
        match self {
            Self::Parquet(request) => request.plan(settings, destination),
            Self::Ipc(request) => request.plan(settings, destination),
            Self::Dataset(request) => request.plan(settings, destination),
        }
    }
}

/// Opens Parquet or Arrow IPC, with the options that both have. Every other builder converts
/// into one.
///
/// ```no_run
/// use gpudecode::{AnyReaderBuilder, Backend, Device};
///
/// let backend = Backend::new(Device::Auto)?;
/// let table = AnyReaderBuilder::try_new("trips", &backend)?.with_columns(["fare"])?.read_all()?;
/// # Ok::<(), gpudecode::Error>(())
/// ```
pub type AnyReaderBuilder = ReaderBuilder<Request>;

impl AnyReaderBuilder {
    /// Tells the format by the first bytes of a path or of any `ChunkReader`.
    pub fn try_new<Kind>(input: impl Input<Kind>, backend: &Backend) -> Result<Self> {
        Self::try_new_with_options(input, backend, ArrowReaderOptions::new())
    }

    /// As [`try_new`](Self::try_new), with options for the case that it is Parquet.
    pub fn try_new_with_options<Kind>(
        input: impl Input<Kind>,
        backend: &Backend,
        options: ArrowReaderOptions,
    ) -> Result<Self> {
        let source = input.open()?;
        let magic =
            source.read(0..source.len().min(4)).map_err(|error| source.place().io(error))?;
        match &magic[..] {
            b"PAR1" | b"PARE" => {
                ParquetReaderBuilder::try_new_with_options(source, backend, options).map(Into::into)
            }
            b"ARRO" | b"\xff\xff\xff\xff" => {
                IpcReaderBuilder::try_new(source, backend).map(Into::into)
            }
            _ => Err(source.place().unsupported("not a Parquet or Arrow IPC file")),
        }
    }

    /// The default is [`OutOfRange::Error`], which is all that Parquet takes.
    pub fn with_out_of_range(mut self, out_of_range: OutOfRange) -> Result<Self> {
        match &mut self.request {
            Request::Ipc(request) => request.out_of_range = out_of_range,
            _ if out_of_range == OutOfRange::Error => {}
            _ => {
                return Err(Error::InvalidArgument(
                    "in Parquet, a code without an entry is always an error".to_owned(),
                ));
            }
        }
        Ok(self)
    }

    /// As [`ParquetReaderBuilder::with_predicate`]. Arrow IPC takes none.
    pub fn with_predicate(mut self, predicate: Predicate) -> Result<Self> {
        match &mut self.request {
            Request::Parquet(request) => request.predicate = Some(predicate),
            Request::Dataset(request) => request.predicate = Some(predicate),
            Request::Ipc(_) => {
                return Err(Error::InvalidArgument("only Parquet can be filtered".to_owned()));
            }
        }
        Ok(self)
    }

    /// As [`ParquetReaderBuilder::with_int96_unit`]. Arrow IPC has no such timestamps.
    pub fn with_int96_unit(mut self, unit: TimeUnit) -> Self {
        match &mut self.request {
            Request::Parquet(request) => request.int96_unit = Some(unit),
            Request::Dataset(request) => request.int96_unit = Some(unit),
            Request::Ipc(_) => {}
        }
        self
    }
}

impl From<ParquetReaderBuilder> for AnyReaderBuilder {
    fn from(builder: ParquetReaderBuilder) -> Self {
        builder.map(Request::Parquet)
    }
}

impl From<IpcReaderBuilder> for AnyReaderBuilder {
    fn from(builder: IpcReaderBuilder) -> Self {
        builder.map(Request::Ipc)
    }
}

impl From<DatasetReaderBuilder> for AnyReaderBuilder {
    fn from(builder: DatasetReaderBuilder) -> Self {
        builder.map(Request::Dataset)
    }
}
