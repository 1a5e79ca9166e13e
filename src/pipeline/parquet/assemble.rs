//! Builds a column from what kernels wrote for its leaves, and takes the wanted rows from it.

use arrow_schema::DataType;

use super::Read;
use super::output::{Nodes, Output};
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
    outputs: &mut [Option<Box<Output>>],
    wanted: &Rows,
) -> Result<Vec<DeviceArray>, Unfinished> {
    let mut nodes = Nodes::new();
    for (output, leaf) in outputs.iter_mut().zip(&read.leaves[column.leaves.clone()]) {
        let output =
            output.take().ok_or_else(|| read.column_place(column).corrupt(super::TOO_FEW_ROWS))?;
        output.finish(read, decoder, leaf, &mut nodes)?;
    }
    let whole = nest(decoder, &mut nodes.into_iter())?;
    if wanted.count() == whole.len {
        return Ok(split(read.context.gpu(), whole, || read.column_place(column))?);
    }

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

/// Takes a node's array, and then those of its children.
fn nest(
    decoder: &mut Decoder,
    nodes: &mut impl Iterator<Item = DeviceArray>,
) -> Result<DeviceArray, Unfinished> {
    let mut array = nodes.next().expect("each node has a leaf");
    for field in &children(array.data_type()) {
        let child = nest(decoder, nodes)?;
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
