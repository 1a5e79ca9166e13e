//! Lays a column's rows out as cells, in some order and in batches. Mirrors kernels/tensor.cu.

use std::sync::Arc;

use arrow_buffer::{Buffer, MutableBuffer};
use arrow_schema::DataType;
use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::chunk::{Chunk, is_set};
use super::{Order, Tensor};
use crate::describe::types::value_width;
use crate::device::{DeviceBuffer, DevicePtr, Gpu, Kernel, Queue, kernels};
use crate::{DeviceArray, Error, Limits, Result};

kernels!("tensor";
    MEASURE = tensor_measure(THREADS as u32),
    PLACE = tensor_place(THREADS as u32),
);

const THREADS: usize = 256;
const STRIP: usize = 1024;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Batch {
    first_cell: u64,
    length: u64,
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
    first_row: u64,
    rows: u64,
    order: Order,
    batch_rows: u64,
    batches: DevicePtr,
    lane_bits: u64,
    strips: u64,
    fill: u64,
    cells: DevicePtr,
    has_gaps: DevicePtr,
}

/// What the cells hold: values of a width in bytes, which is zero for booleans, or else the mask.
#[derive(Clone, Copy, Default)]
struct Cells {
    width: Option<usize>,
    fill: Option<u64>,
}

impl Cells {
    fn bytes(self) -> usize {
        self.width.unwrap_or(0).max(1)
    }
}

pub(crate) struct Grid<'a> {
    /// At least one.
    chunks: Vec<Chunk<'a>>,
    gpu: Option<&'a Arc<Gpu>>,
    order: Order,
    batch_rows: usize,
    batches: Vec<Batch>,
    cells: usize,
    /// Whether the items already lie as the cells would.
    is_in_place: bool,
}

impl<'a> Grid<'a> {
    /// The order is of the arrays' rows. Lists are padded or cut to `length`, by default that of the
    /// longest in their batch.
    pub fn new(
        arrays: &'a [DeviceArray],
        order: Order,
        batch_rows: usize,
        length: Option<usize>,
    ) -> Result<Self> {
        let is_alike =
            |array: &DeviceArray| (array.data_type().clone(), array.gpu().map(Arc::as_ptr));
        if arrays.is_empty() || !arrays.iter().map(is_alike).all_equal() {
            return Err(Error::InvalidArgument(
                "a tensor needs arrays of one type on one device".to_owned(),
            ));
        }
        assert_eq!(order.rows(), arrays.iter().map(DeviceArray::len).sum::<usize>());
        let chunks: Vec<_> = arrays.iter().map(Chunk::new).try_collect()?;
        if length.is_some() && !chunks[0].is_list {
            return Err(Error::InvalidArgument(format!(
                "only lists take a length, not {}",
                arrays[0].data_type()
            )));
        }
        let (batch_rows, stride) = (batch_rows.max(1), chunks[0].stride as u64);
        let may_stay = arrays.len() == 1 && !order.is_shuffled();
        let batches = vec![Batch::default(); order.rows().div_ceil(batch_rows).max(1)];
        let mut grid = Self {
            chunks,
            gpu: arrays[0].gpu(),
            order,
            batch_rows,
            batches,
            cells: 0,
            is_in_place: may_stay,
        };

        let must_measure = grid.chunks[0].offsets.is_some() && (may_stay || length.is_none());
        let extremes =
            if must_measure { grid.measure()? } else { vec![(stride, stride); grid.batches.len()] };
        for (index, (shortest, longest)) in extremes.into_iter().enumerate() {
            let length = length.map_or(longest, |length| length as u64);
            grid.is_in_place &= (shortest, longest) == (length, length);
            grid.batches[index] = Batch { first_cell: grid.cells as u64, length };
            let cells = grid.rows_of(index).saturating_mul(length as usize);
            grid.cells = Limits::default().check_buffer(grid.cells.saturating_add(cells))?;
        }
        Ok(grid)
    }

    fn rows_of(&self, batch: usize) -> usize {
        self.batch_rows.min(self.order.rows() - batch * self.batch_rows)
    }

