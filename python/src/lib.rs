//! The native half of the Python package. python/gpudecode has the public half.

mod allocator;
mod capsules;
mod column;
mod dataset;
mod error;
mod filesystem;
mod filters;
mod reader;
mod source;
mod tensor;
mod threads;

use std::sync::Arc;

use gpudecode::{DecodeOptions, DeviceArray, Dictionaries, OutOfRange, Report};
use itertools::Itertools;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use allocator::PythonAllocator;
use column::Column;
use error::Result;
use reader::Builder;

type PyReport = (usize, usize, Vec<(String, String, String, Option<String>)>);

fn report(report: &Report) -> PyReport {
    let columns = report.columns.iter().map(|column| {
        let places = [format!("{:?}", column.route), format!("{:?}", column.decompress)];
        let [route, decompress] = places.map(|place| place.to_lowercase());
        (column.name.clone(), route, decompress, column.reason.as_ref().map(ToString::to_string))
    });
    (report.rows, report.out_of_range_codes, columns.collect())
}

/// `dictionaries`, `out_of_range` and `fallback`.
#[derive(FromPyObject)]
struct Options(String, String, bool);

impl Options {
    fn parse(&self) -> PyResult<(Dictionaries, OutOfRange, bool)> {
        use Dictionaries::*;
        Ok((
            choice(
                "dictionaries",
                &self.0,
                &[("stored", Stored), ("decode", Decode), ("preserve", Preserve)],
            )?,
            choice(
                "out_of_range",
                &self.1,
                &[("error", OutOfRange::Error), ("zero", OutOfRange::Zero)],
            )?,
            self.2,
        ))
    }
}

fn choice<T: Copy>(option: &str, given: &str, choices: &[(&str, T)]) -> PyResult<T> {
    let found = choices.iter().find(|(name, _)| *name == given).map(|&(_, choice)| choice);
    found.ok_or_else(|| {
        let names = choices.iter().map(|(name, _)| name).format(", ");
        PyValueError::new_err(format!("{option} must be one of {names:?}, not {given:?}"))
    })
}

#[pyclass(frozen)]
struct Backend {
    backend: gpudecode::Backend,
    needs_gil: bool,
}

#[pymethods]
impl Backend {
    #[new]
    fn new(py: Python, device: &str, limits: &str, allocator: Option<Py<PyAny>>) -> Result<Self> {
        let needs_gil = allocator.is_some();
        let mut builder =
            gpudecode::Backend::builder().with_device(device.parse()?).with_limits(limits.parse()?);
        if let Some(allocator) = allocator {
            // Or every wave would wait for the GIL.
            builder = builder.with_kept_working_memory(true);
            builder = builder.with_allocator(Arc::new(PythonAllocator(allocator)));
        }
        Ok(Self { backend: py.detach(|| builder.build())?, needs_gil })
    }

    #[staticmethod]
    fn check_limits(limits: &str) -> Result<()> {
        Ok(limits.parse::<gpudecode::Limits>().map(drop)?)
    }

    fn warning(&self) -> Option<&str> {
        self.backend.warning()
    }

    fn release_memory(&self, py: Python) -> Result<()> {
        Ok(py.detach(|| self.backend.release_memory())?)
    }

    fn open(
        &self,
        source: &Bound<PyAny>,
        format: Option<&str>,
        string_views: Option<bool>,
    ) -> Result<Builder> {
        Builder::open(&self.backend, source, format, string_views)
    }

    fn decode(
        &self,
        schema: &Bound<PyCapsule>,
        arrays: Vec<Bound<PyCapsule>>,
        options: Options,
        is_table: bool,
    ) -> Result<(Column, PyReport)> {
        let (dictionaries, out_of_range, fallback) = options.parse()?;
        let options = DecodeOptions::default()
            .with_dictionaries(dictionaries)
            .with_out_of_range(out_of_range)
            .with_fallback(fallback);
        let (field, mut total, mut chunks) =
            (Arc::new(capsules::field(schema)?), Report::default(), Vec::new());
        let mut decoded_field = options.field(&field);
        for array in &arrays {
            let array = capsules::take_array(array)?;
            let (chunk, report) = schema.py().detach(|| {
                // SAFETY: the protocol promises a valid array of its schema.
                let array = unsafe { self.backend.import(array, field.data_type())? };
                self.decode_chunk(&array, options, is_table)
            })?;
            decoded_field =
                Arc::new(decoded_field.as_ref().clone().with_data_type(chunk.data_type().clone()));
            total.add(&report);
            chunks.push(chunk);
            schema.py().check_signals()?;
        }
        Ok((Column::new(&self.backend, decoded_field, chunks)?, report(&total)))
    }
}

impl Backend {
    /// A table's report names its columns.
    fn decode_chunk(
        &self,
        array: &DeviceArray,
        options: DecodeOptions,
        is_table: bool,
    ) -> gpudecode::Result<(DeviceArray, Report)> {
        if !is_table {
            return self
                .backend
                .decode_with(array, options)
                .map(|decoded| (decoded.data, decoded.report));
        }
        let decoded =
            self.backend.decode_with(&column::as_batch(array, Default::default())?, options)?;
        Ok((decoded.data.into(), decoded.report))
    }
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::Backend;
    #[pymodule_export]
    use super::capsules::split_stream;
    #[pymodule_export]
    use super::column::Column;
    #[pymodule_export]
    use super::dataset::{Dataset, Epoch, Loader};
    #[pymodule_export]
    use super::error::CorruptDataError;
    #[pymodule_export]
    use super::reader::{Builder, Reader};
    #[pymodule_export]
    use super::tensor::Tensor;
}
