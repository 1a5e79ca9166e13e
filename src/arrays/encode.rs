//! Simple encoders, for tests and examples.
//!
//! Each takes `inner`, which encodes its integers further: [`plain`], [`bit_packed`] or a closure.
//! They panic on a type that their encoding cannot hold.

use std::collections::HashMap;

use arrow_array::{Array, ArrayRef, Int64Array, UInt32Array, UInt64Array};
use arrow_buffer::{BooleanBufferBuilder, Buffer};
use arrow_select::take::take;
use itertools::Itertools;

use crate::Encoded;
use crate::describe::types::value_width;
use crate::device::DeviceBuffer;
use crate::encodings::arrays::host::{from_words, signed_words, words};

/// Leaves an array as it is.
pub fn plain(array: &dyn Array) -> Encoded {
    array.into()
}

fn validity(array: &dyn Array) -> Option<DeviceBuffer> {
    array.nulls().map(|nulls| nulls.inner().sliced().into())
}

fn like(array: &dyn Array, words: impl Iterator<Item = u64>) -> ArrayRef {
    from_words(array.data_type(), words, array.nulls().cloned())
}

/// Packs integers into as many bits as the largest needs.
pub fn bit_packed(array: &dyn Array) -> Encoded {
    let words = words(array);
    let valid = words.iter().enumerate().filter(|&(row, _)| array.is_valid(row));
    let bits = valid.fold(0, |all, (_, word)| all | word).bit_width();
    let mut packed = BooleanBufferBuilder::new(words.len() * bits as usize);
    words.iter().for_each(|word| packed.append_packed_range(0..bits as usize, &word.to_le_bytes()));
    Encoded::bit_packed(
        array.data_type().clone(),
        array.len(),
        Buffer::from(packed),
        bits,
        0,
        validity(array),
    )
}

/// Subtracts the smallest of some integers from all.
pub fn frame_of_reference(array: &dyn Array, inner: impl FnOnce(&dyn Array) -> Encoded) -> Encoded {
    let values = signed_words(array);
    let least = (0..array.len())
        .filter(|&row| array.is_valid(row))
        .map(|row| values[row])
        .min()
        .unwrap_or(0);
    Encoded::frame_of_reference(
        inner(&like(array, values.iter().map(|value| value.wrapping_sub(least) as u64))),
        least,
    )
}

/// Folds signed integers so that small negative ones become small positive ones.
pub fn zigzag(array: &dyn Array, inner: impl FnOnce(&dyn Array) -> Encoded) -> Encoded {
    Encoded::zigzag(inner(&like(
        array,
        signed_words(array).into_iter().map(|value| (value << 1 ^ value >> 63) as u64),
    )))
}

/// Stores the differences between integers.
pub fn delta(array: &dyn Array, inner: impl FnOnce(&dyn Array) -> Encoded) -> Encoded {
    let values = words(array);
    let base = values.first().copied().unwrap_or(0);
    let steps = values.iter().enumerate().scan(base, |last, (row, &value)| {
        Some(if array.is_valid(row) {
            value.wrapping_sub(std::mem::replace(last, value))
        } else {
            0
        })
    });
    Encoded::delta(inner(&like(array, steps)), base as i64)
}

/// Stores each distinct value once, and 32-bit codes. Takes strings and values of one width.
pub fn dictionary(array: &dyn Array, inner: impl FnOnce(&dyn Array) -> Encoded) -> Encoded {
    let (mut known, mut firsts) = (HashMap::new(), Vec::new());
    let codes = (0..array.len()).map(|row| {
        let code = known.entry(identity(array, row)?).or_insert_with(|| {
            firsts.push(row as u64);
            firsts.len() as u32 - 1
        });
        Some(*code)
    });
    let codes = UInt32Array::from_iter(codes);
    Encoded::dictionary(inner(&codes), rows(array, firsts))
}

/// Stores each run of equal values once, and 64-bit ends. Takes strings and values of one width.
pub fn run_end(array: &dyn Array, inner: impl FnOnce(&dyn Array) -> Encoded) -> Encoded {
    let is_last =
        |&row: &usize| row + 1 == array.len() || identity(array, row) != identity(array, row + 1);
    let lasts = (0..array.len()).filter(is_last).map(|row| row as u64).collect_vec();
    let ends = Int64Array::from_iter_values(lasts.iter().map(|&row| row as i64 + 1));
    Encoded::run_end(inner(&ends), rows(array, lasts), 0, array.len())
}

/// Compresses booleans or values of one width with `compress`, which must match the codec's id.
pub fn compressed(
    array: &dyn Array,
    codec: &'static str,
    compress: impl FnOnce(&[u8]) -> Vec<u8>,
) -> Encoded {
    let bytes = Buffer::from_vec(compress(&own_buffers(array)[0]));
    Encoded::compressed(array.data_type().clone(), array.len(), codec, bytes, validity(array))
}

fn rows(array: &dyn Array, rows: Vec<u64>) -> ArrayRef {
    take(array, &UInt64Array::from(rows), None).expect("the rows exist")
}

fn own_buffers(array: &dyn Array) -> Vec<Buffer> {
    let trimmed = crate::batch::trimmed(&array.into()).expect("the array is on the host");
    trimmed
        .buffers
        .iter()
        .map(|buffer| buffer.to_host().expect("the array is on the host"))
        .collect()
}

/// Bytes that are equal only for equal values, unless the row is null.
fn identity(array: &dyn Array, row: usize) -> Option<Vec<u8>> {
    array.is_valid(row).then(|| {
        let bytes = own_buffers(&array.slice(row, 1))
            .iter()
            .flat_map(|buffer| buffer.to_vec())
            .collect_vec();
        if value_width(array.data_type()) == Some(0) { vec![bytes[0] & 1] } else { bytes }
    })
}