    /// A tensor for each batch. They share the column's memory if that has their layout. Without the
    /// bits of a `fill` value, nulls and padding are an error.
    pub fn values(&self, fill: Option<u64>) -> Result<Vec<Tensor>> {
        let (first, data_type) = (&self.chunks[0], self.chunks[0].items.data_type());
        let width = value_width(data_type)
            .filter(|&width| width <= 8 && (width == 0 || data_type.is_primitive()));
        let width = width
            .ok_or_else(|| Error::InvalidArgument(format!("a tensor cannot hold {data_type}")))?;
        let cells = Cells { width: Some(width), fill };
        if width > 0
            && self.is_in_place
            && first.array.count_nulls()? + first.items.count_nulls()? == 0
        {
            let start = (first.items.offset + first.first_item()?) * width;
            return Ok(self.tensors(
                data_type,
                cells,
                &first.items.buffers[0].slice(start, self.cells * width),
            ));
        }
        let (buffer, has_gaps) = self.place(cells)?;
        if has_gaps && fill.is_none() {
            let problem = if first.is_list { "nulls or rows of another length" } else { "nulls" };
            return Err(Error::InvalidArgument(format!(
                "the column has {problem}; give a fill value"
            )));
        }
        Ok(self.tensors(data_type, cells, &buffer))
    }

    /// Booleans in the shape of the values, true where those are the column's own.
    pub fn masks(&self) -> Result<Vec<Tensor>> {
        let data_type = self.chunks[0].items.data_type();
        if matches!(data_type, DataType::Null | DataType::RunEndEncoded(..) | DataType::Union(..)) {
            return Err(Error::InvalidArgument(format!("{data_type} has no validity of its own")));
        }
        let cells = Cells { width: None, fill: Some(0) };
        Ok(self.tensors(&DataType::Boolean, cells, &self.place(cells)?.0))
    }

    fn tensors(&self, data_type: &DataType, cells: Cells, all: &DeviceBuffer) -> Vec<Tensor> {
        let tensors = self.batches.iter().enumerate().map(|(index, batch)| {
            let (rows, length, bytes) = (self.rows_of(index), batch.length as usize, cells.bytes());
            Tensor {
                data_type: data_type.clone(),
                shape: [rows].into_iter().chain(self.chunks[0].is_list.then_some(length)).collect(),
                buffer: all.slice(batch.first_cell as usize * bytes, rows * length * bytes),
            }
        });
        tensors.collect()
    }

    /// The shortest and the longest row of each batch.
    fn measure(&self) -> Result<Vec<(u64, u64)>> {
        let Some(gpu) = self.gpu else {
            let (mut extremes, mut row) = (vec![(u64::MAX, 0); self.batches.len()], 0);
            for items in self.chunks.iter().map(Chunk::rows_on_host).flatten_ok() {
                let (count, batch) =
                    (items?.len() as u64, &mut extremes[self.order.place(row) / self.batch_rows]);
                (*batch, row) = ((batch.0.min(count), batch.1.max(count)), row + 1);
            }
            return Ok(extremes);
        };
        let mut queue = Queue::apart(gpu);
        let layout = Layout {
            batches: queue.zeroed_table::<Batch>(self.batches.len())?,
            ..Layout::default()
        };
        // SAFETY: the table has an entry for each batch.
        let found = unsafe {
            self.launch(&mut queue, &MEASURE, 1, layout, None)?;
            queue.read_back::<Batch>(layout.batches, self.batches.len())?
        };
        queue.submit()?;
        Ok(queue.answer(&found)?.iter().map(|batch| (!batch.first_cell, batch.length)).collect())
    }

