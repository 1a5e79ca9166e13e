//! Keeps the decoded rows that meet a read's condition and lie within its offset and limit.

use arrow_array::BooleanArray;
use arrow_buffer::BooleanBuffer;
use itertools::Itertools;

use super::Read;
use crate::compute::matching;
use crate::compute::take::{indices_of, take};
use crate::predicate::Condition;
use crate::{DeviceArray, DeviceBatch, Report, Result};

/// Takes a batch of all the read's columns, of which the CPU's are still on the host. Each is filtered
/// where it is.
pub(super) fn filter(
    read: &Read,
    condition: &Condition,
    batch: &DeviceBatch,
    report: &mut Report,
) -> Result<Option<DeviceBatch>> {
    let (context, rows, all) = (&read.context, batch.num_rows(), batch.columns());
    let (columns, fields) = (&all[..read.schema.fields().len()], read.schema.fields());
    let on_host = |column: usize| all[column].is_on_host();

    let (mut host_mask, mut indices) = (None, None);
    if condition.columns().into_iter().all(on_host) {
        host_mask = Some(condition.on_host(&|column| all[column].to_host(), rows)?);
    }
    if !(0..all.len()).all(on_host) {
        let (found, launches) = context.on_gpu("", |decoder| -> Result<_> {
            let mask = match &host_mask {
                Some(mask) => context.gpu().upload_result(mask.sliced())?,
                None => matching::mask(decoder, condition, all, rows)?,
            };
            if host_mask.is_none() && (0..columns.len()).any(on_host) {
                host_mask = Some(BooleanBuffer::new(mask.to_host()?, 0, rows));
            }
            indices_of(decoder, &mask, rows)
        });
        (indices, report.kernel_launches) = (Some(found?), report.kernel_launches + launches);
    }
    let count = indices.as_ref().map(DeviceArray::len);
    let count =
        count.or_else(|| Some(host_mask.as_ref()?.count_set_bits())).expect("there is a mask");
    let kept = read.window.lock().advance(count);
    if kept.is_empty() {
        return Ok(None);
    }

    let host_mask = host_mask.map(BooleanArray::from);
    let taken = context.map(columns.iter().zip(fields).collect(), true, |(column, field)| {
        if let Some(mask) = host_mask.as_ref().filter(|_| column.is_on_host()) {
            let passed = arrow_select::filter::filter(&column.to_host()?, mask)
                .map_err(|error| context.source.place().in_column(field.name()).arrow(error))?;
            let array = DeviceArray::from(passed.slice(kept.start, kept.len()).as_ref());
            return Ok((array.placed(context.result_gpu(field))?, 0));
        }
        if kept.len() == rows {
            return Ok((column.clone(), 0));
        }
        let indices =
            indices.as_ref().expect("a column is on the GPU").slice(kept.start, kept.len());
        // SAFETY: the mask had a bit per row of the batch.
        let (array, launches) =
            context.on_gpu(field.name(), |decoder| unsafe { take(decoder, column, &indices) });
        Ok((array?, launches))
    })?;
    report.kernel_launches += taken.iter().map(|(_, launches)| launches).sum::<usize>();
    let columns = taken.into_iter().map(|(array, _)| array).collect_vec();
    Ok(Some(DeviceBatch::new(read.schema.clone(), columns, kept.len())))
}
