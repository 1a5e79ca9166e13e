//! Byte arrays: finding them, copying them, and validating text.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BinaryArray, StringArray};
use arrow_schema::DataType;
use fastrand::Rng;
use gpudecode::ParquetReaderBuilder;
use itertools::{Itertools, iproduct};
use parquet::arrow::ArrowBinaryType;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::basic::Encoding::{PLAIN, RLE_DICTIONARY};
use parquet::file::properties::{EnabledStatistics, WriterProperties};

use crate::support::arrays::{noise, text};
use crate::support::handmade::*;
use crate::support::*;

#[test]
fn short_and_long_values_in_every_layout() {
    let mut random = Rng::with_seed(1);
    let lengths = [0, 1, 12, 13, 0, 4097, 15, 16, 17, 32_767, 32_768, 3, 65_536, 200_000, 2];
    let strings = (0..1500).map(|row| match row % 50 {
        7 => Some(text(&mut random, lengths[row / 50 % lengths.len()])),
        8 => Some("x".repeat(lengths[row / 50 % lengths.len()])),
        9..20 => None,
        short => Some(text(&mut random, short % 14)),
    });
    let strings: ArrayRef = Arc::new(StringArray::from_iter(strings));
    let kinds = [DataType::Utf8, DataType::LargeUtf8, DataType::Utf8View, DataType::Binary];
    let batch = batch(kinds.map(|kind| arrow_cast::cast(&strings, &kind).unwrap()));
    for dictionary in [false, true] {
        let properties = WriterProperties::builder()
            .set_dictionary_enabled(dictionary)
            .set_dictionary_page_size_limit(1 << 30);
        assert_same(&by_kernels(open(&write(&batch, properties))), &batch);
    }
}

#[test]
fn values_that_look_like_lengths() {
    let mut random = Rng::with_seed(2);
    let kinds: [fn(&mut Rng) -> Vec<u8>; 5] = [
        |_| Vec::new(),
        |random| vec![0; random.usize(..40)],
        |random| plain_i32((0..random.usize(..9)).map(|_| random.i32(0..40))),
        |random| [prefixed(b"abc"), prefixed(b"")].concat().repeat(random.usize(..30)),
        |random| {
            let len = if random.u8(..) == 0 { 9000 } else { 1 };
            noise(random, len)
        },
    ];
    let columns = kinds.map(|value| {
        Arc::new(BinaryArray::from_iter_values((0..6000).map(|_| value(&mut random)))) as ArrayRef
    });
    let batch = batch(columns);
    assert_same(
        &by_kernels(open(&write(
            &batch,
            WriterProperties::builder().set_dictionary_enabled(false),
        ))),
        &batch,
    );
}

#[test]
fn columns_whose_first_rows_mislead_about_their_size() {
    let mut random = Rng::with_seed(3);
    let mut column = |length: fn(usize) -> usize| {
        Arc::new(BinaryArray::from_iter_values(
            (0..4000).map(|row| noise(&mut random, length(row))),
        )) as ArrayRef
    };
    let batch =
        batch([column(|row| row * row / 8000), column(|row| if row < 200 { 3000 } else { 1 })]);
    let backend = cramped(4 << 20).build().unwrap();
    // Without statistics the footer does not record the sizes either.
    for statistics in [EnabledStatistics::None, EnabledStatistics::Chunk] {
        let properties = WriterProperties::builder()
            .set_statistics_enabled(statistics)
            .set_max_row_group_row_count(Some(100));
        assert_same(&by_kernels(open_on(&write(&batch, properties), &backend)), &batch);
    }
}

fn text_file(values: &[&[u8]], dictionary: bool) -> bytes::Bytes {
    let (file, body) = (
        Handmade::new("required binary a (UTF8)"),
        values.iter().flat_map(|value| prefixed(value)).collect(),
    );
    let codes = [vec![8], packed_run(&(0..values.len() as u32).collect_vec(), 8)].concat();
    match dictionary {
        true => {
            file.dictionary(values.len(), body).page(values.len(), RLE_DICTIONARY, codes).finish()
        }
        false => file.page(values.len(), PLAIN, body).finish(),
    }
}

