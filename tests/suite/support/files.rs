//! Seeded Parquet files of any nesting, encodings and page sizes.

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, BinaryArray, DictionaryArray, FixedSizeListArray, Float32Array, Float64Array,
    Int64Array, IntervalDayTimeArray, IntervalYearMonthArray, LargeListArray, ListArray,
    ListViewArray, MapArray, NullArray, RecordBatch, StructArray, UInt16Array,
};
use arrow_buffer::{IntervalDayTime, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field};
use bytes::Bytes;
use itertools::Itertools;
use parquet::arrow::ArrowSchemaConverter;
use parquet::basic::{Compression, Encoding, Type};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use super::arrays::{column, flat_types, noise, values};
use super::checks::VERSIONS;
use super::dice::Dice;
use super::write;

fn nulls(dice: &mut Dice, len: usize, share: f32) -> Option<NullBuffer> {
    (share > 0.0).then(|| (0..len).map(|_| dice.random.f32() >= share).collect())
}

/// Besides noise, the kinds of values that some encoding is made for.
fn leaf(dice: &mut Dice, len: usize, null_share: f32) -> ArrayRef {
    let (data_type, distinct) = (dice.pick(&flat_types()), dice.pick(&[1, 2, 9, 70, 300]));
    let (kind, nulls) = (dice.roll(0..20), nulls(dice, len, null_share));
    let random = &mut dice.random;
    let mut price = || match random.u8(..40) {
        0 => [f64::NAN, -f64::NAN, -0.0, 0.0, f64::INFINITY, random.f64()][random.usize(..6)],
        _ => f64::from(random.i16(..)) / 100.0,
    };
    match kind {
        0 => Arc::new(Float64Array::new((0..len).map(|_| price()).collect(), nulls)),
        1 => Arc::new(Float32Array::new((0..len).map(|_| price() as f32).collect(), nulls)),
        2 | 3 => Arc::new(Int64Array::new((0..len as i64).map(|row| row / 3 - 9).collect(), nulls)),
        4 | 5 => {
            let (mut value, longest) = (Vec::new(), distinct as usize);
            let values = (0..len).map(|_| {
                value.truncate(value.len() - random.usize(..=value.len()) / random.usize(1..9));
                let more = random.usize(..=longest.min(200usize.saturating_sub(value.len())));
                value.extend(noise(random, more));
                value.clone()
            });
            let (offsets, bytes, _) =
                BinaryArray::from_iter_values(values.collect_vec()).into_parts();
            Arc::new(BinaryArray::new(offsets, bytes, nulls))
        }
        6..9 => {
            let kinds = [DataType::Utf8, DataType::Utf8, DataType::LargeBinary, DataType::Int64];
            let kind = &kinds[random.usize(..kinds.len())];
            let entries = values(random, kind, distinct as usize);
            let keys = (0..len).map(|_| random.u16(..distinct as u16)).collect();
            Arc::new(DictionaryArray::new(UInt16Array::new(keys, nulls), entries))
        }
        9 if null_share > 0.0 => Arc::new(NullArray::new(len)),
        10 if distinct > 9 => {
            let values = (0..len).map(|_| IntervalDayTime::new(random.i32(..), random.i32(..)));
            Arc::new(IntervalDayTimeArray::new(values.collect(), nulls))
        }
        10 => Arc::new(IntervalYearMonthArray::new(
            (0..len).map(|_| random.i32(..9)).collect(),
            nulls,
        )),
        _ => column(random, &data_type, len, distinct, null_share),
    }
}

