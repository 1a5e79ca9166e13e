//! Columns as dense tensors. Mirrors kernels/tensor.cu.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::bit_util::get_bit;
use arrow_buffer::{Buffer, MutableBuffer};
use arrow_schema::DataType;
use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use crate::describe::types::{little_endian, offset_width, value_width};
use crate::device::{DeviceBuffer, DevicePtr, Gpu, Kernel, Queue, kernels};
use crate::{DeviceArray, Error, Limits, Result};

kernels!("tensor";
    MEASURE = tensor_measure(256),
    PLACE = tensor_place(256),
);

const ITEMS_PER_BLOCK: usize = 256 * 8;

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

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Layout {
    offsets: DevicePtr,
    offset_width: u64,
    stride: u64,
    row_validity: u64,
    item_validity: u64,
    items: u64,
    width: u64,
    rows: u64,
    length: u64,
    fill: u64,
    values: DevicePtr,
    mask: DevicePtr,
    found: DevicePtr,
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
        let grid = Grid::new(self, length)?;
        let data_type = grid.items.data_type();
        let width = value_width(data_type)
            .filter(|&width| width <= 8 && (width == 0 || data_type.is_primitive()));
        let width = width
            .ok_or_else(|| Error::InvalidArgument(format!("a tensor cannot hold {data_type}")))?;
        let buffer = if width > 0 && grid.is_even && grid.items.count_nulls()? == 0 {
            let first = if self.is_empty() { 0 } else { grid.first_item()? };
            grid.items.buffers[0].slice((grid.items.offset + first) * width, grid.cells() * width)
        } else {
            let (buffer, has_gaps) = grid.place(Some((width, fill.unwrap_or(0))))?;
            if has_gaps && fill.is_none() {
                let problem =
                    if grid.is_list { "nulls or rows of another length" } else { "nulls" };
                return Err(Error::InvalidArgument(format!(
                    "the column has {problem}; give a fill value"
                )));
            }
            buffer
        };
        Ok(Tensor { data_type: data_type.clone(), shape: grid.shape(), buffer })
    }

    /// Booleans in the shape of [`to_tensor`](Self::to_tensor), true where that has a value of the
    /// column. Any type has one.
    pub fn to_mask(&self, length: Option<usize>) -> Result<Tensor> {
        let grid = Grid::new(self, length)?;
        if matches!(
            grid.items.data_type(),
            DataType::Null | DataType::RunEndEncoded(..) | DataType::Union(..)
        ) {
            return Err(Error::InvalidArgument(format!(
                "{} has no validity of its own",
                grid.items.data_type()
            )));
        }
        Ok(Tensor {
            data_type: DataType::Boolean,
            shape: grid.shape(),
            buffer: grid.place(None)?.0,
        })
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

/// A column as rows of cells. A flat one has one cell per row.
struct Grid<'a> {
    column: &'a DeviceArray,
    items: DeviceArray,
    is_list: bool,
    offsets: Option<Tensor>,
    stride: usize,
    length: usize,
    /// Whether no row is null, and all have that length.
    is_even: bool,
}

impl<'a> Grid<'a> {
    fn new(column: &'a DeviceArray, length: Option<usize>) -> Result<Self> {
        let (items, offsets, stride) = match column.data_type() {
            DataType::List(_) | DataType::LargeList(_) => {
                (Some(column.values()?), Some(column.offsets()?), 0)
            }
            &DataType::FixedSizeList(_, size) => (Some(column.values()?), None, size as usize),
            _ if length.is_none() => (None, None, 1),
            other => {
                return Err(Error::InvalidArgument(format!(
                    "only lists take a length, not {other}"
                )));
            }
        };
        let (is_list, items) = (items.is_some(), items.unwrap_or_else(|| column.clone()));
        let mut grid = Self { column, items, is_list, offsets, stride, length: 0, is_even: false };
        let (shortest, longest) =
            if grid.offsets.is_some() { grid.measure()? } else { (stride, stride) };
        grid.length = length.unwrap_or(longest);
        grid.is_even = (shortest, longest) == (grid.length, grid.length)
            && (!is_list || column.count_nulls()? == 0);
        Limits::default().check_buffer(column.len.saturating_mul(grid.length))?;
        Ok(grid)
    }

    fn cells(&self) -> usize {
        self.column.len * self.length
    }

    fn shape(&self) -> Vec<usize> {
        [self.column.len].into_iter().chain(self.is_list.then_some(self.length)).collect()
    }

    fn row_validity(&self) -> Option<&DeviceBuffer> {
        self.column.validity().filter(|_| self.is_list)
    }

    fn offset_width(&self) -> usize {
        offset_width(self.column.data_type()).unwrap_or(0)
    }

    fn first_item(&self) -> Result<usize> {
        let first = self
            .offsets
            .as_ref()
            .map(|offsets| offsets.buffer.slice(0, self.offset_width()).to_host());
        Ok(first.transpose()?.map_or(0, |bytes| little_endian(&bytes)))
    }

