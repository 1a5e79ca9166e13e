//! Takes rows from arrays of any nesting. Mirrors kernels/take.cu.

use std::ops::Range;

use arrow_schema::{DataType, FieldRef};
use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::extents::{Extents, validity_address};
use super::strips;
use crate::describe::types::{children, offset_width};
use crate::device::{DeviceBuffer, DevicePtr, Queue, kernels};
use crate::encodings::arrays::{MOST_VALUE_BYTES, gather};
use crate::error::OFFSET_OVERFLOW;
use crate::registry::{Fault, TASK_THREADS};
use crate::{Decoder, DeviceArray, Result};

kernels!("take";
    MEASURE = take_measure(TASK_THREADS),
    SCAN = take_scan(256),
    OFFSETS = take_offsets(TASK_THREADS),
    ITEMS = take_items(TASK_THREADS),
    FIXED_ITEMS = take_fixed_items(TASK_THREADS),
    SIZES = take_sizes(TASK_THREADS),
    CHECK_SIZES = take_check_sizes(TASK_THREADS),
);

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Take {
    source: Extents,
    mask: u64,
    indices: DevicePtr,
    index_width: u64,
    index_validity: u64,
    rows: u64,
    items: u64,
    sums: DevicePtr,
    offsets: DevicePtr,
    offset_width: u64,
    output: DevicePtr,
    output_width: u64,
    validity: DevicePtr,
    list_size: u64,
    tally: DevicePtr,
}

impl Take {
    /// Without indices, takes each row as it stands.
    fn new(queue: &mut Queue, source: &DeviceArray, indices: Option<&DeviceArray>) -> Result<Self> {
        let rows = indices.unwrap_or(source);
        let mut take = Self {
            source: Extents::of(queue, source)?,
            index_validity: validity_address(rows),
            rows: rows.len as u64,
            ..Self::default()
        };
        if let Some(indices) = indices {
            let indices = Extents::of(queue, indices)?;
            (take.indices, take.index_width) = (DevicePtr(indices.origin), indices.width);
        }
        Ok(take)
    }

    /// Counts the items, and waits for that.
    ///
    /// # Safety
    ///
    /// What is described so far outlives the queue's work, and all indices are rows of the source.
    unsafe fn measure(&mut self, queue: &mut Queue) -> Result<usize> {
        let strips = strips(self.rows as usize);
        let total = queue.scratch(size_of::<u64>())?;
        (self.sums, self.output) = (queue.scratch(strips * size_of::<u64>())?, total);
        // SAFETY: passed on to the caller.
        let total = unsafe {
            queue.launch_warps(&MEASURE, strips, *self)?;
            queue.launch(&SCAN, 1, *self)?;
            queue.read_back::<u64>(total, 1)?
        };
        queue.submit()?;
        self.items = queue.answer(&total)?[0];
        Ok(self.items as usize)
    }

    /// Makes room for the items, as integers of this type.
    fn allocate(&mut self, decoder: &Decoder, data_type: DataType) -> Result<DeviceArray> {
        let (len, width) = (self.items as usize, data_type.primitive_width().expect("an integer"));
        let buffer = decoder.require_gpu()?.allocate_result(len.saturating_mul(width))?;
        (self.output, self.output_width) = (buffer.address(), width as u64);
        Ok(DeviceArray::of_buffers(data_type, len, vec![buffer]))
    }
}

fn index_type(rows: usize) -> DataType {
    if u32::try_from(rows).is_ok() { DataType::UInt32 } else { DataType::UInt64 }
}

/// The numbers of the set bits among the first `rows` of a mask on the GPU.
pub(crate) fn indices_of(
    decoder: &mut Decoder,
    mask: &DeviceBuffer,
    rows: usize,
) -> Result<DeviceArray> {
    assert!(rows.div_ceil(8) <= mask.len(), "the mask has a bit per row");
    let mut take = Take { mask: mask.address().bit(0), rows: rows as u64, ..Take::default() };
    // SAFETY: the mask has these rows, and the output has room for its set bits.
    decoder.run_with(|decoder, queue| unsafe {
        take.measure(queue)?;
        let indices = take.allocate(decoder, index_type(rows))?;
        queue.borrow(&indices.buffers[0]);
        queue.after_allocations()?;
        queue.launch_warps(&OFFSETS, strips(rows), take)?;
        Ok(indices)
    })
}

