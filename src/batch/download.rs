//! Copies to the host only the parts of an array's buffers that its rows use.

use std::ops::Range;

use arrow_array::OffsetSizeTrait;
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow_data::{ArrayData, BufferSpec, ByteView, MAX_INLINE_VIEW_LEN};
use arrow_schema::{DataType, UnionMode};
use itertools::Itertools;

use super::DeviceArray;
use crate::Result;
use crate::device::DeviceBuffer;

pub(super) fn download(array: &DeviceArray) -> Result<ArrayData> {
    // Views would be searched one by one, to save a copy that the host does not need.
    let has_views = matches!(array.data_type, DataType::Utf8View | DataType::BinaryView);
    let is_ready = has_views && array.offset == 0 && array.is_on_host();
    let array = if is_ready { array.clone() } else { trimmed(array)? };
    let nulls = array.validity.as_ref().map(|validity| bits(validity, 0..array.len)).transpose()?;
    let builder = ArrayData::builder(array.data_type)
        .len(array.len)
        .offset(array.offset)
        .nulls(nulls.map(NullBuffer::new))
        .buffers(array.buffers.iter().map(DeviceBuffer::to_host).try_collect()?)
        .child_data(array.children.iter().map(download).try_collect()?);
    // SAFETY: a device array comes from a valid host array, or from kernels that validate it.
    Ok(unsafe { builder.build_unchecked() })
}

/// The array with its own buffers on the host and its children where they were, all cut to what its
/// rows use. Only a run-end array keeps an offset.
pub(crate) fn trimmed(array: &DeviceArray) -> Result<DeviceArray> {
    use DataType::*;
    let rows = array.offset..array.offset + array.len;
    let children = |rows: Range<usize>| {
        array.children.iter().map(|child| child.slice(rows.start, rows.len())).collect_vec()
    };
    let with_offsets = |(offsets, used): (Buffer, Range<usize>)| -> Result<_> {
        let data = array.buffers[1..].iter().map(|data| part(data, used.clone(), 1));
        Ok(([Ok(offsets)].into_iter().chain(data).try_collect()?, children(used)))
    };
    let fixed_width = || {
        let buffers = array.buffers.iter().zip(arrow_data::layout(&array.data_type).buffers);
        buffers
            .map(|(buffer, spec)| match spec {
                BufferSpec::FixedWidth { byte_width, .. } => part(buffer, rows.clone(), byte_width),
                _ => buffer.to_host(),
            })
            .collect::<Result<Vec<_>>>()
    };
    let (buffers, children): (Vec<Buffer>, _) = match &array.data_type {
        RunEndEncoded(..) => return Ok(array.clone()),
        Boolean => (vec![bits(&array.buffers[0], rows.clone())?.sliced()], Vec::new()),
        Utf8 | Binary | List(_) | Map(..) => {
            with_offsets(offsets::<i32>(&array.buffers[0], rows.clone())?)?
        }
        LargeUtf8 | LargeBinary | LargeList(_) => {
            with_offsets(offsets::<i64>(&array.buffers[0], rows.clone())?)?
        }
        Utf8View | BinaryView => (views(&array.buffers, rows.clone())?, Vec::new()),
        Struct(_) | Union(_, UnionMode::Sparse) => (fixed_width()?, children(rows.clone())),
        FixedSizeList(_, size) => {
            (Vec::new(), children(rows.start * *size as usize..rows.end * *size as usize))
        }
        _ => (fixed_width()?, array.children.clone()),
    };
    let validity = array.validity.as_ref().map(|validity| bits(validity, rows)).transpose()?;
    Ok(DeviceArray {
        data_type: array.data_type.clone(),
        len: array.len,
        offset: 0,
        null_count: Some(validity.as_ref().map_or(0, |bits| bits.len() - bits.count_set_bits())),
        validity: validity.map(|bits| bits.sliced().into()),
        buffers: buffers.into_iter().map(Into::into).collect(),
        children,
    })
}

fn part(buffer: &DeviceBuffer, items: Range<usize>, width: usize) -> Result<Buffer> {
    buffer.slice(items.start * width, items.len() * width).to_host()
}

pub(crate) fn bits(buffer: &DeviceBuffer, rows: Range<usize>) -> Result<BooleanBuffer> {
    let bytes = part(buffer, rows.start / 8..rows.end.div_ceil(8), 1)?;
    Ok(BooleanBuffer::new(bytes, rows.start % 8, rows.len()))
}

/// The rows' offsets, counted from their first, and the range that they covered.
fn offsets<O: OffsetSizeTrait>(
    buffer: &DeviceBuffer,
    rows: Range<usize>,
) -> Result<(Buffer, Range<usize>)> {
    // An empty array need not have even one offset.
    if rows.is_empty() {
        return Ok((Buffer::from_vec(vec![O::zero()]), 0..0));
    }
    let stored = part(buffer, rows.start..rows.end + 1, size_of::<O>())?;
    let offsets: &[O] = stored.typed_data();
    let used = offsets[0].as_usize()..offsets[rows.len()].as_usize();
    if used.start == 0 {
        return Ok((stored, used));
    }
    Ok((offsets.iter().map(|&offset| offset - offsets[0]).collect(), used))
}

/// The rows' views, then of each data buffer the range that they point into.
fn views(buffers: &[DeviceBuffer], rows: Range<usize>) -> Result<Vec<Buffer>> {
    let stored = part(&buffers[0], rows, size_of::<u128>())?;
    let outside =
        |view: u128| Some(ByteView::from(view)).filter(|view| view.length > MAX_INLINE_VIEW_LEN);
    let mut used: Vec<Option<Range<usize>>> = vec![None; buffers.len() - 1];
    for view in stored.typed_data().iter().copied().filter_map(outside) {
        let (start, end) = (view.offset as usize, view.offset as usize + view.length as usize);
        let range = used[view.buffer_index as usize].get_or_insert(start..end);
        *range = range.start.min(start)..range.end.max(end);
    }
    let used = used.into_iter().map(Option::unwrap_or_default).collect_vec();
    let rebase = |&view: &u128| match outside(view) {
        Some(view) => {
            view.with_offset(view.offset - used[view.buffer_index as usize].start as u32).as_u128()
        }
        None => view,
    };
    let views = match used.iter().all(|range| range.start == 0) {
        true => stored.clone(),
        false => stored.typed_data().iter().map(rebase).collect(),
    };
    let data = buffers[1..].iter().zip(&used).map(|(buffer, range)| part(buffer, range.clone(), 1));
    [Ok(views)].into_iter().chain(data).collect()
}
