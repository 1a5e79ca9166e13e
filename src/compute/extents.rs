//! Where each row of an array lies. kernels/include/extent.cuh explains the fields.

use arrow_schema::DataType;
use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use crate::describe::layout::VIEW_WIDTH;
use crate::describe::types::{offset_width, value_width};
use crate::device::{DeviceBuffer, DevicePtr, Queue};
use crate::{DeviceArray, Result};

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Extents {
    pub origin: u64,
    pub offsets: DevicePtr,
    pub buffers: DevicePtr,
    pub width: u64,
    pub validity: u64,
}

impl Extents {
    /// Of a flat array's bytes, or of a list's items. For booleans, the origin is a bit address.
    pub fn of(queue: &mut Queue, array: &DeviceArray) -> Result<Self> {
        let mut extents = Self { validity: validity_address(array), ..Self::default() };
        let first = |width: usize| array.buffers[0].address().offset(array.offset * width);
        let data_type = array.data_type();
        match (data_type, offset_width(data_type), value_width(data_type)) {
            (&DataType::FixedSizeList(_, size), ..) => {
                (extents.origin, extents.width) = (array.offset as u64 * size as u64, size as u64);
            }
            (DataType::Utf8View | DataType::BinaryView, ..) => {
                let data = array.buffers[1..].iter().map(DeviceBuffer::address).collect_vec();
                (extents.offsets, extents.width) = (first(VIEW_WIDTH), VIEW_WIDTH as u64);
                extents.buffers = queue.table(&data)?;
            }
            (_, Some(width), _) => {
                (extents.offsets, extents.width) = (first(width), width as u64);
                extents.origin = array.buffers.get(1).map_or(0, |data| data.address().0);
            }
            (_, _, Some(0)) => extents.origin = array.buffers[0].address().bit(array.offset),
            (_, _, Some(width)) => (extents.origin, extents.width) = (first(width).0, width as u64),
            _ => {}
        }
        Ok(extents)
    }
}

/// The bit address of the first row's validity, or zero.
pub(super) fn validity_address(array: &DeviceArray) -> u64 {
    array.validity.as_ref().map_or(0, |bits| bits.address().bit(array.offset))
}
