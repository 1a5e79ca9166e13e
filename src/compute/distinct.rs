//! Gives a column one dictionary without duplicates. Mirrors kernels/distinct.cu.

use std::hash::{BuildHasher, RandomState};

use arrow_schema::DataType;
use bytemuck::{Pod, Zeroable};

use super::extents::Extents;
use super::take::{indices_of, with_offsets};
use super::{Unfinished, strips};
use crate::describe::types::offset_width;
use crate::device::{DeviceBuffer, DevicePtr, kernels};
use crate::encodings::arrays::code_limit;
use crate::registry::TASK_THREADS;
use crate::{Decoder, DeviceArray, Error, Reason};

kernels!("distinct";
    INSERT = distinct_insert(TASK_THREADS),
    MARK = distinct_mark(TASK_THREADS),
    COLLECT = distinct_collect(TASK_THREADS),
    KEYS = distinct_keys(TASK_THREADS),
);

/// Each byte of the code of a row that has its own value.
pub(crate) const NO_CODE: u8 = 0xff;

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Distinct {
    entries: Extents,
    rows: Extents,
    codes: DevicePtr,
    entry_count: u64,
    candidates: u64,
    row_count: u64,
    table: DevicePtr,
    table_mask: u64,
    seed: u64,
    slots: DevicePtr,
    is_first: DevicePtr,
    firsts: DevicePtr,
    distinct: u64,
    values: DevicePtr,
    keys: DevicePtr,
    key_width: u64,
}

/// A column on the GPU whose pages had several dictionaries, or none.
pub(crate) struct Coded {
    /// Of all dictionaries: views, or values of `width` bytes.
    pub entries: DeviceArray,
    pub width: usize,
    /// Per row, 32 bits that name an entry.
    pub codes: DeviceBuffer,
    /// The column's nulls, and the values of the rows without a code, with the entries' data.
    pub rows: DeviceArray,
    /// At most this many rows have no code.
    pub uncoded: usize,
}

/// A dictionary array of this type. A null row's key is zero, and names an entry if `needs_entry`.
///
/// # Safety
///
/// Each row that is not null has a code that is in range, or else a valid value of its own.
pub(crate) unsafe fn unify(
    decoder: &mut Decoder,
    column: Coded,
    data_type: &DataType,
    needs_entry: bool,
) -> Result<DeviceArray, Unfinished> {
    let DataType::Dictionary(key_type, value_type) = data_type else {
        unreachable!("only dictionaries have codes")
    };
    let Coded { entries, width, codes, rows, uncoded } = column;
    let gpu = decoder.require_gpu()?;
    let candidates = entries.len + if uncoded > 0 { rows.len } else { 0 };
    if i32::try_from(candidates).is_err() {
        return Err(Unfinished::Unserved(Reason::ValuesTooLarge));
    }
    let table_slots = (2 * (entries.len + uncoded.min(rows.len))).next_power_of_two();
    let table = gpu.allocate_filled(table_slots * size_of::<u32>(), NO_CODE)?;
    let slots = gpu.allocate_result(candidates * size_of::<u32>())?;
    let is_first = gpu.allocate_result(candidates.div_ceil(8))?;
    let mut args = Distinct {
        codes: codes.address(),
        entry_count: entries.len as u64,
        candidates: candidates as u64,
        row_count: rows.len as u64,
        table: table.address(),
        table_mask: table_slots as u64 - 1,
        seed: RandomState::new().hash_one(()),
        slots: slots.address(),
        is_first: is_first.address(),
        ..Distinct::default()
    };
    // SAFETY: the table is at most half full. The rest is passed on to the caller.
    decoder.run(|queue| unsafe {
        (args.entries, args.rows) = (Extents::of(queue, &entries)?, Extents::of(queue, &rows)?);
        queue.launch_warps(&INSERT, strips(candidates), args)?;
        queue.launch_warps(&MARK, strips(candidates), args)
    })?;

    let firsts = indices_of(decoder, &is_first, candidates)?;
    if firsts.len as u64 > code_limit(key_type) {
        return Err(Unfinished::Unserved(Reason::NarrowKeys));
    }
    let key_width = key_type.primitive_width().expect("keys are integers");
    let keys = gpu.allocate_result(rows.len * key_width)?;
    let mut values = DeviceArray { len: firsts.len.max(needs_entry.into()), ..entries.clone() };
    values.buffers[0] = gpu.allocate_filled(values.len * width, 0)?;
    (args.firsts, args.distinct) = (firsts.buffers[0].address(), firsts.len as u64);
    (args.values, args.keys) = (values.buffers[0].address(), keys.address());
    args.key_width = key_width as u64;
    // SAFETY: as above, and the outputs have room for the distinct values and for all rows.
    decoder.run(|queue| unsafe {
        (args.entries, args.rows) = (Extents::of(queue, &entries)?, Extents::of(queue, &rows)?);
        queue.launch_warps(&COLLECT, strips(firsts.len), args)?;
        queue.launch_warps(&KEYS, strips(rows.len), args)
    })?;

    if offset_width(value_type).is_some() {
        values = with_offsets(decoder, &values, value_type).map_err(|error| match error {
            Error::Unsupported { .. } => Unfinished::Unserved(Reason::ValuesTooLarge),
            other => other.into(),
        })?;
    }
    let children = vec![DeviceArray { data_type: value_type.as_ref().clone(), ..values }];
    Ok(DeviceArray { data_type: data_type.clone(), buffers: vec![keys], children, ..rows })
}
