use std::sync::Arc;

use arrow_array::{Array, ArrayRef, make_array};
use arrow_buffer::BooleanBufferBuilder;
use arrow_data::ArrayData;
use arrow_schema::DataType;
use itertools::Itertools;

use super::download::{bits, download, trimmed};
use crate::Result;
use crate::device::{DeviceBuffer, Gpu};

/// An array in Arrow's layout, on a GPU or on the host.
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

impl From<&dyn Array> for DeviceArray {
    /// Shares a host array's buffers.
    fn from(array: &dyn Array) -> Self {
        Self::sharing(&array.to_data())
    }
}

impl DeviceArray {
    /// An array without children, from buffers that a decoder has written.
    ///
    /// # Safety
    ///
    /// The buffers are aligned, and hold a valid Arrow array of this type and length.
    pub unsafe fn new_unchecked(
        data_type: DataType,
        len: usize,
        validity: Option<DeviceBuffer>,
        buffers: Vec<DeviceBuffer>,
    ) -> Self {
        let null_count = validity.is_none().then_some(0);
        Self { null_count, validity, ..Self::of_buffers(data_type, len, buffers) }
    }

    /// Without nulls or children.
    pub(crate) fn of_buffers(data_type: DataType, len: usize, buffers: Vec<DeviceBuffer>) -> Self {
        let children = Vec::new();
        Self { data_type, len, offset: 0, null_count: Some(0), validity: None, buffers, children }
    }

    /// Of a dictionary array.
    pub(crate) fn keys(&self) -> Self {
        let DataType::Dictionary(keys, _) = &self.data_type else {
            unreachable!("only dictionaries have keys")
        };
        Self { data_type: keys.as_ref().clone(), children: Vec::new(), ..self.clone() }
    }

    pub(crate) fn sharing(data: &ArrayData) -> Self {
        let validity = data.nulls().map(|nulls| {
            if nulls.offset() == data.offset() {
                return nulls.buffer().clone();
            }
            let mut shifted = BooleanBufferBuilder::new(data.offset() + data.len());
            shifted.advance(data.offset());
            shifted.append_buffer(nulls.inner());
            shifted.into()
        });
        Self {
            data_type: data.data_type().clone(),
            len: data.len(),
            offset: data.offset(),
            null_count: Some(data.null_count()),
            validity: validity.map(Into::into),
            buffers: data.buffers().iter().cloned().map(Into::into).collect(),
            children: data.child_data().iter().map(Self::sharing).collect(),
        }
    }

    /// The array on `gpu`, or as it is without one. Only what its rows use is uploaded.
    pub(crate) fn placed(&self, gpu: Option<&Arc<Gpu>>) -> Result<Self> {
        let Some(gpu) = gpu else { return Ok(self.clone()) };
        let is_here = |buffer: &DeviceBuffer| buffer.gpu().is_some_and(|own| Arc::ptr_eq(own, gpu));
        let mut array = if self.validity.iter().chain(&self.buffers).all(is_here) {
            self.clone()
        } else {
            trimmed(self)?
        };
        for buffer in array.validity.iter_mut().chain(&mut array.buffers) {
            *buffer = gpu.adopt(buffer)?;
        }
        array.children =
            array.children.iter().map(|child| child.placed(Some(gpu))).try_collect()?;
        Ok(array)
    }

    /// The same array in host memory.
    pub(crate) fn on_host(&self) -> Result<Self> {
        Ok(if self.gpu().is_some() { Self::sharing(&download(self)?) } else { self.clone() })
    }

    /// The device that holds the buffers, unless that is the host or there are none.
    pub(crate) fn gpu(&self) -> Option<&Arc<Gpu>> {
        self.validity
            .iter()
            .chain(&self.buffers)
            .find_map(DeviceBuffer::gpu)
            .or_else(|| self.children.iter().find_map(Self::gpu))
    }

    /// Whether all buffers are in ordinary host memory.
    pub fn is_on_host(&self) -> bool {
        self.gpu().is_none()
    }

    /// The number of null rows. If [`null_count`](Self::null_count) does not know, this reads the bitmap.
    pub fn count_nulls(&self) -> Result<usize> {
        match (&self.data_type, self.null_count, &self.validity) {
            (DataType::Null, ..) => Ok(self.len),
            (_, None, Some(validity)) => {
                Ok(self.len - bits(validity, self.offset..self.offset + self.len)?.count_set_bits())
            }
            (_, known, _) => Ok(known.unwrap_or(0)),
        }
    }

    /// The validity bitmap, the other buffers and the children, to take over.
    pub fn into_parts(self) -> (Option<DeviceBuffer>, Vec<DeviceBuffer>, Vec<Self>) {
        (self.validity, self.buffers, self.children)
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
