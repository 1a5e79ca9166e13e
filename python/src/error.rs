//! Errors as ordinary Python exceptions.

use std::io::ErrorKind;

use gpudecode::Error;
use pyo3::exceptions::{
    PyFileNotFoundError, PyMemoryError, PyNotImplementedError, PyOSError, PyRuntimeError,
    PyValueError,
};
use pyo3::prelude::*;

pyo3::create_exception!(gpudecode, CorruptDataError, PyValueError, "The input breaks its format.");

pub type Result<T> = std::result::Result<T, Failure>;

pub struct Failure(PyErr);

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let text = error.to_string();
        Self(match &error {
            Error::Io { error, .. } => match (raised_by_file(error), error.raw_os_error()) {
                (Some(raised), _) => raised,
                (None, Some(code)) => PyOSError::new_err((code, text)),
                (None, None) if error.kind() == ErrorKind::NotFound => {
                    PyFileNotFoundError::new_err(text)
                }
                (None, None) => PyOSError::new_err(text),
            },
            Error::Corrupt { .. } => CorruptDataError::new_err(text),
            Error::InvalidArgument(_) => PyValueError::new_err(text),
            Error::Unsupported { .. } => PyNotImplementedError::new_err(text),
            Error::OutOfMemory { .. } | Error::TooLarge { .. } => PyMemoryError::new_err(text),
            _ => PyRuntimeError::new_err(text),
        })
    }
}

/// What a file system raised, or a file object, inside an error of arrow-rs's.
fn raised_by_file(error: &std::io::Error) -> Option<PyErr> {
    let mut causes =
        std::iter::successors(Some(error.get_ref()? as &dyn std::error::Error), |cause| {
            cause.source()
        });
    let raised = causes.find_map(|cause| cause.downcast_ref::<PyErr>())?;
    Some(Python::attach(|py| raised.clone_ref(py)))
}
