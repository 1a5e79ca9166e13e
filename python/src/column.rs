//! Arrays of one field. A table is a column of structs.

use std::sync::Arc;

use arrow_array::Array;
use arrow_schema::{DataType, Field, FieldRef, Fields, Metadata, Schema};
use gpudecode::ffi::{self, Exporter};
use gpudecode::{Backend, DeviceArray, DeviceBatch, Error};
use itertools::Itertools;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::capsules::{self, ARRAY, DEVICE_ARRAY, SCHEMA};
use crate::error::Result;
use crate::tensor::{Tensor, typestr};

#[pyclass(frozen)]
pub struct Column {
    backend: Backend,
    field: FieldRef,
    /// Never empty.
    chunks: Vec<DeviceArray>,
    is_on_host: bool,
}

fn fields(data_type: &DataType) -> gpudecode::Result<&Fields> {
    match data_type {
        DataType::Struct(fields) => Ok(fields),
        other => Err(Error::InvalidArgument(format!("{other} is not a table's type"))),
    }
}

pub fn as_batch(array: &DeviceArray, metadata: Metadata) -> gpudecode::Result<DeviceBatch> {
    let schema = Schema::new_with_metadata(fields(array.data_type())?.clone(), metadata);
    DeviceBatch::try_from_struct(Arc::new(schema), array)
}

impl Column {
    pub fn new(backend: &Backend, field: FieldRef, mut chunks: Vec<DeviceArray>) -> Result<Self> {
        if chunks.is_empty() {
            chunks.push(backend.upload(&arrow_array::new_empty_array(field.data_type()))?);
        }
        Ok(Self { backend: backend.clone(), field, chunks, is_on_host: !backend.has_gpu() })
    }

    pub fn of_batches(
        backend: &Backend,
        schema: &Schema,
        batches: Vec<DeviceBatch>,
    ) -> Result<Self> {
        let field = Field::new_struct("", schema.fields().clone(), false)
            .with_metadata(schema.metadata().clone());
        Self::new(backend, field.into(), batches.into_iter().map(Into::into).collect())
    }

    pub fn on_host(backend: &Backend, field: FieldRef, array: &dyn Array) -> Self {
        Self { backend: backend.clone(), field, chunks: vec![array.into()], is_on_host: true }
    }

    fn with_chunks(&self, chunks: Vec<DeviceArray>) -> Self {
        Self { backend: self.backend.clone(), field: self.field.clone(), chunks, ..*self }
    }

    fn part(&self, field: FieldRef, chunks: Vec<DeviceArray>) -> Self {
        Self {
            field,
            is_on_host: chunks.iter().all(DeviceArray::is_on_host),
            ..self.with_chunks(chunks)
        }
    }

    fn whole(&self) -> gpudecode::Result<&DeviceArray> {
        self.chunks.iter().exactly_one().map_err(|_| {
            Error::InvalidArgument(format!(
                "the rows are in {} chunks; take each of `.chunks`",
                self.chunks.len()
            ))
        })
    }
}

#[pymethods]
impl Column {
    #[getter]
    fn name(&self) -> &str {
        self.field.name()
    }

    #[getter]
    fn r#type(&self) -> String {
        self.field.data_type().to_string()
    }

    #[getter]
    fn device(&self) -> String {
        let ordinal = self.backend.cuda_ordinal().filter(|_| !self.is_on_host);
        ordinal.map_or_else(|| "cpu".to_owned(), |ordinal| format!("cuda:{ordinal}"))
    }

    fn __len__(&self) -> usize {
        self.chunks.iter().map(DeviceArray::len).sum()
    }

    fn null_count(&self, py: Python) -> Result<usize> {
        Ok(py.detach(|| {
            self.chunks.iter().map(DeviceArray::count_nulls).sum::<gpudecode::Result<_>>()
        })?)
    }

    fn chunks(&self) -> Vec<Self> {
        self.chunks.iter().map(|chunk| self.with_chunks(vec![chunk.clone()])).collect()
    }

    fn field_names(&self) -> Result<Vec<&str>> {
        Ok(fields(self.field.data_type())?.iter().map(|field| field.name().as_str()).collect())
    }

    fn field(&self, index: usize) -> Result<Self> {
        let chunks = self
            .chunks
            .iter()
            .map(|chunk| chunk.children()[index].slice(chunk.offset(), chunk.len()));
        Ok(self.part(fields(self.field.data_type())?[index].clone(), chunks.collect()))
    }

    fn slice(&self, mut offset: usize, mut length: usize) -> Self {
        let parts = self.chunks.iter().map(|chunk| {
            let skipped = offset.min(chunk.len());
            let part = chunk.slice(skipped, length.min(chunk.len() - skipped));
            (offset, length) = (offset - skipped, length - part.len());
            part
        });
        let parts =
            parts.filter(|part| !part.is_empty()).pad_using(1, |_| self.chunks[0].slice(0, 0));
        self.with_chunks(parts.collect())
    }

    fn values(&self) -> Result<Self> {
        let values = self.whole()?.values()?;
        Ok(self.part(
            Field::new(self.field.name(), values.data_type().clone(), true).into(),
            vec![values],
        ))
    }

    fn offsets(&self) -> Result<Tensor> {
        Ok(Tensor(self.whole()?.offsets()?))
    }

    /// Of its tensor.
    fn typestr(&self) -> Result<String> {
        use DataType::*;
        Ok(typestr(match self.field.data_type() {
            List(item) | LargeList(item) | FixedSizeList(item, _) => item.data_type(),
            flat => flat,
        })?)
    }

    fn tensor(&self, py: Python, length: Option<usize>, fill: Option<u64>) -> Result<Tensor> {
        self.typestr()?;
        Ok(Tensor(py.detach(|| gpudecode::Tensor::of_chunks(&self.chunks, length, fill))?))
    }

    fn mask(&self, py: Python, length: Option<usize>) -> Result<Tensor> {
        Ok(Tensor(py.detach(|| gpudecode::Tensor::mask_of_chunks(&self.chunks, length))?))
    }

    fn schema<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyCapsule>> {
        Ok(PyCapsule::new_with_value(py, ffi::schema(self.field.as_ref())?, SCHEMA)?)
    }

    fn array<'py>(&self, py: Python<'py>, on_device: bool) -> Result<Bound<'py, PyCapsule>> {
        let exporter = if on_device && !self.is_on_host {
            Exporter::new(&self.backend)
        } else {
            Exporter::to_host()
        };
        let array = py.detach(|| exporter.array(self.whole()?))?;
        Ok(match on_device {
            true => PyCapsule::new_with_value(py, array, DEVICE_ARRAY)?,
            false => PyCapsule::new_with_value(py, array.into_array(), ARRAY)?,
        })
    }

    fn stream<'py>(&self, py: Python<'py>, on_device: bool) -> Result<Bound<'py, PyCapsule>> {
        let batches: Vec<_> = self
            .chunks
            .iter()
            .map(|chunk| as_batch(chunk, self.field.metadata().clone()))
            .try_collect()?;
        let schema = batches[0].schema().clone();
        Ok(capsules::stream(
            py,
            on_device.then_some(&self.backend),
            schema,
            batches.into_iter().map(Ok),
        )?)
    }
}
