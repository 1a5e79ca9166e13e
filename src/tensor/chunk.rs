//! An array as rows of items. A flat one has one item per row.

use std::ops::Range;

use arrow_buffer::Buffer;
use arrow_buffer::bit_util::get_bit;
use arrow_schema::DataType;

use super::Tensor;
use crate::describe::types::{little_endian, offset_width};
use crate::device::DeviceBuffer;
use crate::{DeviceArray, Result};

pub(super) struct Chunk<'a> {
    pub array: &'a DeviceArray,
    pub items: DeviceArray,
    pub is_list: bool,
    pub offsets: Option<Tensor>,
    /// The items of each row, if there are no offsets.
    pub stride: usize,
}

impl<'a> Chunk<'a> {
    pub fn new(array: &'a DeviceArray) -> Result<Self> {
        let (items, offsets, stride) = match array.data_type() {
            DataType::List(_) | DataType::LargeList(_) => {
                (Some(array.values()?), Some(array.offsets()?), 0)
            }
            &DataType::FixedSizeList(_, size) => (Some(array.values()?), None, size as usize),
            _ => (None, None, 1),
        };
        let (is_list, items) = (items.is_some(), items.unwrap_or_else(|| array.clone()));
        Ok(Self { array, items, is_list, offsets, stride })
    }

    pub fn row_validity(&self) -> Option<&DeviceBuffer> {
        self.array.validity().filter(|_| self.is_list)
    }

    pub fn offset_width(&self) -> usize {
        offset_width(self.array.data_type()).unwrap_or(0)
    }

    pub fn first_item(&self) -> Result<usize> {
        let offsets = self.offsets.as_ref().filter(|_| !self.array.is_empty());
        let first = offsets.map(|offsets| offsets.buffer.slice(0, self.offset_width()).to_host());
        Ok(first.transpose()?.map_or(0, |bytes| little_endian(&bytes)))
    }

    /// Each row's items.
    pub fn rows_on_host(&self) -> Result<impl Iterator<Item = Range<usize>>> {
        let offsets = self.offsets.as_ref().map(|offsets| offsets.buffer.to_host()).transpose()?;
        let (validity, width) =
            (self.row_validity().map(DeviceBuffer::to_host).transpose()?, self.offset_width());
        Ok((0..self.array.len).map(move |row| {
            let start = |row: usize| {
                offsets
                    .as_ref()
                    .map_or(row * self.stride, |all| little_endian(&all[row * width..][..width]))
            };
            if is_set(validity.as_ref(), self.array.offset + row) {
                start(row)..start(row + 1)
            } else {
                0..0
            }
        }))
    }
}

pub(super) fn is_set(bits: Option<&Buffer>, index: usize) -> bool {
    bits.is_none_or(|bits| get_bit(bits, index))
}