/// An array of up to `depth` levels of nesting, with its field.
fn nested(
    dice: &mut Dice,
    name: &str,
    len: usize,
    depth: usize,
    may_be_null: bool,
) -> (Field, ArrayRef) {
    let is_nullable = may_be_null && dice.roll(0..4) > 0;
    let share = if is_nullable { dice.pick(&[0.0, 0.1, 0.1, 0.5, 0.95, 1.0]) } else { 0.0 };
    let (kind, nulls) = (if depth == 0 { 0 } else { dice.roll(0..8) }, nulls(dice, len, share));
    let longest = dice.pick(&[0, 1, 3, 3, 3000 / (len + 5)]).min(6000 / (len + 1));
    let lengths = (0..len).map(|_| dice.random.usize(..=longest)).collect_vec();
    let items = lengths.iter().sum();
    let mut child = |name, len, may_be_null| nested(dice, name, len, depth - 1, may_be_null);
    let array: ArrayRef = match kind {
        3 if longest == 3 => {
            let (field, items) = child("item", items, true);
            let lists =
                ListArray::new(field.into(), OffsetBuffer::from_lengths(lengths), items, nulls);
            Arc::new(ListViewArray::from(lists))
        }
        2 | 3 => {
            let (field, items) = child("item", items, true);
            Arc::new(ListArray::new(
                field.into(),
                OffsetBuffer::from_lengths(lengths),
                items,
                nulls,
            ))
        }
        4 => {
            let (field, items) = child("item", items, true);
            Arc::new(LargeListArray::new(
                field.into(),
                OffsetBuffer::from_lengths(lengths),
                items,
                nulls,
            ))
        }
        5 => {
            let size = longest.clamp(1, 5);
            let (field, items) = child("item", size * len, true);
            Arc::new(FixedSizeListArray::new(field.into(), size as i32, items, nulls))
        }
        6 => {
            let (fields, arrays): (Vec<_>, _) =
                ["a", "b"].map(|name| child(name, len, true)).into_iter().unzip();
            Arc::new(StructArray::new(fields.into(), arrays, nulls))
        }
        7 => {
            let pair = [child("key", items, false), child("value", items, true)];
            let (fields, arrays): (Vec<_>, _) = pair.into_iter().unzip();
            let entries = StructArray::new(fields.into(), arrays, None);
            let field = Field::new("key_value", entries.data_type().clone(), false);
            Arc::new(MapArray::new(
                field.into(),
                OffsetBuffer::from_lengths(lengths),
                entries,
                nulls,
                false,
            ))
        }
        _ => leaf(dice, len, share),
    };
    (Field::new(name, array.data_type().clone(), is_nullable), array)
}

fn encodings(physical: Type) -> &'static [Encoding] {
    use Encoding::*;
    match physical {
        Type::BOOLEAN => &[PLAIN, RLE],
        Type::INT32 | Type::INT64 => {
            &[PLAIN, DELTA_BINARY_PACKED, DELTA_BINARY_PACKED, BYTE_STREAM_SPLIT]
        }
        Type::FLOAT | Type::DOUBLE => &[PLAIN, ALP, ALP, BYTE_STREAM_SPLIT],
        Type::BYTE_ARRAY => &[PLAIN, DELTA_LENGTH_BYTE_ARRAY, DELTA_BYTE_ARRAY],
        Type::FIXED_LEN_BYTE_ARRAY | Type::INT96 => &[PLAIN, DELTA_BYTE_ARRAY, BYTE_STREAM_SPLIT],
    }
}

/// Columns `c0`, `c1` and so on.
pub fn random_parquet(dice: &mut Dice) -> Bytes {
    let rows = dice.rows().max(1);
    let columns = (0..dice.roll(1..4)).map(|_| {
        let depth = dice.pick(&[0, 0, 1, 1, 2, 4]);
        nested(dice, "", rows, depth, true)
    });
    let columns = columns
        .enumerate()
        .map(|(index, (field, array))| (format!("c{index}"), array, field.is_nullable()));
    let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
    let is_coerced = dice.flip();
    let mut properties = WriterProperties::builder()
        .set_writer_version(dice.pick(&VERSIONS))
        .set_compression(dice.pick(&[
            Compression::UNCOMPRESSED,
            Compression::UNCOMPRESSED,
            Compression::UNCOMPRESSED,
            Compression::SNAPPY,
            Compression::ZSTD(Default::default()),
            Compression::GZIP(Default::default()),
            Compression::LZ4,
            Compression::LZ4_RAW,
        ]))
        .set_max_row_group_row_count(Some(rows.div_ceil(dice.roll(1..4))))
        .set_write_batch_size(rows / 11 + dice.roll(1..40))
        .set_data_page_row_count_limit(rows.div_ceil(dice.roll(1..7)))
        .set_data_page_size_limit(dice.pick(&[60, 500, 1 << 20]))
        .set_dictionary_page_size_limit(1 << dice.roll(4..16))
        .set_write_page_header_statistics(dice.flip())
        .set_statistics_truncate_length(dice.pick(&[None, Some(2)]))
        .set_column_index_truncate_length(dice.pick(&[None, Some(2)]))
        .set_coerce_types(is_coerced);
    properties = match dice.roll(0..4) {
        0 => properties
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true),
        1 => properties.set_bloom_filter_enabled(true).set_bloom_filter_max_ndv(300),
        _ => properties,
    };
    let stored = ArrowSchemaConverter::new().with_coerce_types(is_coerced).convert(&batch.schema());
    for leaf in stored.unwrap().columns() {
        properties = properties
            .set_column_dictionary_enabled(leaf.path().clone(), dice.flip())
            .set_column_encoding(leaf.path().clone(), dice.pick(encodings(leaf.physical_type())));
    }
    write(&batch, properties)
}
