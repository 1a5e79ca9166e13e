//! Tensors, and their export through DLPack.

use std::ffi::{CStr, c_void};
use std::ptr::{self, NonNull};

use arrow_buffer::Buffer;
use arrow_schema::DataType;
use gpudecode::Error;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use crate::error::Result;

/// NumPy's kinds, in the order of DLPack's codes.
const KINDS: &str = "iuf___b";
const CPU: i32 = 1;
const CUDA: i32 = 2;
const IS_COPIED: u64 = 2;

/// NumPy's kind, and the width in bytes.
fn element(data_type: &DataType) -> gpudecode::Result<(char, usize)> {
    let is_counted = data_type.is_temporal() && !matches!(data_type, DataType::Interval(_));
    match data_type.primitive_width() {
        _ if *data_type == DataType::Boolean => Ok(('b', 1)),
        Some(width) if data_type.is_floating() => Ok(('f', width)),
        Some(width) if data_type.is_unsigned_integer() => Ok(('u', width)),
        Some(width) if data_type.is_signed_integer() || is_counted => Ok(('i', width)),
        _ => Err(Error::InvalidArgument(format!("a tensor cannot hold {data_type}"))),
    }
}

pub fn typestr(data_type: &DataType) -> gpudecode::Result<String> {
    element(data_type)
        .map(|(kind, width)| format!("{}{kind}{width}", if width == 1 { '|' } else { '<' }))
}

#[pyclass(frozen)]
pub struct Tensor(pub gpudecode::Tensor);

#[pymethods]
impl Tensor {
    #[getter]
    fn shape(&self) -> Vec<usize> {
        self.0.shape.clone()
    }

    #[getter]
    fn typestr(&self) -> Result<String> {
        Ok(typestr(&self.0.data_type)?)
    }

    #[getter]
    fn ordinal(&self) -> Option<usize> {
        self.0.buffer.cuda_ordinal()
    }

    /// The address, for a consumer. It may use any stream, whichever it names.
    fn lend(&self) -> u64 {
        self.0.buffer.lend();
        self.0.buffer.address().0
    }

    fn copy_to_host(&self, py: Python) -> Result<Self> {
        let mut copy = self.0.clone();
        let bytes = py.detach(|| copy.buffer.to_host())?;
        copy.buffer =
            if copy.buffer.is_on_host() { Buffer::from(bytes.as_slice()) } else { bytes }.into();
        Ok(Self(copy))
    }

    fn dlpack<'py>(
        &self,
        py: Python<'py>,
        versioned: bool,
        is_copy: bool,
    ) -> Result<Bound<'py, PyCapsule>> {
        let (kind, width) = element(&self.0.data_type)?;
        let shape: Vec<i64> = self.0.shape.iter().map(|&len| len as i64).collect();
        let strides: Vec<i64> = shape[1..].iter().copied().chain([1]).collect();
        let tensor = DlTensor {
            data: self.lend(),
            device: self.ordinal().map_or([CPU, 0], |ordinal| [CUDA, ordinal as i32]),
            dimensions: shape.len() as i32,
            code: KINDS.find(kind).expect("it is one of these") as u8,
            bits: 8 * width as u8,
            lanes: 1,
            shape: shape.as_ptr(),
            strides: strides.as_ptr(),
            byte_offset: 0,
        };
        let (context, kept) = (ptr::null_mut(), (self.0.clone(), shape, strides));
        Ok(if versioned {
            let flags = if is_copy { IS_COPIED } else { 0 };
            capsule(
                py,
                Versioned { version: [1, 0], context, deleter: delete::<Versioned>, flags, tensor },
                kept,
            )?
        } else {
            capsule(py, Legacy { tensor, context, deleter: delete::<Legacy> }, kept)?
        })
    }
}

#[repr(C)]
struct DlTensor {
    data: u64,
    device: [i32; 2],
    dimensions: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensor`.
#[repr(C)]
struct Legacy {
    tensor: DlTensor,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut c_void),
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut c_void),
    flags: u64,
    tensor: DlTensor,
}

trait Managed {
    /// Of a capsule that no consumer has taken.
    const NAME: &CStr;
}

impl Managed for Legacy {
    const NAME: &CStr = c"dltensor";
}

impl Managed for Versioned {
    const NAME: &CStr = c"dltensor_versioned";
}

/// The tensor, its shape and its strides.
type Kept = (gpudecode::Tensor, Vec<i64>, Vec<i64>);

#[repr(C)]
struct Owner<M>(M, Kept);

unsafe extern "C" fn delete<M>(managed: *mut c_void) {
    // SAFETY: this is called once, with the pointer that `capsule` made.
    drop(unsafe { Box::from_raw(managed.cast::<Owner<M>>()) });
}

fn capsule<M: Managed>(py: Python<'_>, managed: M, kept: Kept) -> PyResult<Bound<'_, PyCapsule>> {
    unsafe extern "C" fn delete_unless_taken<M: Managed>(capsule: *mut pyo3::ffi::PyObject) {
        // SAFETY: Python passes the capsule, which owns the tensor while it has this name.
        unsafe {
            if pyo3::ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1 {
                delete::<M>(pyo3::ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()));
            }
        }
    }
    let owner = NonNull::from(Box::leak(Box::new(Owner(managed, kept)))).cast();
    // SAFETY: the pointer is valid until the destructor or the consumer deletes it.
    unsafe {
        PyCapsule::new_with_pointer_and_destructor(
            py,
            owner,
            M::NAME,
            Some(delete_unless_taken::<M>),
        )
    }
}
