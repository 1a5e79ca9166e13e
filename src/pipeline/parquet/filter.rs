//! Keeps the decoded rows that meet a read's condition and lie within its offset and limit.

use arrow_array::BooleanArray;

use super::Read;
use crate::batch::bits;
use crate::compute::matching;
use crate::compute::take::{as_range, indices_of, take};
use crate::predicate::Condition;
use crate::{DeviceArray, DeviceBatch, Result};

/// Takes a batch of all the read's columns, of which the CPU's are still on the host. Each is filtered
/// where it is.
pub(super) fn filter(
    read: &Read,
    condition: &Condition,
    batch: &DeviceBatch,
) -> Result<Option<DeviceBatch>> {
    let (context, rows, all) = (&read.context, batch.num_rows(), batch.columns());
    let (columns, fields) = (&all[..read.schema.fields().len()], read.schema.fields());
    let mask = match condition.columns().into_iter().all(|column| all[column].is_on_host()) {
        true => condition.on_host(&|column| all[column].to_host(), rows)?.sliced().into(),
        false => context.on_gpu("", |decoder| matching::mask(decoder, condition, all, rows))?,
    };
    let (mut host_mask, mut indices, mut count) = (None, None, 0);
    if columns.is_empty() || columns.iter().any(DeviceArray::is_on_host) {
        count = host_mask.insert(BooleanArray::from(bits(&mask, 0..rows)?)).true_count();
    }
    if !columns.iter().all(DeviceArray::is_on_host) {
        let mask = context.gpu().adopt(&mask)?;
        count = indices.insert(context.on_gpu("", |decoder| indices_of(decoder, &mask, rows))?).len;
    }
    let kept = read.window.lock().advance(count);
    if kept.is_empty() {
        return Ok(None);
    }

    let indices = indices.map(|indices| indices.slice(kept.start, kept.len()));
    // A slice keeps the memory of all rows.
    let range = match &indices {
        Some(_) if kept.len() == rows => Some(0..rows),
        Some(indices) if 2 * kept.len() >= rows => as_range(indices)?,
        _ => None,
    };

    let waits = range.is_none() || host_mask.is_some();
    let taken = context.map(columns.iter().zip(fields).collect(), waits, |(column, field)| {
        if let Some(mask) = host_mask.as_ref().filter(|_| column.is_on_host()) {
            let passed = arrow_select::filter::filter(&column.to_host()?, mask)
                .map_err(|error| context.source.place().in_column(field.name()).arrow(error))?;
            let array = DeviceArray::from(passed.slice(kept.start, kept.len()).as_ref());
            return array.placed(context.result_gpu(field));
        }
        if let Some(range) = &range {
            return Ok(column.slice(range.start, range.len()));
        }
        let indices = indices.as_ref().expect("it is on the GPU");
        // SAFETY: the mask had a bit per row of the batch.
        context.on_gpu(field.name(), |decoder| unsafe { take(decoder, column, indices) })
    })?;
    Ok(Some(DeviceBatch::new(read.schema.clone(), taken, kept.len())))
}
