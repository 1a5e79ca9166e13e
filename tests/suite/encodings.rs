//! The delta encodings, BYTE_STREAM_SPLIT and ALP, in shapes that arrow-rs does not write.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float32Type, Int64Type};
use arrow_array::{ArrayRef, Float64Array, StringArray};
use arrow_schema::DataType;
use bytes::Bytes;
use fastrand::Rng;
use itertools::{Itertools, iproduct};
use parquet::basic::Encoding::{self, *};
use parquet::file::properties::WriterProperties;

use crate::support::arrays::text;
use crate::support::handmade::*;
use crate::support::*;

fn zigzag(value: i64) -> Vec<u8> {
    varint((value << 1 ^ value >> 63) as usize)
}

/// Unused miniblocks get a bit width that no reader may rely on.
fn deltas(values: &[i64], block: usize, miniblocks: usize) -> Vec<u8> {
    let mut bytes =
        [varint(block), varint(miniblocks), varint(values.len()), zigzag(values[0])].concat();
    let steps =
        values.iter().tuple_windows().map(|(last, next)| next.wrapping_sub(*last)).collect_vec();
    for steps in steps.chunks(block) {
        let least = *steps.iter().min().unwrap();
        let (mut widths, mut packed) = (vec![99; miniblocks], Vec::new());
        for (steps, width) in steps.chunks(block / miniblocks).zip(&mut widths) {
            let fields = steps.iter().map(|step| step.wrapping_sub(least) as u64).collect_vec();
            let bits = fields.iter().max().unwrap().bit_width() as usize;
            let mut miniblock = vec![0u8; block / miniblocks * bits / 8];
            for bit in 0..fields.len() * bits {
                miniblock[bit / 8] |= ((fields[bit / bits] >> (bit % bits) & 1) as u8) << (bit % 8);
            }
            *width = bits as u8;
            packed.extend(miniblock);
        }
        bytes.extend([zigzag(least), widths, packed].concat());
    }
    bytes
}

fn page(field: &'static str, rows: usize, encoding: Encoding, body: Vec<u8>) -> Bytes {
    Handmade::new(field).page(rows, encoding, body).finish()
}

#[test]
fn deltas_in_any_block_shape() {
    let mut random = Rng::with_seed(1);
    let shapes = [(128, 1), (128, 4), (384, 3), (384, 4), (2176, 68), (4096, 2), (1 << 16, 2048)];
    for ((block, miniblocks), rows) in iproduct!(shapes, [1, 2, 33, 129, 2049, 2050, 5000]) {
        let mut value = |row: usize| random.i64(..) >> [63, 60, 0, 31, 17][row / 150 % 5];
        let values = (0..rows).map(&mut value).collect_vec();
        let file =
            page("required int64 a", rows, DELTA_BINARY_PACKED, deltas(&values, block, miniblocks));
        assert_eq!(
            by_kernels(open(&file)).column(0).as_primitive::<Int64Type>().values(),
            &values[..]
        );
    }
}

#[test]
fn deltas_wider_than_their_type_are_refused() {
    for values in [[1 << 31; 3], [0, 1 << 31, 1 << 32], [0, 0, 1 << 32]] {
        let file = |field| page(field, 3, Encoding::DELTA_BINARY_PACKED, deltas(&values, 128, 4));
        assert_kernels_match_stock(&file("required int64 a"));
        for backend in [backend(), cpu()] {
            corruption(open_on(&file("required int32 a"), backend));
        }
    }
}

#[test]
fn invalid_deltas_are_refused() {
    let valid = deltas(&(0..300).map(|row| row * row).collect_vec(), 128, 4);
    let with = |at: usize, byte| [&valid[..at], &[byte], &valid[at + 1..]].concat();
    let cases = [
        with(0, 0xc0),
        with(2, 0),
        with(2, 3),
        with(3, 0xad),
        with(7, 65),
        valid[..200].to_vec(),
        vec![],
        vec![255; 40],
    ];
    for body in cases {
        assert!(
            corruption(open(&page("required int64 a", 300, DELTA_BINARY_PACKED, body)))
                .1
                .contains("delta")
        );
    }
}

