//! Walking and rewriting nested Arrow types.

use std::sync::Arc;

use arrow_schema::{DataType, FieldRef};

/// The same type with other child fields. A dictionary's values are not a field.
pub(crate) fn map_children(
    data_type: &DataType,
    mut change: impl FnMut(&FieldRef) -> FieldRef,
) -> DataType {
    use DataType::*;
    match data_type {
        List(item) => List(change(item)),
        LargeList(item) => LargeList(change(item)),
        ListView(item) => ListView(change(item)),
        LargeListView(item) => LargeListView(change(item)),
        FixedSizeList(item, size) => FixedSizeList(change(item), *size),
        Map(entries, sorted) => Map(change(entries), *sorted),
        Struct(fields) => Struct(fields.iter().map(change).collect()),
        Union(fields, mode) => {
            Union(fields.iter().map(|(id, field)| (id, change(field))).collect(), *mode)
        }
        RunEndEncoded(ends, values) => RunEndEncoded(change(ends), change(values)),
        other => other.clone(),
    }
}

pub(crate) fn children(data_type: &DataType) -> Vec<FieldRef> {
    let mut children = Vec::new();
    map_children(data_type, |child| children.push_mut(child.clone()).clone());
    children
}

pub(crate) fn retyped(field: &FieldRef, data_type: DataType) -> FieldRef {
    if *field.data_type() == data_type {
        field.clone()
    } else {
        Arc::new(field.as_ref().clone().with_data_type(data_type))
    }
}

/// The type with its dictionaries and runs expanded, at any depth.
pub(crate) fn plain_type(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Dictionary(_, values) => plain_type(values),
        DataType::RunEndEncoded(_, values) => plain_type(values.data_type()),
        other => map_children(other, |child| retyped(child, plain_type(child.data_type()))),
    }
}

/// A column's field once it is expanded. arrow-rs lets an encoded column that is not nullable have
/// null values, so the result always is.
pub(crate) fn plain_column(field: &FieldRef) -> FieldRef {
    let plain = retyped(field, plain_type(field.data_type()));
    match field.data_type() {
        DataType::Dictionary(..) | DataType::RunEndEncoded(..) => {
            Arc::new(Arc::unwrap_or_clone(plain).with_nullable(true))
        }
        _ => plain,
    }
}

/// The field with each dictionary replaced by its keys, which is how a record batch stores it.
pub(crate) fn keys_only(field: &FieldRef) -> FieldRef {
    retyped(
        field,
        match field.data_type() {
            DataType::Dictionary(keys, _) => keys.as_ref().clone(),
            other => map_children(other, keys_only),
        },
    )
}

/// The field with lists in place of list views, at any depth.
pub(crate) fn without_list_views(field: &FieldRef) -> FieldRef {
    retyped(
        field,
        match map_children(field.data_type(), without_list_views) {
            DataType::ListView(item) => DataType::List(item),
            DataType::LargeListView(item) => DataType::LargeList(item),
            other => other,
        },
    )
}

/// Bytes per value, or zero for booleans, if the type has one buffer of such values.
pub(crate) fn value_width(data_type: &DataType) -> Option<usize> {
    match data_type {
        DataType::Boolean => Some(0),
        DataType::FixedSizeBinary(width) => usize::try_from(*width).ok().filter(|&width| width > 0),
        other => other.primitive_width(),
    }
}

/// The size of `rows` values of that width.
pub(crate) fn values_bytes(width: usize, rows: usize) -> usize {
    if width == 0 { rows.div_ceil(8) } else { rows.saturating_mul(width) }
}

/// Bytes per offset, if the type has offsets.
pub(crate) fn offset_width(data_type: &DataType) -> Option<usize> {
    use DataType::*;
    match data_type {
        Utf8 | Binary | List(_) | Map(..) => Some(4),
        LargeUtf8 | LargeBinary | LargeList(_) => Some(8),
        _ => None,
    }
}

/// An unsigned integer of up to eight bytes.
pub(crate) fn little_endian(bytes: &[u8]) -> usize {
    bytes.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte))
}

/// The most fields on a way down from one of these, and the number of leaves.
pub(crate) fn depth_and_leaves(fields: &[FieldRef]) -> (usize, usize) {
    fields.iter().fold((0, 0), |(deepest, all), field| {
        let (depth, leaves) = match field.data_type() {
            DataType::Dictionary(_, values) => depth_and_leaves(&children(values)),
            other => depth_and_leaves(&children(other)),
        };
        (deepest.max(depth + 1), all + leaves.max(1))
    })
}

/// What a row takes even if it is null.
pub(crate) fn least_row_bytes(data_type: &DataType) -> usize {
    let below = children(data_type).into_iter().map(|child| least_row_bytes(child.data_type()));
    match data_type {
        DataType::FixedSizeList(_, size) => below.sum::<usize>().saturating_mul(*size as usize),
        DataType::Struct(_) => below.fold(0, usize::saturating_add),
        other => value_width(other).or(offset_width(other)).unwrap_or(0),
    }
}