    fn measure(&self) -> Result<(usize, usize)> {
        let Some(gpu) = self.column.gpu().filter(|_| !self.column.is_empty()) else {
            return Ok(self
                .rows_on_host()?
                .map(|row| row.len())
                .minmax()
                .into_option()
                .unwrap_or_default());
        };
        let [longest, shortest] = self.launch(gpu, &MEASURE, self.column.len, Layout::default())?;
        Ok((!shortest as usize, longest as usize))
    }

    /// The cells of this width and fill, or else the mask, and whether any is missing.
    fn place(&self, values: Option<(usize, u64)>) -> Result<(DeviceBuffer, bool)> {
        let (width, fill) = values.unwrap_or_default();
        let size = Limits::default().check_buffer(self.cells() * width.max(1))?;
        let Some(gpu) = self.column.gpu() else { return self.place_on_host(values, size) };
        let buffer = gpu.allocate_result(size)?;
        let mut layout =
            Layout { width: width as u64, fill, length: self.length as u64, ..Layout::default() };
        if values.is_some() {
            let first = self.items.buffers[0].address();
            layout.items = if width == 0 {
                first.bit(self.items.offset)
            } else {
                first.offset(self.items.offset * width).0
            };
            layout.values = buffer.address();
        } else {
            layout.mask = buffer.address();
        }
        let [has_gaps, _] = self.launch(gpu, &PLACE, self.cells(), layout)?;
        Ok((buffer, has_gaps != 0))
    }

    fn launch(
        &self,
        gpu: &Arc<Gpu>,
        kernel: &'static Kernel,
        items: usize,
        layout: Layout,
    ) -> Result<[u64; 2]> {
        let bits = |validity: Option<&DeviceBuffer>, offset| {
            validity.map_or(0, |bits| bits.address().bit(offset))
        };
        let mut queue = Queue::new(gpu);
        let layout = Layout {
            offsets: self
                .offsets
                .as_ref()
                .map(|offsets| offsets.buffer.address())
                .unwrap_or_default(),
            offset_width: self.offset_width() as u64,
            stride: self.stride as u64,
            row_validity: bits(self.row_validity(), self.column.offset),
            item_validity: bits(self.items.validity(), self.items.offset),
            rows: self.column.len as u64,
            found: queue.table(&[0u64; 2])?,
            ..layout
        };
        queue.after_allocations()?;
        // SAFETY: the column is valid, the output has a place for each cell, and both outlive the wait.
        let found = unsafe {
            queue.launch(kernel, items.div_ceil(ITEMS_PER_BLOCK), layout)?;
            queue.read_back(layout.found, 1)?
        };
        queue.submit()?;
        Ok(queue.answer(&found)?[0])
    }

    /// Each row's items.
    fn rows_on_host(&self) -> Result<impl Iterator<Item = Range<usize>>> {
        let offsets = self.offsets.as_ref().map(|offsets| offsets.buffer.to_host()).transpose()?;
        let (validity, width) =
            (self.row_validity().map(DeviceBuffer::to_host).transpose()?, self.offset_width());
        Ok((0..self.column.len).map(move |row| {
            let start = |row: usize| {
                offsets
                    .as_ref()
                    .map_or(row * self.stride, |all| little_endian(&all[row * width..][..width]))
            };
            if is_set(validity.as_ref(), self.column.offset + row) {
                start(row)..start(row + 1)
            } else {
                0..0
            }
        }))
    }

    fn place_on_host(
        &self,
        values: Option<(usize, u64)>,
        size: usize,
    ) -> Result<(DeviceBuffer, bool)> {
        let validity = self.items.validity().map(DeviceBuffer::to_host).transpose()?;
        let stored = values.map(|_| self.items.buffers[0].to_host()).transpose()?;
        let ((width, fill), mut has_gaps) = (values.unwrap_or_default(), false);
        let mut cells = MutableBuffer::try_from_len_zeroed(size)
            .map_err(|_| Error::OutOfMemory { bytes: size })?;
        let mut cells_left = cells.chunks_exact_mut(width.max(1));
        for row in self.rows_on_host()? {
            for (item, cell) in (row.start..row.start + self.length).zip(&mut cells_left) {
                let at = self.items.offset + item;
                match (item < row.end && is_set(validity.as_ref(), at), &stored) {
                    (true, Some(stored)) if width > 0 => {
                        cell.copy_from_slice(&stored[at * width..][..width])
                    }
                    (true, stored) => cell[0] = is_set(stored.as_ref(), at).into(),
                    (false, _) => {
                        cell.copy_from_slice(&fill.to_le_bytes()[..width.max(1)]);
                        has_gaps = true;
                    }
                }
            }
        }
        Ok((Buffer::from(cells).into(), has_gaps))
    }
}

fn is_set(bits: Option<&Buffer>, index: usize) -> bool {
    bits.is_none_or(|bits| get_bit(bits, index))
}
