//! One type for a column that files store in different ways.

use arrow_schema::{DataType, FieldRef};

use crate::describe::types::{children, map_children, retyped};

/// The field that holds the values of both, if they differ only in layout, in the names of items, or in
/// whether they may be null.
pub(super) fn merged(one: &FieldRef, other: &FieldRef) -> Option<FieldRef> {
    let field = retyped(one, merged_type(one.data_type(), other.data_type())?);
    Some(if other.is_nullable() { nullable(&field) } else { field })
}

pub(super) fn nullable(field: &FieldRef) -> FieldRef {
    field.as_ref().clone().with_nullable(true).into()
}

fn merged_type(one: &DataType, other: &DataType) -> Option<DataType> {
    use DataType::*;
    let outer = match (one, other) {
        _ if one == other => return Some(one.clone()),
        (Dictionary(_, one), Dictionary(_, other)) => {
            return Some(Dictionary(Int32.into(), merged_type(one, other)?.into()));
        }
        (Dictionary(_, values), plain) | (plain, Dictionary(_, values)) => {
            return merged_type(values, plain);
        }
        _ if one.is_string() && other.is_string() => return Some(LargeUtf8),
        (Binary | LargeBinary | BinaryView, Binary | LargeBinary | BinaryView) => {
            return Some(LargeBinary);
        }
        (List(_), List(_)) => one.clone(),
        (Map(_, is_sorted), Map(_, same)) if is_sorted == same => one.clone(),
        (FixedSizeList(_, size), FixedSizeList(_, same)) if size == same => one.clone(),
        (
            List(item) | LargeList(item) | ListView(item) | LargeListView(item),
            List(_) | LargeList(_) | ListView(_) | LargeListView(_),
        ) => LargeList(item.clone()),
        (Struct(own), Struct(others))
            if own.iter().map(|field| field.name()).eq(others.iter().map(|field| field.name())) =>
        {
            one.clone()
        }
        _ => return None,
    };
    let below: Option<Vec<_>> =
        children(one).iter().zip(&children(other)).map(|(one, other)| merged(one, other)).collect();
    let mut below = below?.into_iter();
    Some(map_children(&outer, |_| below.next().expect("each child was merged")))
}

/// A file's field in the layout of a merged one, with its own names and nullability.
pub(super) fn in_layout_of(own: &FieldRef, merged: &FieldRef) -> FieldRef {
    let mut below = children(own.data_type()).into_iter();
    let in_layout =
        |merged: &FieldRef| in_layout_of(&below.next().expect("they were merged"), merged);
    retyped(own, map_children(merged.data_type(), in_layout))
}
