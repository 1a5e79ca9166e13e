//! Random encoded trees and Arrow arrays, with arbitrary codes under nulls and beyond the length.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, FixedSizeListArray, LargeListArray, ListArray, StructArray, make_array,
};
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::{DataType, Field};
use gpudecode::{Encoded, encode};
use itertools::Itertools;

use super::arrays::{KEY_TYPES, column, flat_types, integers, noise, unchecked_dictionary};
use super::dice::Dice;
use super::streams::{CODECS, compress};

fn nulls(dice: &mut Dice, len: usize) -> Option<NullBuffer> {
    let share = dice.null_share();
    (share > 0.0).then(|| (0..len).map(|_| dice.random.f32() >= share).collect())
}

/// A slice of a longer array.
fn plain(dice: &mut Dice, data_type: &DataType, len: usize) -> ArrayRef {
    let (offset, distinct, nulls) =
        (dice.pick(&[0, 0, 1, 9, 33]), dice.pick(&[1, 5, 40]), dice.null_share());
    column(&mut dice.random, data_type, offset + len + 1, distinct, nulls).slice(offset, len)
}

/// With `strays`, some codes at valid rows have no entry.
fn codes(dice: &mut Dice, len: usize, entries: usize, strays: bool) -> ArrayRef {
    let (data_type, offset, entries) = (dice.pick(&KEY_TYPES), dice.roll(0..3), entries as u64);
    let nulls = if entries == 0 && !strays {
        Some(NullBuffer::new_null(offset + len))
    } else {
        nulls(dice, offset + len)
    };
    let words = (0..offset + len).map(|row| {
        let random = &mut dice.random;
        let is_null = nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        match is_null || entries == 0 || (strays && random.u8(..8) == 0) {
            true => [entries, entries + 1, u64::MAX, 1 << 63, u32::MAX.into(), random.u64(..)]
                [random.usize(..6)],
            false => random.u64(..entries.min(127)),
        }
    });
    integers(&data_type, &words.collect_vec(), nulls).slice(offset, len)
}

/// Ends that reach `rows` or go past it.
fn run_ends(dice: &mut Dice, rows: usize) -> ArrayRef {
    let (longest, mut ends) = (dice.pick(&[1, 3, 40, 900]), vec![0]);
    while ends[ends.len() - 1] < rows.max(1) as u64 {
        ends.push(ends[ends.len() - 1] + dice.random.u64(1..=longest));
    }
    integers(&dice.pick(&KEY_TYPES[1..4]), &ends[1..], None)
}

/// Integers that are encoded in some way and decode to exactly `array`.
fn disguised(dice: &mut Dice, array: &dyn Array, depth: usize) -> Encoded {
    let choice = if depth == 0 { dice.roll(0..2) } else { dice.roll(0..6) };
    let inner = |array: &dyn Array| disguised(dice, array, depth - 1);
    match choice {
        0 => encode::plain(array),
        1 => encode::bit_packed(array),
        2 => encode::frame_of_reference(array, inner),
        3 => encode::zigzag(array, inner),
        4 => encode::delta(array, inner),
        _ => compressed(dice, array),
    }
}

fn compressed(dice: &mut Dice, array: &dyn Array) -> Encoded {
    let codec = dice.pick(&CODECS);
    encode::compressed(array, codec, |bytes| compress(dice, codec, bytes))
}