    /// The cells and, if they have no fill value, whether any is missing.
    fn place(&self, cells: Cells) -> Result<(DeviceBuffer, bool)> {
        let size = Limits::default().check_buffer(self.cells * cells.bytes())?;
        let Some(gpu) = self.gpu else { return self.place_on_host(cells, size) };
        let (buffer, mut queue) = (gpu.allocate_result(size)?, Queue::apart(gpu));
        let longest = self.batches.iter().map(|batch| batch.length as usize).fold(1, usize::max);
        let (lanes, strips) = (longest.next_power_of_two().min(32), longest.div_ceil(STRIP));
        let has_gaps = queue.zeroed_table::<u32>(1)?;
        let layout = Layout {
            batches: queue.table(&self.batches)?,
            lane_bits: lanes.ilog2().into(),
            strips: strips as u64,
            fill: cells.fill.unwrap_or(0),
            cells: buffer.address(),
            has_gaps: cells.fill.map_or(has_gaps, |_| DevicePtr::default()),
            ..Layout::default()
        };
        queue.borrow(&buffer);
        // SAFETY: the output has a place for each cell of the batches.
        let has_gaps = unsafe {
            self.launch(&mut queue, &PLACE, lanes * strips, layout, cells.width)?;
            queue.read_back::<u32>(has_gaps, 1)?
        };
        queue.submit()?;
        Ok((buffer, queue.answer(&has_gaps)?[0] != 0))
    }

    /// Adds a launch for each chunk, with its values if those have a width.
    ///
    /// # Safety
    ///
    /// What `layout` adds fits this grid, and the queue is dropped before the grid.
    unsafe fn launch(
        &self,
        queue: &mut Queue,
        kernel: &'static Kernel,
        threads_per_row: usize,
        layout: Layout,
        width: Option<usize>,
    ) -> Result<()> {
        let bits =
            |bits: Option<&DeviceBuffer>, offset| bits.map_or(0, |bits| bits.address().bit(offset));
        let mut first_row = 0;
        queue.after_allocations()?;
        for chunk @ Chunk { array, items, offsets, .. } in &self.chunks {
            let layout = Layout {
                offsets: offsets
                    .as_ref()
                    .map(|offsets| offsets.buffer.address())
                    .unwrap_or_default(),
                offset_width: chunk.offset_width() as u64,
                stride: chunk.stride as u64,
                row_validity: bits(chunk.row_validity(), array.offset),
                item_validity: bits(items.validity(), items.offset),
                items: match width {
                    None => 0,
                    Some(0) => bits(items.buffers.first(), items.offset),
                    Some(width) => items.buffers[0].address().offset(items.offset * width).0,
                },
                width: width.unwrap_or(0) as u64,
                first_row,
                rows: array.len as u64,
                order: self.order,
                batch_rows: self.batch_rows as u64,
                ..layout
            };
            // SAFETY: the chunk is a valid array. The rest is passed on to the caller.
            unsafe {
                queue.launch(
                    kernel,
                    array.len.saturating_mul(threads_per_row).div_ceil(THREADS),
                    layout,
                )?
            };
            first_row += array.len as u64;
        }
        Ok(())
    }

    fn place_on_host(&self, cells: Cells, size: usize) -> Result<(DeviceBuffer, bool)> {
        let (bytes, fill) = (cells.bytes(), cells.fill.unwrap_or(0).to_le_bytes());
        let mut all = MutableBuffer::try_from_len_zeroed(size)
            .map_err(|_| Error::OutOfMemory { bytes: size })?;
        let (mut places, mut has_gaps) = ((0..).map(|row| self.order.place(row)), false);
        for chunk @ Chunk { items, .. } in &self.chunks {
            let validity = items.validity().map(DeviceBuffer::to_host).transpose()?;
            let stored = cells.width.map(|_| items.buffers[0].to_host()).transpose()?;
            for (row, place) in chunk.rows_on_host()?.zip(&mut places) {
                let Batch { first_cell, length } = self.batches[place / self.batch_rows];
                let start = first_cell as usize + place % self.batch_rows * length as usize;
                let own = all[start * bytes..][..length as usize * bytes].chunks_exact_mut(bytes);
                for (item, cell) in (row.start..).zip(own) {
                    let at = items.offset + item;
                    match (item < row.end && is_set(validity.as_ref(), at), &stored) {
                        (true, Some(stored)) if cells.width > Some(0) => {
                            cell.copy_from_slice(&stored[at * bytes..][..bytes])
                        }
                        (true, stored) => cell[0] = is_set(stored.as_ref(), at).into(),
                        (false, _) => {
                            cell.copy_from_slice(&fill[..bytes]);
                            has_gaps = true;
                        }
                    }
                }
            }
        }
        Ok((Buffer::from(all).into(), has_gaps))
    }
}
