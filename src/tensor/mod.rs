//! Columns as dense tensors.

mod chunk;
mod grid;
mod order;

use arrow_schema::DataType;

pub(crate) use grid::Grid;
pub(crate) use order::{Order, mixed};

use crate::describe::types::offset_width;
use crate::device::DeviceBuffer;
use crate::{DeviceArray, Error, Result};

/// Values in row-major order without nulls, where their column was.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tensor {
    /// The type of a value. A boolean takes a byte.
    pub data_type: DataType,
    /// The rows and, for a list column, the length of each.
    pub shape: Vec<usize>,
    /// The values.
    pub buffer: DeviceBuffer,
}

impl Tensor {
    /// As [`DeviceArray::to_tensor`], for a column in several arrays.
    pub fn of_chunks(
        chunks: &[DeviceArray],
        length: Option<usize>,
        fill: Option<u64>,
    ) -> Result<Self> {
        Ok(as_one_batch(chunks, length)?.values(fill)?.remove(0))
    }

    /// As [`DeviceArray::to_mask`], for a column in several arrays.
    pub fn mask_of_chunks(chunks: &[DeviceArray], length: Option<usize>) -> Result<Self> {
        Ok(as_one_batch(chunks, length)?.masks()?.remove(0))
    }
}

fn as_one_batch(chunks: &[DeviceArray], length: Option<usize>) -> Result<Grid<'_>> {
    let rows = chunks.iter().map(DeviceArray::len).sum();
    Grid::new(chunks, Order::new(rows, None), rows, length)
}

impl DeviceArray {
    /// A column of booleans or of numbers of up to 64 bits as a tensor, or a column of lists of
    /// those as one of two dimensions. It shares the column's memory if that has its layout.
    ///
    /// Lists are padded or cut to `length`, by default that of the longest. `fill` has the bits of
    /// the value for nulls and padding; without it, those are an error.
    ///
    /// ```
    /// use arrow_array::{ListArray, types::Int32Type};
    /// use gpudecode::{Backend, Device};
    ///
    /// let rows = [Some(vec![Some(1), Some(2)]), Some(vec![Some(3)])];
    /// let lists = Backend::new(Device::Auto)?.upload(&ListArray::from_iter_primitive::<Int32Type, _, _>(rows))?;
    /// assert!(lists.to_tensor(None, None).is_err());
    /// assert_eq!(lists.to_tensor(None, Some(0))?.buffer.to_host()?.typed_data::<i32>(), [1, 2, 3, 0]);
    /// # Ok::<(), gpudecode::Error>(())
    /// ```
    pub fn to_tensor(&self, length: Option<usize>, fill: Option<u64>) -> Result<Tensor> {
        Tensor::of_chunks(std::slice::from_ref(self), length, fill)
    }

    /// Booleans in the shape of [`to_tensor`](Self::to_tensor), true where that has a value of the
    /// column. Any type has one.
    pub fn to_mask(&self, length: Option<usize>) -> Result<Tensor> {
        Tensor::mask_of_chunks(std::slice::from_ref(self), length)
    }

    /// The offsets of a list or string column, one more than it has rows.
    pub fn offsets(&self) -> Result<Tensor> {
        let width = offset_width(self.data_type());
        let width = width.ok_or_else(|| {
            Error::InvalidArgument(format!("{} has no offsets", self.data_type()))
        })?;
        Ok(Tensor {
            data_type: if width == 4 { DataType::Int32 } else { DataType::Int64 },
            shape: vec![self.len + 1],
            buffer: self.buffers[0].slice(self.offset * width, (self.len + 1) * width),
        })
    }

    /// What the [`offsets`](Self::offsets) point into: the items of lists, or the bytes of strings.
    /// Of fixed-size lists, the rows' own items. Of a dictionary array, its entries.
    pub fn values(&self) -> Result<Self> {
        match (self.data_type(), &self.children[..]) {
            (&DataType::FixedSizeList(_, size), [items]) => {
                Ok(items.slice(self.offset * size as usize, self.len * size as usize))
            }
            (DataType::Dictionary(..), [entries]) => Ok(entries.clone()),
            (_, [items]) => self.offsets().map(|_| items.clone()),
            // SAFETY: any bytes are valid bytes.
            _ => self.offsets().map(|_| unsafe {
                Self::new_unchecked(
                    DataType::UInt8,
                    self.buffers[1].len(),
                    None,
                    vec![self.buffers[1].clone()],
                )
            }),
        }
    }
}
