//! A Python object, with `allocate(bytes, stream)` and `deallocate(address)`, as the source of memory.

use gpudecode::device::{Allocator, DevicePtr, Stream};
use gpudecode::{Error, Result};
use pyo3::prelude::*;

use crate::threads::with_gil;

pub struct PythonAllocator(pub Py<PyAny>);

// SAFETY: the package passes only PyTorch's allocator, which is ordered by the stream and aligns to 512.
unsafe impl Allocator for PythonAllocator {
    fn allocate(&self, bytes: usize, stream: Stream) -> Result<DevicePtr> {
        let address: PyResult<Option<u64>> =
            with_gil(|py| self.0.call_method1(py, "allocate", (bytes, stream.0))?.extract(py));
        let address = address.map_err(|error| Error::Device(error.to_string()))?;
        address.map(DevicePtr).ok_or(Error::OutOfMemory { bytes })
    }

    unsafe fn deallocate(&self, address: DevicePtr, _: usize, _: Stream) {
        // This fails only when the process ends.
        let _ = with_gil(|py| self.0.call_method1(py, "deallocate", (address.0,)).map(drop));
    }
}
