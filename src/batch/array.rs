use std::sync::Arc;

use arrow_array::{ArrayRef, make_array};
use arrow_buffer::{BooleanBufferBuilder, Buffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use itertools::Itertools;

use super::download::download;
use crate::Result;
use crate::device::{DeviceBuffer, Gpu};

/// An array in Arrow's layout, on the backend's device.
///
/// As in the C Data interface, one offset applies to the validity bitmap and to the other buffers.
#[derive(Clone, Debug)]
pub struct DeviceArray {
    pub(crate) data_type: DataType,
    pub(crate) len: usize,
    pub(crate) offset: usize,
    pub(crate) null_count: Option<usize>,
    pub(crate) validity: Option<DeviceBuffer>,
    pub(crate) buffers: Vec<DeviceBuffer>,
    pub(crate) children: Vec<DeviceArray>,
}

impl DeviceArray {
    /// Uploads an array, or with no GPU shares its buffers.
    pub(crate) fn from_host(data: &ArrayData, gpu: Option<&Arc<Gpu>>) -> Result<Self> {
        let place = |buffer: Buffer| match gpu {
            Some(gpu) => gpu.upload_result(buffer),
            None => Ok(DeviceBuffer::on_host(buffer)),
        };
        let validity = data.nulls().map(|nulls| {
            if nulls.offset() == data.offset() {
                return nulls.buffer().clone();
            }
            let mut shifted = BooleanBufferBuilder::new(data.offset() + data.len());
            shifted.advance(data.offset());
            shifted.append_buffer(nulls.inner());
            shifted.into()
        });
        Ok(Self {
            data_type: data.data_type().clone(),
            len: data.len(),
            offset: data.offset(),
            null_count: Some(data.null_count()),
            validity: validity.map(place).transpose()?,
            buffers: data.buffers().iter().cloned().map(place).try_collect()?,
            children: data
                .child_data()
                .iter()
                .map(|child| Self::from_host(child, gpu))
                .try_collect()?,
        })
    }

    /// The array's type.
    pub fn data_type(&self) -> &DataType {
        &self.data_type
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The rows to skip at the start of each buffer.
    pub fn offset(&self) -> usize {
        self.offset
    }

    /// The number of unset bits in the validity bitmap. Unknown for a part of an array with nulls.
    pub fn null_count(&self) -> Option<usize> {
        self.null_count
    }

    /// The validity bitmap, unless all rows are valid.
    pub fn validity(&self) -> Option<&DeviceBuffer> {
        self.validity.as_ref()
    }

    /// The other buffers, in Arrow's order for the type.
    pub fn buffers(&self) -> &[DeviceBuffer] {
        &self.buffers
    }

    /// The children of a nested array, or the values of a dictionary array.
    pub fn children(&self) -> &[DeviceArray] {
        &self.children
    }

    /// A range of rows, without a copy.
    ///
    /// # Panics
    ///
    /// If the range reaches past the end.
    #[must_use]
    pub fn slice(&self, offset: usize, len: usize) -> Self {
        assert!(offset.saturating_add(len) <= self.len, "slice reaches past the array's end");
        let null_count = self.null_count.filter(|&nulls| nulls == 0 || len == self.len);
        Self { offset: self.offset + offset, len, null_count, ..self.clone() }
    }

    /// The same rows in host memory.
    pub fn to_host(&self) -> Result<ArrayRef> {
        download(self).map(make_array)
    }
}
