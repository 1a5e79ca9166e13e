//! Builds a column from what kernels wrote for its leaves, and takes the wanted rows from it.

use std::sync::Arc;

use arrow_schema::{DataType, Schema};
use itertools::izip;

use super::Read;
use super::coverage::Covered;
use super::leaf::Leaf;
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
    covered: &[Covered],
) -> Result<Vec<DeviceArray>, Unfinished> {
    wanted_of(read, decoder, &read.leaves[column.leaves.clone()], outputs, &covered[0].wanted)
}

/// The same if the leaves' pages hold different rows, so that each was decoded as a column of its own.
pub(super) fn staggered_column(
    read: &Read,
    decoder: &mut Decoder,
    column: &Column,
    outputs: &mut [Option<Box<Output>>],
    covered: &[Covered],
) -> Result<Vec<DeviceArray>, Unfinished> {
    let leaves = &read.leaves[column.leaves.clone()];
    let (mut fields, mut arrays) = (Vec::new(), Vec::new());
    for (leaf, output, covered) in izip!(leaves, outputs.chunks_mut(1), covered) {
        let alone = [leaf.alone()];
        arrays.push(wanted_of(read, decoder, &alone, output, &covered.wanted)?);
        fields.push(alone[0].nesting.0[0].field.clone());
    }
    let (schema, rows) = (Arc::new(Schema::new(fields)), covered[0].wanted.count());
    let batches = DeviceBatch::from_chunked(&schema, rows, &arrays).into_iter().map(|batch| {
        let (rows, mut nodes) = (batch.num_rows(), Vec::new());
        let all = indices(decoder, &Rows::from_iter(Some(0..rows)), rows)?;
        for (leaf, slice) in leaves.iter().zip(batch.columns()) {
            // SAFETY: the indices are its rows. Once they are copied, all leaves' offsets start at zero.
            let mut next = Some(unsafe { take(decoder, slice, &all)? });
            for node in &leaf.nesting.0 {
                let mut array = next.take().expect("it has an array for each node");
                next = array.children.pop_if(|_| !children(&array.data_type).is_empty());
                let data_type = node.field.data_type().clone();
                nodes.extend(node.is_own.then_some(DeviceArray { data_type, ..array }));
            }
        }
        nest(decoder, &mut nodes.into_iter())
    });
    batches.collect()
}

fn wanted_of(
    read: &Read,
    decoder: &mut Decoder,
    leaves: &[Leaf],
    outputs: &mut [Option<Box<Output>>],
    wanted: &Rows,
) -> Result<Vec<DeviceArray>, Unfinished> {
    let (mut nodes, place) = (Nodes::new(), || read.column_place(&read.columns[leaves[0].column]));
    for (output, leaf) in outputs.iter_mut().zip(leaves) {
        let output = output.take().ok_or_else(|| place().corrupt(super::TOO_FEW_ROWS))?;
        output.finish(read, decoder, leaf, &mut nodes)?;
    }
    let whole = nest(decoder, &mut nodes.into_iter())?;
    if wanted.count() == whole.len {
        return Ok(split(read.context.gpu(), whole, place)?);
    }

    let (mut arrays, mut first_row) = (Vec::new(), 0);
    for array in split(read.context.gpu(), whole, place)? {
        let rows = wanted.within(first_row..first_row + array.len);
        first_row += array.len;
        match rows.ranges() {
            [] => {}
            // A slice keeps all the memory, but a condition is going to copy its rows anyway.
            [only] if 2 * only.len() >= array.len || read.condition.is_some() => {
                arrays.push(array.slice(only.start, only.len()));
            }
            _ => {
                let indices = indices(decoder, &rows, array.len)?;
                // SAFETY: they are rows of the array.
                arrays.push(unsafe { take(decoder, &array, &indices)? });
            }
        }
    }
    Ok(arrays)
}

/// Those of `rows`, which are among the first `len`.
fn indices(decoder: &mut Decoder, rows: &Rows, len: usize) -> Result<DeviceArray> {
    let mask = decoder.require_gpu()?.upload_result(rows.to_mask(len).into_inner())?;
    indices_of(decoder, &mask, len)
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
    // Until its sizes are checked, it has offsets.
    if let DataType::FixedSizeList(field, size) = &array.data_type
        && !array.buffers.is_empty()
    {
        if array.validity.is_some() && overflows(&array) {
            return Err(Unfinished::Unserved(Reason::ValuesTooLarge));
        }
        let lists = DeviceArray { data_type: DataType::LargeList(field.clone()), ..array.clone() };
        array.children = vec![as_field(as_fixed_size(decoder, &lists, *size as usize)?, field)];
        array.buffers.clear();
    }
    Ok(array)
}
