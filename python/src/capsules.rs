//! The Arrow PyCapsule protocols. Dropping a capsule releases what no consumer has taken.

use std::ffi::CStr;

use arrow_array::RecordBatchIterator;
use arrow_array::ffi_stream::FFI_ArrowArrayStream;
use arrow_schema::{ArrowError, Field, SchemaRef};
use gpudecode::ffi::{self, ArrowDeviceArray, Exporter, FFI_ArrowArray, FFI_ArrowSchema};
use gpudecode::{Backend, DeviceBatch};
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::Result;

pub const SCHEMA: &CStr = c"arrow_schema";
pub const ARRAY: &CStr = c"arrow_array";
pub const DEVICE_ARRAY: &CStr = c"arrow_device_array";
const STREAM: &CStr = c"arrow_array_stream";
const DEVICE_STREAM: &CStr = c"arrow_device_array_stream";

/// On the backend's device, or else on the host.
pub fn stream<'py>(
    py: Python<'py>,
    backend: Option<&Backend>,
    schema: SchemaRef,
    batches: impl Iterator<Item = gpudecode::Result<DeviceBatch>> + Send + 'static,
) -> PyResult<Bound<'py, PyCapsule>> {
    if let Some(backend) = backend {
        return PyCapsule::new_with_value(
            py,
            Exporter::new(backend).stream(schema, batches),
            DEVICE_STREAM,
        );
    }
    // arrow-rs's stream would end the process on a zero byte in a name or a message.
    ffi::schema(schema.as_ref()).map_err(crate::error::Failure::from)?;
    let failed = |error: gpudecode::Error| {
        ArrowError::ExternalError(error.to_string().replace('\0', "\\0").into())
    };
    let on_host = batches.map(move |batch| batch.and_then(|batch| batch.to_host()).map_err(failed));
    PyCapsule::new_with_value(
        py,
        FFI_ArrowArrayStream::new(Box::new(RecordBatchIterator::new(on_host, schema))),
        STREAM,
    )
}

pub fn field(schema: &Bound<PyCapsule>) -> Result<Field> {
    // SAFETY: a capsule of this name holds this struct.
    Ok(ffi::field(unsafe { schema.pointer_checked(Some(SCHEMA))?.cast().as_ref() })?)
}

pub fn take_array(capsule: &Bound<PyCapsule>) -> PyResult<ArrowDeviceArray> {
    // SAFETY: a capsule of each name holds that struct.
    Ok(unsafe {
        match capsule.is_valid_checked(Some(ARRAY)) {
            true => FFI_ArrowArray::from_raw(capsule.pointer_checked(Some(ARRAY))?.cast().as_ptr())
                .into(),
            false => ArrowDeviceArray::from_raw(
                capsule.pointer_checked(Some(DEVICE_ARRAY))?.cast().as_ptr(),
            ),
        }
    })
}

/// A stream's schema and arrays, of any type: arrow-rs reads only streams of batches.
#[pyfunction]
pub fn split_stream<'py>(
    capsule: &Bound<'py, PyCapsule>,
) -> PyResult<(Bound<'py, PyCapsule>, Vec<Bound<'py, PyCapsule>>)> {
    let py = capsule.py();
    // SAFETY: a capsule of this name holds this struct.
    let mut stream = unsafe {
        FFI_ArrowArrayStream::from_raw(capsule.pointer_checked(Some(STREAM))?.cast().as_ptr())
    };
    let callbacks = stream
        .release()
        .and(stream.get_schema().zip(stream.get_next()).zip(stream.get_last_error()));
    let ((get_schema, get_next), get_last_error) =
        callbacks.ok_or_else(|| PyValueError::new_err("the stream has been released"))?;
    let check = |stream: &mut FFI_ArrowArrayStream, code| {
        // SAFETY: the stream is live, and its message is null or a string.
        let message = || unsafe {
            get_last_error(stream)
                .as_ref()
                .map(|text| CStr::from_ptr(text).to_string_lossy().into_owned())
        };
        (code != 0).then(message).map_or(Ok(()), |message| Err(PyOSError::new_err((code, message))))
    };
    let (mut schema, mut arrays) = (FFI_ArrowSchema::empty(), Vec::new());
    // SAFETY: the stream is live, and the schema is a place to write.
    let code = unsafe { get_schema(&mut stream, &mut schema) };
    check(&mut stream, code)?;
    loop {
        let mut array = FFI_ArrowArray::empty();
        // SAFETY: as above.
        let code = py.detach(|| unsafe { get_next(&mut stream, &mut array) });
        check(&mut stream, code).and_then(|()| py.check_signals())?;
        if array.is_released() {
            return Ok((PyCapsule::new_with_value(py, schema, SCHEMA)?, arrays));
        }
        arrays.push(PyCapsule::new_with_value(py, array, ARRAY)?);
    }
}
