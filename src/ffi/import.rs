use std::sync::Arc;

use arrow_array::ffi::{FFI_ArrowArray, from_ffi_and_data_type};
use arrow_data::BufferSpec;
use arrow_schema::{ArrowError, DataType};
use itertools::Itertools;

use super::{ArrowDeviceArray, DeviceType};
use crate::describe::types::{children, little_endian, offset_width};
use crate::device::{DeviceBuffer, DevicePtr, Gpu};
use crate::error::without_panic;
use crate::{Backend, DeviceArray, Error, Place, Result};

impl Backend {
    /// Takes an array for [`decode`](Self::decode).
    ///
    /// A CPU array is shared. One on a GPU is copied on the device once its event has happened, and
    /// then released: kernels read a few bytes around each buffer, which the interface does not allow.
    ///
    /// # Safety
    ///
    /// It is a valid array of this type, except that dictionary codes may be anything.
    pub unsafe fn import(
        &self,
        array: ArrowDeviceArray,
        data_type: &DataType,
    ) -> Result<DeviceArray> {
        if array.array.is_released() {
            return Err(Error::InvalidArgument("the array has been released".to_owned()));
        }
        if array.device_type == DeviceType::CPU {
            // SAFETY: passed on to the caller.
            let data =
                without_panic(|| unsafe { from_ffi_and_data_type(array.array, data_type.clone()) });
            return Ok(DeviceArray::sharing(
                &data.map_err(|error: ArrowError| Place::default().arrow(error))?,
            ));
        }
        let own = DeviceType::of(self.gpu().map(AsRef::as_ref)).0;
        let is_cuda =
            [DeviceType::CUDA_HOST, DeviceType::CUDA_MANAGED].contains(&array.device_type);
        let Some(gpu) =
            self.gpu().filter(|_| array.device_type == own || (is_cuda && own == DeviceType::CUDA))
        else {
            let problem = format!(
                "{} cannot read an array of device type {}",
                self.device_name(),
                array.device_type.0
            );
            return Err(Place::default().unsupported(problem));
        };
        // SAFETY: passed on to the caller.
        unsafe {
            if let Some(&event) = array.sync_event.cast::<u64>().as_ref() {
                gpu.wait_for_foreign(event)?;
            }
            copy_array(gpu, &array.array, data_type)
        }
    }
}

/// # Safety
///
/// As for [`Backend::import`], and the buffers are ready.
unsafe fn copy_array(
    gpu: &Arc<Gpu>,
    array: &FFI_ArrowArray,
    data_type: &DataType,
) -> Result<DeviceArray> {
    let (layout, rows) = (arrow_data::layout(data_type), array.offset() + array.len());
    let first = usize::from(layout.can_contain_null_mask);
    let child_types =
        children(data_type).iter().map(|child| child.data_type().clone()).collect_vec();
    let needed = first + layout.buffers.len() + usize::from(layout.variadic);
    let is_dictionary = matches!(data_type, DataType::Dictionary(..));
    if array.num_buffers() < needed
        || array.num_children() != child_types.len()
        || array.dictionary().is_some() != is_dictionary
    {
        return Err(
            Place::default().corrupt(format!("the array does not have the layout of {data_type}"))
        );
    }
    // SAFETY: a valid array's buffers have the sizes that its rows need.
    let copy = |index: usize, len: usize| unsafe {
        gpu.copy_foreign(DevicePtr::of_host(array.buffer(index)), len)
    };
    let integer = |buffer: &DeviceBuffer, index: usize, width: usize| -> Result<usize> {
        Ok(little_endian(&buffer.slice(index * width, width).to_host()?))
    };

    let mut buffers = Vec::new();
    for (index, spec) in layout.buffers.iter().enumerate() {
        let buffer = match (spec, offset_width(data_type)) {
            // An empty array need not have even one offset.
            (&BufferSpec::FixedWidth { byte_width, .. }, Some(_)) if array.is_empty() => {
                gpu.upload_result(vec![0u8; (rows + 1) * byte_width].into())?
            }
            (BufferSpec::FixedWidth { byte_width, .. }, offsets) => {
                copy(first + index, (rows + usize::from(offsets.is_some())) * byte_width)?
            }
            (BufferSpec::VariableWidth, Some(width)) => {
                copy(first + index, integer(&buffers[0], rows, width)?)?
            }
            _ => copy(first + index, rows.div_ceil(8))?,
        };
        buffers.push(buffer);
    }
    if layout.variadic {
        let count = array.num_buffers() - needed;
        let sizes = copy(array.num_buffers() - 1, count * size_of::<i64>())?;
        for index in 0..count {
            buffers.push(copy(needed - 1 + index, integer(&sizes, index, size_of::<i64>())?)?);
        }
    }
    let has_validity =
        first == 1 && !array.buffer(0).is_null() && array.null_count_opt() != Some(0);
    let children = match (data_type, array.dictionary()) {
        (DataType::Dictionary(_, values), Some(dictionary)) => vec![(dictionary, values.as_ref())],
        _ => child_types
            .iter()
            .enumerate()
            .map(|(index, child)| (array.child(index), child))
            .collect(),
    };
    // SAFETY: passed on to the caller.
    let copy_child = |(child, data_type)| unsafe { copy_array(gpu, child, data_type) };
    Ok(DeviceArray {
        data_type: data_type.clone(),
        len: array.len(),
        offset: array.offset(),
        null_count: if has_validity { array.null_count_opt() } else { Some(0) },
        validity: has_validity.then(|| copy(0, rows.div_ceil(8))).transpose()?,
        buffers,
        children: children.into_iter().map(copy_child).try_collect()?,
    })
}