/// Each with the length of its prefix.
type Suffixes<'a> = &'a [(i64, &'a [u8])];

fn suffixes(field: &'static str, values: Suffixes) -> Bytes {
    let (prefixes, lengths): (Vec<_>, Vec<_>) =
        values.iter().map(|(prefix, suffix)| (*prefix, suffix.len() as i64)).unzip();
    let bytes = values.iter().flat_map(|(_, suffix)| suffix.to_vec()).collect();
    page(
        field,
        values.len(),
        DELTA_BYTE_ARRAY,
        [deltas(&prefixes, 128, 4), deltas(&lengths, 256, 1), bytes].concat(),
    )
}

#[test]
fn prefixes_are_checked_and_may_end_inside_a_character() {
    const TEXT: &str = "required binary a (UTF8)";
    let ours = by_kernels(open(&suffixes(
        TEXT,
        &[(0, "aé".as_bytes()), (2, b"\xa8"), (3, b""), (0, b"")],
    )));
    assert_eq!(ours.column(0).as_string::<i32>(), &StringArray::from(vec!["aé", "aè", "aè", ""]));
    let cases: [(_, Suffixes, _); 7] = [
        (TEXT, &[(1, b"a")], "delta"),
        (TEXT, &[(0, b"a"), (2, b"b")], "delta"),
        (TEXT, &[(0, b"a"), (-1, b"b")], "delta"),
        (TEXT, &[(0, "é".as_bytes()), (1, b"")], "UTF-8"),
        (TEXT, &[(0, b"\xc3"), (0, b"\xa9")], "UTF-8"),
        ("required fixed_len_byte_array(2) a", &[(0, b"ab"), (1, b"cd")], "delta"),
        ("required binary a (DECIMAL(38, 0))", &[(0, &[1; 16]), (16, &[1])], "wider"),
    ];
    for (field, values, expected) in cases {
        assert!(corruption(open(&suffixes(field, values))).1.contains(expected), "{values:?}");
    }
    let past_the_end = [deltas(&[2, 9], 128, 4), b"abc".to_vec()].concat();
    assert!(
        corruption(open(&page(TEXT, 2, DELTA_LENGTH_BYTE_ARRAY, past_the_end))).1.contains("delta")
    );
}

#[test]
fn decimals_with_prefixes() {
    let file = suffixes(
        "required binary a (DECIMAL(38, 2))",
        &[(0, &[]), (0, &[0x80]), (1, &[1]), (0, &[1, 0])],
    );
    let ours = by_kernels(open(&file));
    assert_eq!(ours.column(0).as_primitive::<Decimal128Type>().values(), &[0, -128, -32767, 256]);
}

#[test]
fn long_and_deep_prefixes_in_every_layout() {
    let mut random = Rng::with_seed(2);
    let mut value = String::new();
    let strings = (0..3000).map(|row| {
        match row % 1000 {
            0 => value = text(&mut random, 20_000),
            20 | 700 => value.clear(),
            500..600 => {}
            _ => value += &text(&mut random, 1),
        }
        (row % 7 > 0 || row == 0).then(|| value.clone())
    });
    let strings: ArrayRef = Arc::new(StringArray::from_iter(strings));
    let kinds = [DataType::Utf8, DataType::LargeUtf8, DataType::Utf8View];
    let batch = batch(kinds.map(|kind| arrow_cast::cast(&strings, &kind).unwrap()));
    for encoding in [DELTA_BYTE_ARRAY, DELTA_LENGTH_BYTE_ARRAY] {
        let properties =
            WriterProperties::builder().set_dictionary_enabled(false).set_encoding(encoding);
        assert_same(&by_kernels(open(&write(&batch, properties))), &batch);
    }
}

#[test]
fn alp_gives_each_float_its_bits_back() {
    let mut random = Rng::with_seed(3);
    let values = (0..19 * 1024).map(|row| match random.u8(..) {
        0..9 => f64::from_bits(random.u64(..)),
        _ => f64::from(random.i16(..)) / 10f64.powi(row / 1024),
    });
    let doubles: ArrayRef = Arc::new(Float64Array::from_iter_values(values));
    let batch = batch([arrow_cast::cast(&doubles, &DataType::Float32).unwrap(), doubles]);
    let properties = WriterProperties::builder().set_dictionary_enabled(false).set_encoding(ALP);
    let file = write(&batch, properties.set_data_page_row_count_limit(2048));
    assert_same(&by_kernels(open(&file)), &batch);
}

/// Vectors of eight floats, which are tenths from 1 up, but for the exceptions.
fn alp_page(vectors: usize, positions: &[u16]) -> Vec<u8> {
    let exceptions = positions.iter().flat_map(|position| position.to_le_bytes());
    let values = (0..positions.len()).flat_map(|index| (-(index as f32)).to_le_bytes());
    let vector = [2, 1, positions.len() as u8, 0, 10, 0, 0, 0, 4, 0x10, 0x32, 0x54, 0x76];
    let vector = vector.into_iter().chain(exceptions).chain(values).collect_vec();
    let offsets = plain_i32((0..vectors).map(|index| (4 * vectors + index * vector.len()) as i32));
    [vec![0, 0, 3], plain_i32([8 * vectors as i32]), offsets, vector.repeat(vectors)].concat()
}

#[test]
fn alp_with_small_vectors_and_exceptions_in_any_order() {
    let file = |rows, body| page("required float a", rows, ALP, body);
    let unordered = file(800, alp_page(100, &[5, 2, 5]));
    assert_kernels_match_stock(&unordered);
    assert_eq!(stock(&unordered).column(0).as_primitive::<Float32Type>().value(13), -2.0);
    let valid = alp_page(1, &[1]);
    let with = |at: usize, byte| [&valid[..at], &[byte], &valid[at + 1..]].concat();
    let cases = [
        with(0, 1),
        with(2, 2),
        with(3, 7),
        with(7, 5),
        with(11, 11),
        with(12, 3),
        with(19, 33),
        alp_page(1, &[8]),
        vec![0; 6],
    ];
    for body in cases {
        assert!(corruption(open(&file(8, body))).1.contains("ALP"));
    }
}

#[test]
fn split_streams_must_hold_all_values() {
    for size in [0, 8, 13] {
        let file = page("required int32 a", 3, BYTE_STREAM_SPLIT, vec![1; size]);
        assert!(corruption(open(&file)).1.contains("fewer values"));
    }
}
