//! The Arrow C Device interface.
//!
//! Nothing is copied on export. Dropping one of the structs releases it, unless it has been moved
//! to a consumer.
//!
//! ```
//! use gpudecode::ffi::{DeviceType, Exporter};
//! use gpudecode::{Backend, Device};
//!
//! let backend = Backend::new(Device::Cpu)?;
//! let array = backend.upload(&arrow_array::Int32Array::from(vec![Some(1), None]))?;
//! let exported = Exporter::new(&backend).array(&array)?;
//! assert_eq!((exported.device_type(), exported.array().null_count()), (DeviceType::CPU, 1));
//! # Ok::<(), gpudecode::Error>(())
//! ```

mod export;
mod import;
mod stream;

use std::ffi::c_void;
use std::ptr;

pub use arrow_array::ffi::{FFI_ArrowArray, FFI_ArrowSchema};
use arrow_schema::{ArrowError, Field};
pub use export::Exporter;
pub use stream::{ArrowDeviceArrayStream, guarded};

use crate::device::Gpu;
use crate::error::without_panic;
use crate::{Error, Place, Result};

/// `ArrowDeviceType`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct DeviceType(pub i32);

impl DeviceType {
    /// Ordinary host memory.
    pub const CPU: Self = Self(1);
    /// The memory of a CUDA GPU.
    pub const CUDA: Self = Self(2);
    /// Pinned host memory.
    pub const CUDA_HOST: Self = Self(3);
    /// Reserved for extensions. The emulator uses it.
    pub const EXTENSION: Self = Self(12);
    /// CUDA's managed memory.
    pub const CUDA_MANAGED: Self = Self(13);

    /// With the device's id.
    fn of(gpu: Option<&Gpu>) -> (Self, i64) {
        match gpu.map(|gpu| gpu.driver().cuda_ordinal()) {
            None => (Self::CPU, -1),
            Some(None) => (Self::EXTENSION, 0),
            Some(Some(ordinal)) => (Self::CUDA, ordinal as i64),
        }
    }
}

/// `struct ArrowDeviceArray`.
#[derive(Debug)]
#[repr(C)]
pub struct ArrowDeviceArray {
    array: FFI_ArrowArray,
    device_id: i64,
    device_type: DeviceType,
    sync_event: *mut c_void,
    reserved: [i64; 3],
}

// SAFETY: the interface lets any thread use and release an array.
unsafe impl Send for ArrowDeviceArray {}

impl From<FFI_ArrowArray> for ArrowDeviceArray {
    /// An array in host memory.
    fn from(array: FFI_ArrowArray) -> Self {
        Self {
            array,
            device_id: -1,
            device_type: DeviceType::CPU,
            sync_event: ptr::null_mut(),
            reserved: [0; 3],
        }
    }
}

impl ArrowDeviceArray {
    /// A released array, for a producer to overwrite.
    pub fn empty() -> Self {
        FFI_ArrowArray::empty().into()
    }

    /// Moves an array out of its place, and marks that as released.
    ///
    /// # Safety
    ///
    /// `array` points to a valid struct.
    pub unsafe fn from_raw(array: *mut Self) -> Self {
        // SAFETY: passed on to the caller.
        unsafe { array.replace(Self::empty()) }
    }

    /// The lengths and pointers. Only the buffers' contents are on the device.
    pub fn array(&self) -> &FFI_ArrowArray {
        &self.array
    }

    /// The array without its device, for the C Data interface if that is the CPU.
    pub fn into_array(self) -> FFI_ArrowArray {
        self.array
    }

    /// The kind of memory that holds the buffers.
    pub fn device_type(&self) -> DeviceType {
        self.device_type
    }

    /// The CUDA ordinal, or -1 for the CPU.
    pub fn device_id(&self) -> i64 {
        self.device_id
    }

    /// Null, or a pointer to the `CUevent` after which the buffers may be read.
    pub fn sync_event(&self) -> *mut c_void {
        self.sync_event
    }
}

/// The schema of a type, a field or a batch.
pub fn schema<T>(described: T) -> Result<FFI_ArrowSchema>
where
    FFI_ArrowSchema: TryFrom<T, Error = ArrowError>,
{
    // arrow-rs panics on a zero byte in a name.
    without_panic(|| described.try_into()).map_err(|error| Place::default().unsupported(error))
}

/// The field that a schema describes. That of a batch is a struct.
pub fn field(schema: &FFI_ArrowSchema) -> Result<Field> {
    if schema.release().is_none() {
        return Err(Error::InvalidArgument("the schema has been released".to_owned()));
    }
    without_panic(|| Field::try_from(schema)).map_err(|error| Place::default().unsupported(error))
}
