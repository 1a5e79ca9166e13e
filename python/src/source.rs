//! A Python file object as a source.

use bytes::buf::Reader;
use bytes::{Buf, Bytes};
use parquet::errors::{ParquetError, Result};
use parquet::file::reader::{ChunkReader, Length};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::threads::with_gil;

pub struct FileObject {
    file: Py<PyAny>,
    len: u64,
}

impl FileObject {
    pub fn new(file: &Bound<PyAny>) -> PyResult<Self> {
        const FROM_END: i32 = 2;
        file.call_method1("seek", (0, FROM_END))?;
        Ok(Self { len: file.call_method0("tell")?.extract()?, file: file.clone().unbind() })
    }

    /// A raw file may return less than it is asked for.
    fn read(&self, py: Python, start: u64, len: usize) -> PyResult<Bytes> {
        self.file.call_method1(py, "seek", (start,))?;
        let mut all = Vec::new();
        while all.len() < len {
            let part: PyBackedBytes =
                self.file.call_method1(py, "read", (len - all.len(),))?.extract(py)?;
            match part.len() {
                0 => break,
                read if read == len => return Ok(Bytes::from_owner(part)),
                _ => all.extend_from_slice(&part),
            }
        }
        Ok(all.into())
    }
}

impl Length for FileObject {
    fn len(&self) -> u64 {
        self.len
    }
}

impl ChunkReader for FileObject {
    type T = Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T> {
        Ok(self.get_bytes(start, self.len.saturating_sub(start) as usize)?.reader())
    }

    fn get_bytes(&self, start: u64, len: usize) -> Result<Bytes> {
        let read = with_gil(|py| self.read(py, start, len));
        read.map_err(|error| ParquetError::External(Box::new(error)))
    }
}
