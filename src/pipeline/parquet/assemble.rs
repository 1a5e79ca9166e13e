//! Builds a column from what kernels wrote for its leaves, and takes the wanted rows from it.

use std::iter::Peekable;

use arrow_schema::DataType;

use super::Read;
use super::output::Output;
use super::plan::Column;
use super::rows::Rows;
use crate::compute::Unfinished;
use crate::compute::split::{overflows, split};
use crate::compute::take::{as_field, as_fixed_size, indices_of, take, with_list_views};
use crate::describe::types::children;
use crate::{Decoder, DeviceArray, DeviceBatch, Reason, Result};

/// One array, unless 32-bit offsets force a split. All waves must have finished.
pub(super) fn column(
    read: &Read,
    decoder: &mut Decoder,
    column: &Column,
    outputs: Vec<Output>,
    wanted: &Rows,
) -> Result<Vec<DeviceArray>, Unfinished> {
    let leaves = outputs.into_iter().zip(&read.leaves[column.leaves.clone()]);
    let paths = leaves.map(|(output, leaf)| output.finish(read, decoder, leaf));
    let paths = paths.collect::<Result<Vec<_>, _>>()?;
    let whole = nest(decoder, &mut paths.into_iter().peekable(), 0)?;

    let (mut arrays, mut first_row) = (Vec::new(), 0);
    for array in split(read.context.gpu(), whole, || read.column_place(column))? {
        let rows = wanted.within(first_row..first_row + array.len);
        first_row += array.len;
        match rows.ranges() {
            [] => {}
            // A slice keeps all the memory, but a condition is going to copy its rows anyway.
            [only] if 2 * only.len() >= array.len || read.condition.is_some() => {
                arrays.push(array.slice(only.start, only.len()));
            }
            _ => {
                let mask =
                    read.context.gpu().upload_result(rows.to_mask(array.len).into_inner())?;
                let indices = indices_of(decoder, &mask, array.len)?;
                // SAFETY: the mask had a bit per row of the array.
                arrays.push(unsafe { take(decoder, &array, &indices)? });
            }
        }
    }
    Ok(arrays)
}

/// The last step for a batch, since all others take list views for lists.
pub(super) fn retype(read: &Read, batch: DeviceBatch) -> Result<DeviceBatch> {
    let (rows, mut columns) = (batch.num_rows(), batch.into_columns());
    for (column, field) in columns.iter_mut().zip(read.schema.fields()) {
        if column.data_type() != field.data_type() {
            *column = read.context.on_gpu(field.name(), |decoder| {
                with_list_views(decoder, column, field.data_type())
            })?;
        }
    }
    Ok(DeviceBatch::new(read.schema.clone(), columns, rows))
}

/// Each path has an array without children for each node from the column down to a leaf. The first
/// leaf under a node has its buffers.
fn nest(
    decoder: &mut Decoder,
    paths: &mut Peekable<impl Iterator<Item = Vec<DeviceArray>>>,
    level: usize,
) -> Result<DeviceArray, Unfinished> {
    let mut array = paths.peek().expect("each node has a leaf")[level].clone();
    let fields = children(array.data_type());
    if fields.is_empty() {
        paths.next();
    }
    for field in &fields {
        let child = nest(decoder, paths, level + 1)?;
        if matches!(array.data_type, DataType::Struct(_)) && child.len != array.len {
            return Err(decoder.place().corrupt("the fields of a struct differ in length").into());
        }
        array.children.push(as_field(child, field));
    }
    if let DataType::FixedSizeList(field, size) = &array.data_type {
        if array.validity.is_some() && overflows(&array) {
            return Err(Unfinished::Unserved(Reason::ValuesTooLarge));
        }
        let lists = DeviceArray { data_type: DataType::LargeList(field.clone()), ..array.clone() };
        array.children = vec![as_field(as_fixed_size(decoder, &lists, *size as usize)?, field)];
        array.buffers.clear();
    }
    Ok(array)
}