#[test]
fn text_is_validated_as_the_standard_library_does() {
    let samples: [&[u8]; 20] = [
        b"\xc2\x80",
        b"\xdf\xbf",
        b"\xe0\xa0\x80",
        b"\xed\x9f\xbf",
        b"\xef\xbf\xbf",
        b"\xf0\x90\x80\x80",
        b"\xf4\x8f\xbf\xbf",
        b"\x80",
        b"\xc1\xbf",
        b"\xc2",
        b"\xc2\x80\x80",
        b"\xe0\x9f\xbf",
        b"\xed\xa0\x80",
        b"\xe1\x80",
        b"\xf0\x8f\xbf\xbf",
        b"\xf4\x90\x80\x80",
        b"\xf5\x80\x80\x80",
        b"\xf1\x80\x80",
        b"\xff",
        &[0x80; 40],
    ];
    for (sample, before, after) in
        sampled(iproduct!(samples, [0, 13, 14, 15, 16, 32_766, 32_767, 32_768], [0, 20]))
    {
        let value = [&vec![b'a'; before], sample, &vec![b'b'; after]].concat();
        let file = text_file(&[&value], before % 2 == 0);
        match std::str::from_utf8(&value) {
            Ok(text) => {
                assert_eq!(by_kernels(open(&file)).column(0).as_string::<i32>().value(0), text)
            }
            Err(_) => assert!(corruption(open(&file)).1.contains("UTF-8")),
        }
    }
}

#[test]
fn character_split_between_values_is_refused() {
    for (before, dictionary) in iproduct!([0, 32_767, 65_535], [false, true]) {
        let first = [vec![b'a'; before], vec![0xc3]].concat();
        assert!(
            corruption(open(&text_file(&[&first, b"", b"\xa9z"], dictionary))).1.contains("UTF-8")
        );
    }
}

#[test]
fn lengths_are_checked_and_padding_is_ignored() {
    let file = |rows, tail: &[u8]| {
        Handmade::new("required binary a")
            .page(rows, PLAIN, [prefixed(b"abc").repeat(999), tail.to_vec()].concat())
            .finish()
    };
    for tail in [&[][..], &[0, 0, 0], &[2, 0, 0, 0, 1], &[255; 8]] {
        assert!(corruption(open(&file(1000, tail))).1.contains("fewer values"));
        assert_kernels_match_stock(&file(999, tail));
    }
}

#[test]
#[ignore = "takes 8 GB of memory"]
fn large_columns_split_only_where_offsets_overflow() {
    const ROWS: usize = 8800;
    let entries = [0, 1, 2].map(|code| vec![b'a' + code as u8; (1 << 19) + code]);
    let valid = (0..ROWS).map(|row| u32::from(row % 50 > 0)).collect_vec();
    let codes = (0..ROWS as u32).filter(|row| row % 50 > 0).map(|row| row % 3).collect_vec();
    let body = [prefixed(&packed_run(&valid, 1)), vec![2], packed_run(&codes, 2)].concat();
    let dictionary = entries.iter().flat_map(|entry| prefixed(entry)).collect();
    let file = Handmade::new("optional binary a")
        .dictionary(3, dictionary)
        .page(ROWS, RLE_DICTIONARY, body)
        .finish();

    for (layout, batches) in [
        (ArrowBinaryType::Binary, 3),
        (ArrowBinaryType::LargeBinary, 1),
        (ArrowBinaryType::BinaryView, 1),
    ] {
        let options = ArrowReaderOptions::new().with_arrow_binary_type(Some(layout));
        let builder =
            ParquetReaderBuilder::try_new_with_options(file.clone(), backend(), options).unwrap();
        let table = builder.with_fallback(false).read_all().unwrap();
        assert_eq!(table.batches().len(), batches);
        let mut rows = 0..ROWS;
        for batch in table.batches() {
            for start in (0..batch.num_rows()).step_by(100) {
                let part = batch.slice(start, 100.min(batch.num_rows() - start)).to_host().unwrap();
                let part = arrow_cast::cast(part.column(0), &DataType::BinaryView).unwrap();
                for (value, row) in part.as_binary_view().iter().zip(&mut rows) {
                    assert!(value == (row % 50 > 0).then_some(&entries[row % 3][..]), "row {row}");
                }
            }
        }
        assert!(rows.is_empty());
    }
}
