//! Splits a column whose 32-bit offsets have overflowed. Their differences are still the lengths.

use std::ops::Range;
use std::sync::Arc;

use arrow_buffer::Buffer;
use arrow_schema::DataType;
use itertools::Itertools;

use crate::batch::bits;
use crate::describe::types::offset_width;
use crate::device::Gpu;
use crate::error::OFFSET_OVERFLOW;
use crate::{DeviceArray, Place, Result};

/// The bytes or items that an array's offsets point into.
fn contents(array: &DeviceArray) -> usize {
    array.children.first().map_or_else(|| array.buffers[1].len(), DeviceArray::len)
}

fn is_narrow(array: &DeviceArray) -> bool {
    offset_width(array.data_type()) == Some(size_of::<i32>())
}

/// Whether some offsets in an array, which uses all its children's rows, have overflowed.
pub(crate) fn overflows(array: &DeviceArray) -> bool {
    (is_narrow(array) && i32::try_from(contents(array)).is_err())
        || array.children.iter().any(overflows)
}

/// The array's rows in as few valid arrays as possible.
pub(crate) fn split(
    gpu: &Arc<Gpu>,
    array: DeviceArray,
    place: impl Fn() -> Place,
) -> Result<Vec<DeviceArray>> {
    if !overflows(&array) {
        return Ok(vec![array]);
    }
    let whole = Unwrapped::new(&array, &place)?;
    let (mut parts, mut start) = (Vec::new(), 0);
    while start < array.len {
        let (mut end, mut too_far) = (start, array.len + 1);
        while too_far - end > 1 {
            let middle = end.midpoint(too_far);
            *(if whole.fits(start..middle) { &mut end } else { &mut too_far }) = middle;
        }
        if end == start {
            return Err(place().unsupported(OFFSET_OVERFLOW));
        }
        parts.push(whole.part(gpu, start..end)?);
        start = end;
    }
    Ok(parts)
}

/// An array with its true offsets, if it has any and something in it has overflowed.
struct Unwrapped<'a> {
    array: &'a DeviceArray,
    overflows: bool,
    offsets: Vec<usize>,
    children: Vec<Self>,
}

impl<'a> Unwrapped<'a> {
    fn new(array: &'a DeviceArray, place: &impl Fn() -> Place) -> Result<Self> {
        let mut unwrapped =
            Self { array, overflows: overflows(array), offsets: Vec::new(), children: Vec::new() };
        if !unwrapped.overflows {
            return Ok(unwrapped);
        }
        if let Some(width) = offset_width(array.data_type()) {
            let (stored, mut end) = (array.buffers[0].to_host()?, 0);
            let low_words = stored.typed_data::<u32>().iter().step_by(width / size_of::<u32>());
            let offsets = low_words.take(array.len + 1).map(|low| {
                end += low.wrapping_sub(end as u32) as usize;
                end
            });
            unwrapped.offsets = offsets.collect();
            // One row has gone all the way round.
            if end != contents(array) {
                return Err(place().unsupported(OFFSET_OVERFLOW));
            }
        }
        unwrapped.children =
            array.children.iter().map(|child| Self::new(child, place)).try_collect()?;
        Ok(unwrapped)
    }

    /// The bytes, or the children's rows, of these rows.
    fn inner(&self, rows: Range<usize>) -> Range<usize> {
        match *self.array.data_type() {
            DataType::Struct(_) => rows,
            DataType::FixedSizeList(_, size) => {
                rows.start * size as usize..rows.end * size as usize
            }
            _ => self.offsets[rows.start]..self.offsets[rows.end],
        }
    }

    fn fits(&self, rows: Range<usize>) -> bool {
        if !self.overflows {
            return true;
        }
        let inner = self.inner(rows);
        (!is_narrow(self.array) || i32::try_from(inner.len()).is_ok())
            && self.children.iter().all(|child| child.fits(inner.clone()))
    }

    fn part(&self, gpu: &Arc<Gpu>, rows: Range<usize>) -> Result<DeviceArray> {
        if !self.overflows {
            return Ok(self.array.slice(rows.start, rows.len()));
        }
        let inner = self.inner(rows.clone());
        let mut part =
            DeviceArray::of_buffers(self.array.data_type.clone(), rows.len(), Vec::new());
        if let Some(validity) = &self.array.validity {
            let validity = bits(validity, rows.clone())?;
            part.null_count = Some(rows.len() - validity.count_set_bits());
            part.validity = Some(gpu.upload_result(validity.sliced())?);
        }
        if let Some(offsets) = self.offsets.get(rows.start..=rows.end) {
            let offsets = offsets.iter().map(|offset| offset - inner.start);
            part.buffers.push(gpu.upload_result(match is_narrow(self.array) {
                true => offsets.map(|offset| offset as i32).collect::<Buffer>(),
                false => offsets.map(|offset| offset as i64).collect(),
            })?);
            let data = self.array.buffers.get(1);
            part.buffers.extend(data.map(|data| data.slice(inner.start, inner.len())));
        }
        part.children =
            self.children.iter().map(|child| child.part(gpu, inner.clone())).try_collect()?;
        Ok(part)
    }
}