/// The rows that rising indices name, if they have no gaps. There is at least one.
pub(crate) fn as_range(indices: &DeviceArray) -> Result<Option<Range<usize>>> {
    let width = indices.data_type().primitive_width().expect("they are integers");
    let at = |index: usize| -> Result<usize> {
        let bytes = indices.buffers[0].slice((indices.offset + index) * width, width).to_host()?;
        Ok(bytes.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    };
    Ok(Some(at(0)?..at(indices.len - 1)? + 1).filter(|range| range.len() == indices.len))
}

/// The rows of an array that Parquet's kernels wrote which `indices` name. A null index gives a null row.
///
/// # Safety
///
/// The indices are unsigned integers on the GPU, and those that are not null are rows of the array.
pub(crate) unsafe fn take(
    decoder: &mut Decoder,
    array: &DeviceArray,
    indices: &DeviceArray,
) -> Result<DeviceArray> {
    let data_type = array.data_type().clone();
    let is_huge = |data: &DeviceBuffer| data.len() > MOST_VALUE_BYTES;
    let (offsets, items) = match &data_type {
        DataType::Null => return Ok(DeviceArray::of_buffers(data_type, indices.len, Vec::new())),
        DataType::Dictionary(..) => {
            let keys = gather(decoder, &array.keys(), indices)?;
            return Ok(DeviceArray { data_type, children: array.children.clone(), ..keys });
        }
        DataType::Struct(_) => (None, indices.clone()),
        // SAFETY: passed on to the caller.
        &DataType::FixedSizeList(_, size) => unsafe {
            (None, fixed_items(decoder, array, Some(indices), size as usize)?)
        },
        other => match offset_width(other) {
            Some(width) if other.is_nested() || is_huge(&array.buffers[1]) => {
                // SAFETY: passed on to the caller.
                let (offsets, items) = unsafe { items(decoder, array, Some(indices), width)? };
                (Some(offsets), items)
            }
            _ => return gather(decoder, array, indices),
        },
    };
    let mut taken = DeviceArray { data_type, ..take_nulls(decoder, array, indices)? };
    taken.buffers = offsets.into_iter().collect();
    if !taken.data_type.is_nested() {
        taken.buffers.extend(items.buffers);
        return Ok(taken);
    }
    for (field, child) in children(array.data_type()).iter().zip(&array.children) {
        let child = match array.data_type() {
            DataType::Struct(_) => child.slice(array.offset, array.len),
            _ => child.clone(),
        };
        // SAFETY: a valid array's rows have their items in its children.
        taken.children.push(as_field(unsafe { take(decoder, &child, &items)? }, field));
    }
    Ok(taken)
}

/// A field that is not nullable has nulls only under those of a parent, which hide them anyway.
pub(crate) fn as_field(array: DeviceArray, field: &FieldRef) -> DeviceArray {
    match field.is_nullable() {
        true => array,
        false => DeviceArray { validity: None, null_count: Some(0), ..array },
    }
}

/// Some array with the taken rows' nulls, and no offset.
fn take_nulls(
    decoder: &mut Decoder,
    array: &DeviceArray,
    indices: &DeviceArray,
) -> Result<DeviceArray> {
    if array.validity.is_none() && indices.validity.is_none() {
        return Ok(DeviceArray::of_buffers(DataType::Null, indices.len, Vec::new()));
    }
    let bits = match &array.validity {
        Some(bits) => bits.clone(),
        None => {
            decoder.require_gpu()?.allocate_filled((array.offset + array.len).div_ceil(8), 0)?
        }
    };
    let (buffers, children) = (vec![bits], Vec::new());
    let booleans = DeviceArray { data_type: DataType::Boolean, buffers, children, ..array.clone() };
    gather(decoder, &booleans, indices)
}

/// New offsets for rows of lists or byte arrays, with the numbers of their items or with their bytes.
///
/// # Safety
///
/// As for [`take`].
unsafe fn items(
    decoder: &mut Decoder,
    array: &DeviceArray,
    indices: Option<&DeviceArray>,
    offset_width: usize,
) -> Result<(DeviceBuffer, DeviceArray)> {
    let rows = indices.unwrap_or(array).len;
    let offsets = decoder.require_gpu()?.allocate_result((rows + 1) * offset_width)?;
    // SAFETY: passed on to the caller. The output has room for the items that were counted.
    let items = decoder.run_with(|decoder, queue| unsafe {
        let mut take = Take::new(queue, array, indices)?;
        let count = take.measure(queue)?;
        if offset_width == size_of::<i32>() && i32::try_from(count).is_err() {
            return Err(decoder.place().unsupported(OFFSET_OVERFLOW));
        }
        (take.offsets, take.offset_width) = (offsets.address(), offset_width as u64);
        let item_type = array.children.first().map_or(DataType::UInt8, |all| index_type(all.len));
        let items = take.allocate(decoder, item_type)?;
        queue.borrow(&items.buffers[0]);
        queue.after_allocations()?;
        queue.launch_warps(&OFFSETS, strips(rows).max(1), take)?;
        queue.launch_warps(&ITEMS, strips(count), take)?;
        Ok(items)
    })?;
    Ok((offsets, items))
}

/// The numbers of `size` items for each row of a list, null where its index is.
///
/// # Safety
///
/// As for [`take`], and the rows that are not null have that size.
unsafe fn fixed_items(
    decoder: &mut Decoder,
    lists: &DeviceArray,
    indices: Option<&DeviceArray>,
    size: usize,
) -> Result<DeviceArray> {
    let count = indices.unwrap_or(lists).len.saturating_mul(size);
    let validity = decoder.require_gpu()?.allocate_result(count.div_ceil(8))?;
    // SAFETY: passed on to the caller. Both outputs have room for all items.
    decoder.run_with(|decoder, queue| unsafe {
        let mut take = Take::new(queue, lists, indices)?;
        (take.items, take.list_size, take.validity) =
            (count as u64, size as u64, validity.address());
        let mut items = take.allocate(decoder, index_type(lists.children[0].len))?;
        queue.borrow(&items.buffers[0]);
        queue.after_allocations()?;
        queue.launch_warps(&FIXED_ITEMS, strips(count), take)?;
        if take.index_validity != 0 {
            (items.validity, items.null_count) = (Some(validity.clone()), None);
        }
        Ok(items)
    })
}

/// The items of large lists on the GPU as those of fixed-size lists, where null rows have items too.
pub(crate) fn as_fixed_size(
    decoder: &mut Decoder,
    lists: &DeviceArray,
    size: usize,
) -> Result<DeviceArray> {
    // SAFETY: the kernel only reads the lists' offsets and validity.
    let tally = decoder.run_tallied(|queue, tally| unsafe {
        let take = Take { list_size: size as u64, tally, ..Take::new(queue, lists, None)? };
        queue.launch_warps(&CHECK_SIZES, strips(lists.len), take)
    })?;
    if tally.fault != 0 {
        return Err(Fault::error(tally.fault, decoder.place()));
    }
    if lists.validity.is_none() {
        return Ok(lists.children[0].clone());
    }
    // SAFETY: the sizes were checked above, so all items exist.
    unsafe {
        let items = fixed_items(decoder, lists, None, size)?;
        take(decoder, &lists.children[0], &items)
    }
}

/// The array with the fields of `data_type`, and with list views where that has them. Only an array on
/// the GPU may have lists there.
pub(crate) fn with_list_views(
    decoder: &mut Decoder,
    array: &DeviceArray,
    data_type: &DataType,
) -> Result<DeviceArray> {
    let mut changed = DeviceArray { data_type: data_type.clone(), ..array.clone() };
    if array.data_type() == data_type {
        return Ok(changed);
    }
    for (child, field) in changed.children.iter_mut().zip(children(data_type)) {
        *child = with_list_views(decoder, child, field.data_type())?;
    }
    if let DataType::ListView(_) | DataType::LargeListView(_) = data_type
        && let Some(width) = offset_width(array.data_type())
    {
        let whole = DeviceArray { offset: 0, len: array.offset + array.len, ..array.clone() };

        let sizes = decoder.require_gpu()?.allocate_result(whole.len * width)?;
        // SAFETY: the output has a size for each of the lists' offsets but the last.
        decoder.run(|queue| unsafe {
            let (output, output_width) = (sizes.address(), width as u64);
            let take = Take { output, output_width, ..Take::new(queue, &whole, None)? };
            queue.launch_warps(&SIZES, strips(whole.len), take)
        })?;
        changed.buffers.push(sizes);
    }
    Ok(changed)
}

/// Views on the GPU, without nulls, as byte arrays of a type with offsets.
pub(crate) fn with_offsets(
    decoder: &mut Decoder,
    views: &DeviceArray,
    data_type: &DataType,
) -> Result<DeviceArray> {
    let width = offset_width(data_type).expect("the type has offsets");
    // SAFETY: there are no indices.
    let (offsets, bytes) = unsafe { items(decoder, views, None, width)? };
    let buffers = [offsets].into_iter().chain(bytes.buffers).collect_vec();
    Ok(DeviceArray::of_buffers(data_type.clone(), views.len, buffers))
}