/// A tree of a flat type, all of which kernels serve.
pub fn tree(dice: &mut Dice, data_type: &DataType, len: usize, depth: usize) -> Encoded {
    let has_one_width = data_type.is_primitive()
        || matches!(data_type, DataType::Boolean | DataType::FixedSizeBinary(_));
    match if depth == 0 { 0 } else { dice.roll(0..10) } {
        1..=3 => {
            let entries = dice.pick(&[0, 1, 2, 31, 200]);
            let codes = codes(dice, len, entries, true);
            Encoded::dictionary(
                disguised(dice, &codes, depth - 1),
                tree(dice, data_type, entries, depth - 1),
            )
        }
        4 | 5 => {
            let offset = dice.pick(&[0, 1, 511, 1025]);
            let ends = run_ends(dice, offset + len);
            Encoded::run_end(
                disguised(dice, &ends, depth - 1),
                tree(dice, data_type, ends.len(), depth - 1),
                offset,
                len,
            )
        }
        6 => Encoded::constant(tree(dice, data_type, 1, depth - 1), len),
        7 if has_one_width => {
            let array = plain(dice, data_type, len);
            compressed(dice, &array)
        }
        8 if data_type.is_integer() => {
            let (bits, offset) =
                (dice.roll(0..8 * data_type.primitive_width().unwrap() + 1), dice.roll(0..70));
            let packed = Buffer::from(noise(&mut dice.random, ((offset + len) * bits).div_ceil(8)));
            let validity = nulls(dice, offset + len).map(|nulls| nulls.buffer().clone().into());
            Encoded::bit_packed(data_type.clone(), len, packed, bits as u32, offset, validity)
        }
        9 if data_type.is_integer() => {
            let (child, number) = (tree(dice, data_type, len, depth - 1), dice.random.i64(..));
            match dice.roll(0..3) {
                0 => Encoded::frame_of_reference(child, number),
                1 => Encoded::delta(child, number),
                _ => Encoded::zigzag(child),
            }
        }
        _ => plain(dice, data_type, len).into(),
    }
}

/// Which Arrow arrays to make.
#[derive(Clone, Copy)]
pub struct Shapes {
    pub depth: usize,
    /// Codes without an entry at valid rows.
    pub strays: bool,
    /// Below a dictionary or runs, where kernels serve no nested values.
    pub flat: bool,
}

/// An Arrow array, all of which kernels serve.
pub fn arrow(dice: &mut Dice, len: usize, shapes: Shapes) -> ArrayRef {
    let inner = Shapes { depth: shapes.depth.saturating_sub(1), ..shapes };
    let field = |array: &ArrayRef| Arc::new(Field::new("item", array.data_type().clone(), true));
    let (offset, choices) = (dice.pick(&[0, 0, 3]), if shapes.flat { 3 } else { 8 });
    let rows = offset + len;
    let array: ArrayRef = match if shapes.depth == 0 { 0 } else { dice.roll(0..choices) } {
        1 | 2 => {
            let entries = dice.pick(&[0, 1, 7, 100]);
            unchecked_dictionary(
                &codes(dice, rows, entries, shapes.strays),
                &arrow(dice, entries, Shapes { depth: 0, ..shapes }),
            )
        }
        3 => {
            let ends = run_ends(dice, rows);
            let values = arrow(dice, ends.len(), Shapes { flat: true, ..inner });
            let ends_field = Field::new("run_ends", ends.data_type().clone(), false);
            let data_type = DataType::RunEndEncoded(
                ends_field.into(),
                Field::new("values", values.data_type().clone(), true).into(),
            );
            let builder = ArrayData::builder(data_type)
                .len(rows)
                .child_data(vec![ends.to_data(), values.to_data()]);
            // SAFETY: only the values' keys may be invalid, and nothing follows those unchecked.
            make_array(unsafe { builder.build_unchecked() })
        }
        4 => {
            let children = vec![arrow(dice, rows, inner), arrow(dice, rows, inner)];
            let fields = children
                .iter()
                .zip(["a", "b"])
                .map(|(child, name)| field(child).as_ref().clone().with_name(name))
                .collect();
            Arc::new(StructArray::new(fields, children, nulls(dice, rows)))
        }
        5 | 6 => {
            let lengths = (0..rows).map(|_| dice.random.usize(..3)).collect_vec();
            let (items, nulls) = (arrow(dice, lengths.iter().sum(), inner), nulls(dice, rows));
            match dice.flip() {
                true => Arc::new(ListArray::new(
                    field(&items),
                    OffsetBuffer::from_lengths(lengths),
                    items,
                    nulls,
                )),
                false => Arc::new(LargeListArray::new(
                    field(&items),
                    OffsetBuffer::from_lengths(lengths),
                    items,
                    nulls,
                )),
            }
        }
        7 => {
            let items = arrow(dice, 2 * rows, inner);
            Arc::new(FixedSizeListArray::new(field(&items), 2, items, nulls(dice, rows)))
        }
        _ => {
            let data_type = dice.pick(&flat_types());
            plain(dice, &data_type, rows)
        }
    };
    array.slice(offset, len)
}
