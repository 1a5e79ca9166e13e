//! Seeded arrays of every flat type.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Int64Array, StringArray, UInt32Array, make_array,
};
use arrow_buffer::{MutableBuffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType::{self, *};
use arrow_schema::TimeUnit::*;
use fastrand::Rng;

pub fn flat_types() -> Vec<DataType> {
    let others = [Boolean, Float16, Float32, Float64, Date32, Date64, Duration(Microsecond)];
    let times = [
        Time32(Millisecond),
        Time64(Nanosecond),
        Timestamp(Second, None),
        Timestamp(Microsecond, Some("+01:00".into())),
    ];
    let decimals = [
        Decimal32(9, 2),
        Decimal64(18, 2),
        Decimal128(5, 2),
        Decimal128(15, 2),
        Decimal128(20, 2),
        Decimal128(38, 2),
    ];
    let wide = [Decimal256(9, 2), Decimal256(40, 2), Decimal256(76, 2)];
    let bytes = [Utf8, LargeUtf8, Utf8View, Binary, LargeBinary, BinaryView];
    [
        &KEY_TYPES[..],
        &others,
        &times,
        &decimals,
        &wide,
        &bytes,
        &[1, 3, 16, 45].map(FixedSizeBinary),
    ]
    .concat()
}

pub fn text(random: &mut Rng, characters: usize) -> String {
    let alphabet = ['a', 'b', 'c', ' ', '\0', 'é', '語', '🦀'];
    let letters = if random.bool() { 4 } else { alphabet.len() };
    (0..characters).map(|_| alphabet[random.usize(..letters)]).collect()
}

pub fn noise(random: &mut Rng, len: usize) -> Vec<u8> {
    (0..len).map(|_| random.u8(..)).collect()
}

/// Values without nulls, over the type's whole range.
pub fn values(random: &mut Rng, data_type: &DataType, len: usize) -> ArrayRef {
    let cast = |array: ArrayRef| arrow_cast::cast(&array, data_type).unwrap();
    let length = |random: &mut Rng| random.usize(..30);
    let (width, significant) = match data_type {
        Boolean => return Arc::new(BooleanArray::from_iter((0..len).map(|_| Some(random.bool())))),
        Utf8 | LargeUtf8 | Utf8View => {
            return cast(Arc::new(StringArray::from_iter_values((0..len).map(|_| {
                let n = length(random);
                text(random, n)
            }))));
        }
        Binary | LargeBinary | BinaryView => {
            return cast(Arc::new(BinaryArray::from_iter_values((0..len).map(|_| {
                let n = length(random);
                noise(random, n)
            }))));
        }
        Date64 => {
            return cast(Arc::new(Int64Array::from_iter_values(
                (0..len).map(|_| i64::from(random.i32(..)) * 86_400_000),
            )));
        }
        FixedSizeBinary(width) => (*width as usize, *width as usize),
        Decimal32(digits, _)
        | Decimal64(digits, _)
        | Decimal128(digits, _)
        | Decimal256(digits, _) => {
            (data_type.primitive_width().unwrap(), usize::from(*digits) * 2 / 5)
        }
        _ => (data_type.primitive_width().unwrap(), data_type.primitive_width().unwrap()),
    };
    let mut bytes = MutableBuffer::new(0);
    for _ in 0..len {
        let mut value = noise(random, significant);
        value.resize(width, if value[significant - 1] < 128 { 0 } else { 255 });
        bytes.extend_from_slice(&value);
    }
    make_array(
        ArrayData::builder(data_type.clone()).len(len).add_buffer(bytes.into()).build().unwrap(),
    )
}

/// Items that repeat in runs of all lengths, so that writers use both kinds of run.
fn in_runs<T: Copy>(random: &mut Rng, len: usize, mut item: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    let mut items = Vec::new();
    while items.len() < len {
        let (stretch, repeats) = (random.usize(1..700), [1, 1, 9, 700][random.usize(..4)]);
        for _ in 0..stretch.div_ceil(repeats) {
            items.extend(std::iter::repeat_n(item(random), random.usize(1..=repeats)));
        }
    }
    items.truncate(len);
    items
}

/// A column drawn from `distinct` values, with about this share of nulls.
pub fn column(
    random: &mut Rng,
    data_type: &DataType,
    len: usize,
    distinct: u32,
    nulls: f32,
) -> ArrayRef {
    let values = values(random, data_type, distinct as usize);
    let picks = in_runs(random, len, |random| random.u32(..distinct));
    let valid = (nulls > 0.0)
        .then(|| NullBuffer::from(in_runs(random, len, |random| random.f32() >= nulls)));
    arrow_select::take::take(&values, &UInt32Array::new(picks.into(), valid), None).unwrap()
}

/// A dictionary array whose keys may be anything.
pub fn unchecked_dictionary(keys: &dyn Array, values: &dyn Array) -> ArrayRef {
    let data_type = Dictionary(keys.data_type().clone().into(), values.data_type().clone().into());
    let builder =
        keys.to_data().into_builder().data_type(data_type).child_data(vec![values.to_data()]);
    // SAFETY: only writers and the code under test see it, and neither follows a key unchecked.
    make_array(unsafe { builder.build_unchecked() })
}

/// Integers of any type, from words that it truncates.
pub fn integers(data_type: &DataType, words: &[u64], nulls: Option<NullBuffer>) -> ArrayRef {
    let width = data_type.primitive_width().unwrap();
    let bytes: Vec<u8> =
        words.iter().flat_map(|word| word.to_le_bytes()[..width].to_vec()).collect();
    let builder = ArrayData::builder(data_type.clone())
        .len(words.len())
        .add_buffer(bytes.into())
        .nulls(nulls);
    make_array(builder.align_buffers(true).build().unwrap())
}

pub const KEY_TYPES: [DataType; 8] = [Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64];
