//! Opens and reads files, without the GIL.

use std::path::PathBuf;

use arrow_schema::{SchemaRef, TimeUnit};
use bytes::Bytes;
use gpudecode::{
    AnyReaderBuilder, Backend, DeviceReader, Input, IpcReaderBuilder, ParquetReaderBuilder, Report,
};
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::{ArrowBinaryType, ArrowStringType};
use parquet::file::reader::Length;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyCapsule, PyString};

use crate::column::Column;
use crate::error::Result;
use crate::source::FileObject;
use crate::threads::{Detached, interruptibly};
use crate::{Options, PyReport, capsules, choice, filters, report};

/// A smaller file is read before Ctrl-C would matter, and a thread for it would cost too much.
const SMALLEST_INTERRUPTIBLE: u64 = 8 << 20;

#[pyclass(frozen)]
pub struct Builder {
    pub backend: Backend,
    pub builder: AnyReaderBuilder,
    pub may_be_slow: bool,
    pub needs_gil: bool,
}

pub fn reader_options(string_views: Option<bool>) -> ArrowReaderOptions {
    let types = string_views.map(|views| match views {
        true => (ArrowStringType::Utf8View, ArrowBinaryType::BinaryView),
        false => (ArrowStringType::Utf8, ArrowBinaryType::Binary),
    });
    let (strings, binary) = types.unzip();
    ArrowReaderOptions::new().with_arrow_string_type(strings).with_arrow_binary_type(binary)
}

fn open_as<Kind>(
    input: impl Input<Kind>,
    backend: &Backend,
    format: Option<&str>,
    string_views: Option<bool>,
) -> gpudecode::Result<AnyReaderBuilder> {
    let options = reader_options(string_views);
    match format {
        Some("parquet") => {
            ParquetReaderBuilder::try_new_with_options(input, backend, options).map(Into::into)
        }
        Some(_) => IpcReaderBuilder::try_new(input, backend).map(Into::into),
        None => AnyReaderBuilder::try_new_with_options(input, backend, options),
    }
}

impl Builder {
    fn with(&self, builder: AnyReaderBuilder) -> Self {
        Self { backend: self.backend.clone(), builder, ..*self }
    }

    pub fn open(
        backend: &Backend,
        source: &Bound<PyAny>,
        format: Option<&str>,
        string_views: Option<bool>,
    ) -> Result<Self> {
        let py = source.py();
        let (len, builder) = if source.is_instance_of::<PyString>() {
            let path: PathBuf = source.extract()?;
            py.detach(|| {
                (
                    Some(path.metadata().map_or(0, |file| file.len())),
                    open_as(path, backend, format, string_views),
                )
            })
        } else if let Ok(bytes) = source.extract::<PyBackedBytes>() {
            let bytes = Bytes::from_owner(bytes);
            py.detach(|| (Some(Length::len(&bytes)), open_as(bytes, backend, format, string_views)))
        } else {
            let file = FileObject::new(source)?;
            py.detach(|| (None, open_as(file, backend, format, string_views)))
        };
        Ok(Self {
            backend: backend.clone(),
            builder: builder?,
            may_be_slow: len.is_none_or(|len| len >= SMALLEST_INTERRUPTIBLE),
            needs_gil: len.is_none(),
        })
    }
}

#[pymethods]
impl Builder {
    fn configure(
        &self,
        columns: Option<Vec<String>>,
        host_columns: Vec<String>,
        options: Options,
    ) -> Result<Self> {
        let (dictionaries, out_of_range, fallback) = options.parse()?;
        let builder = self.builder.clone().with_dictionaries(dictionaries).with_fallback(fallback);
        let mut builder =
            builder.with_out_of_range(out_of_range)?.with_host_columns(host_columns)?;
        if let Some(columns) = columns {
            builder = builder.with_columns(columns)?;
        }
        Ok(self.with(builder))
    }

    fn filtered(&self, alternatives: Vec<Vec<filters::Test>>) -> Result<Self> {
        Ok(self.with(self.builder.clone().with_predicate(filters::predicate(&alternatives)?)?))
    }

    fn with_int96_unit(&self, unit: &str) -> Result<Self> {
        use TimeUnit::*;
        let units = [("s", Second), ("ms", Millisecond), ("us", Microsecond), ("ns", Nanosecond)];
        Ok(self.with(self.builder.clone().with_int96_unit(choice(
            "coerce_int96_timestamp_unit",
            unit,
            &units,
        )?)))
    }

    fn read_all(&self, py: Python) -> Result<(Column, PyReport)> {
        let (canceller, read) = (self.builder.canceller(), || self.builder.clone().read_all());
        let table = if self.may_be_slow {
            interruptibly(py, || canceller.cancel(), read)?
        } else {
            py.detach(read)
        }?;
        let (schema, report) = (table.schema().clone(), report(table.report()));
        Ok((Column::of_batches(&self.backend, &schema, table.into_batches())?, report))
    }

    fn reader(&self, py: Python, batch_size: Option<usize>) -> Result<Reader> {
        let builder =
            batch_size.into_iter().fold(self.builder.clone(), AnyReaderBuilder::with_batch_size);
        let reader = py.detach(|| builder.build_on_device())?;
        Ok(Reader {
            backend: self.backend.clone(),
            schema: reader.schema(),
            report: Mutex::new(reader.report().clone()),
            batches: Mutex::new(Some(Detached {
                batches: Some(reader),
                needs_gil: self.needs_gil,
            })),
        })
    }
}

#[pyclass(frozen)]
pub struct Reader {
    backend: Backend,
    schema: SchemaRef,
    batches: Mutex<Option<Detached<DeviceReader>>>,
    report: Mutex<Report>,
}

fn closed() -> PyErr {
    PyValueError::new_err("the reader is closed, or has been exported")
}

#[pymethods]
impl Reader {
    fn next(&self, py: Python) -> Result<Option<Column>> {
        let batch = py.detach(|| {
            let mut batches = self.batches.lock();
            let reader = batches.as_mut()?.batches.as_mut()?;
            let batch = reader.next();
            self.report.lock().clone_from(reader.report());
            Some(batch)
        });
        let batch = batch.ok_or_else(closed)?.transpose()?;
        batch.map(|batch| Column::of_batches(&self.backend, &self.schema, vec![batch])).transpose()
    }

    fn report(&self) -> PyReport {
        report(&self.report.lock())
    }

    fn empty(&self) -> Result<Column> {
        Column::of_batches(&self.backend, &self.schema, Vec::new())
    }

    fn stream<'py>(&self, py: Python<'py>, on_device: bool) -> PyResult<Bound<'py, PyCapsule>> {
        let batches = py.detach(|| self.batches.lock().take()).ok_or_else(closed)?;
        capsules::stream(py, on_device.then_some(&self.backend), self.schema.clone(), batches)
    }

    fn close(&self, py: Python) {
        py.detach(|| self.batches.lock().take());
    }
}
