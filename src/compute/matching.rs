//! Finds the rows that meet a condition, on the GPU. Mirrors kernels/matching.cu.

use arrow_schema::DataType;
use bytemuck::{Pod, Zeroable};

use super::extents::{Extents, validity_address};
use super::strips;
use crate::device::{DeviceBuffer, DevicePtr, Queue, kernels};
use crate::predicate::{Condition, Order, Test};
use crate::registry::TASK_THREADS;
use crate::{Decoder, DeviceArray, Result};

kernels!("matching";
    TEST = matching_test(TASK_THREADS),
    JOIN = matching_join(TASK_THREADS),
);

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Matching {
    values: Extents,
    cuts: Extents,
    keys: DevicePtr,
    key_width: u64,
    key_validity: u64,
    rows: u64,
    cut_count: u64,
    mask: DevicePtr,
    order: u32,
    passes_below: u32,
    passes_null: u32,
    unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Joining {
    mask: DevicePtr,
    other: DevicePtr,
    words: u64,
    needs_both: u64,
}

/// A bit per row, on the GPU. The columns are those that the condition was made for.
pub(crate) fn mask(
    decoder: &mut Decoder,
    condition: &Condition,
    columns: &[DeviceArray],
    rows: usize,
) -> Result<DeviceBuffer> {
    let gpu = decoder.require_gpu()?;
    let mut columns = columns.to_vec();
    for column in condition.columns() {
        columns[column] = columns[column].placed(Some(gpu))?;
    }
    let mask = gpu.allocate_result(rows.div_ceil(8))?;
    // SAFETY: the columns are valid arrays on the GPU, and results are padded to whole words.
    decoder.run(|queue| unsafe { evaluate(queue, condition, &columns, rows, mask.address()) })?;
    Ok(mask)
}

/// # Safety
///
/// The tested columns are on the GPU. They and the mask have these rows, and outlive the queue's work.
unsafe fn evaluate(
    queue: &mut Queue,
    condition: &Condition,
    columns: &[DeviceArray],
    rows: usize,
    mask: DevicePtr,
) -> Result<()> {
    let (parts, needs_both) = match condition {
        Condition::Test(test) => {
            let args = Matching { mask, ..describe(queue, test, &columns[test.column])? };
            // SAFETY: passed on to the caller.
            return unsafe { queue.launch_warps(&TEST, strips(rows), args) };
        }
        Condition::Joined { parts, needs_all } => (parts, *needs_all),
    };
    let words = rows.div_ceil(32);
    let other = queue.scratch(words * size_of::<u32>())?;
    let Some((first, rest)) = parts.split_first() else {
        // Without cuts or nulls, nothing is read.
        let args = Matching { mask, rows: rows as u64, ..Matching::default() };
        let args = Matching { passes_below: needs_both.into(), ..args };
        // SAFETY: passed on to the caller.
        return unsafe { queue.launch_warps(&TEST, strips(rows), args) };
    };
    let joining = Joining { mask, other, words: words as u64, needs_both: needs_both.into() };
    // SAFETY: the other mask has the same rows. The rest is passed on to the caller.
    unsafe {
        evaluate(queue, first, columns, rows, mask)?;
        rest.iter().try_for_each(|part| {
            evaluate(queue, part, columns, rows, other)?;
            queue.launch_warps(&JOIN, strips(words), joining)
        })
    }
}

fn describe(queue: &mut Queue, test: &Test, column: &DeviceArray) -> Result<Matching> {
    let mut args = Matching {
        rows: column.len as u64,
        cut_count: test.cuts.len() as u64,
        order: test.order as u32,
        passes_below: test.passes_below.into(),
        passes_null: test.passes_null.into(),
        ..Matching::default()
    };
    args.values = match column.data_type() {
        DataType::Null => return Ok(Matching { passes_below: args.passes_null, ..args }),
        DataType::Dictionary(..) => {
            let keys = Extents::of(queue, &column.keys())?;
            (args.keys, args.key_width) = (DevicePtr(keys.origin), keys.width);
            args.key_validity = keys.validity;
            Extents::of(queue, &column.children[0])?
        }
        _ if test.order == Order::Unordered => {
            Extents { validity: validity_address(column), ..Extents::default() }
        }
        _ => Extents::of(queue, column)?,
    };
    let (mut bytes, mut ends) = (Vec::new(), vec![0u64]);
    for cut in &test.cuts {
        cut.append_to(&mut bytes);
        ends.push(bytes.len() as u64);
    }
    args.cuts = Extents {
        origin: queue.table(&bytes)?.0,
        offsets: queue.table(&ends)?,
        width: size_of::<u64>() as u64,
        ..Extents::default()
    };
    Ok(args)
}
