//! Every flat type, in every way that kernels decode it.

use std::sync::Arc;

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Int64Type, TimestampNanosecondType};
use arrow_schema::{DataType, Field, Schema, TimeUnit};
use fastrand::Rng;
use gpudecode::{Error, ParquetReaderBuilder};
use itertools::iproduct;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::{Compression, Encoding};

use crate::support::arrays::{column, flat_types};
use crate::support::checks::{VERSIONS, settings};
use crate::support::handmade::{Handmade, prefixed};
use crate::support::*;

#[test]
fn all_types_in_all_page_kinds() {
    let mut random = Rng::with_seed(1);
    for (version, dictionary, nulls) in iproduct!(VERSIONS, [false, true], [0.0, 0.3]) {
        let batch =
            batch(flat_types().iter().map(|kind| column(&mut random, kind, 2500, 300, nulls)));
        let codec = if dictionary { Compression::UNCOMPRESSED } else { Compression::SNAPPY };
        let file = write(&batch, settings(&batch, version, dictionary).set_compression(codec));
        assert_same(&by_kernels(open(&file)), &batch);
    }
}

#[test]
fn pages_that_end_around_word_and_tile_edges() {
    let mut random = Rng::with_seed(2);
    let kinds = [DataType::Boolean, DataType::Int16, DataType::Utf8, DataType::FixedSizeBinary(5)];
    for (page_rows, dictionary) in iproduct!([1, 31, 33, 511, 512, 513, 1025], [false, true]) {
        let batch =
            batch(kinds.iter().map(|kind| column(&mut random, kind, 4 * page_rows + 1, 50, 0.4)));
        let properties = settings(&batch, VERSIONS[0], dictionary)
            .set_write_batch_size(page_rows)
            .set_data_page_row_count_limit(page_rows);
        assert_same(&by_kernels(open(&write(&batch, properties))), &batch);
    }
}

#[test]
fn chunk_that_changes_from_dictionary_to_plain() {
    let mut random = Rng::with_seed(3);
    let batch = batch(
        [DataType::Int64, DataType::Utf8].map(|kind| column(&mut random, &kind, 9000, 9000, 0.1)),
    );
    let file =
        write(&batch, snappy().set_dictionary_page_size_limit(2000).set_write_batch_size(100));
    for chunk in open(&file).metadata().row_group(0).columns() {
        let in_data_pages = chunk.page_encoding_stats_mask().unwrap();
        assert!(
            in_data_pages.is_set(Encoding::PLAIN) && in_data_pages.is_set(Encoding::RLE_DICTIONARY)
        );
    }
    assert_same(&by_kernels(open(&file)), &batch);
}

#[test]
fn null_rows_hold_zero_or_nothing() {
    let mut random = Rng::with_seed(4);
    let batch = batch(
        [DataType::Int64, DataType::Utf8].map(|kind| column(&mut random, &kind, 3000, 40, 0.5)),
    );
    for dictionary in [false, true] {
        let table = open(&write(&batch, snappy().set_dictionary_enabled(dictionary)))
            .with_fallback(false)
            .read_all()
            .unwrap();
        let ours = table.to_host().unwrap().remove(0);
        let (numbers, strings) =
            (ours.column(0).as_primitive::<Int64Type>(), ours.column(1).as_string::<i32>());
        assert!(numbers.null_count() > 0 && strings.null_count() > 0);
        assert!((0..3000).all(|row| numbers.is_valid(row) || numbers.values()[row] == 0));
        assert!((0..3000).all(|row| strings.is_valid(row) || strings.value_length(row) == 0));
    }
}

#[test]
fn decimals_in_byte_arrays() {
    let file = |values: &[&[u8]]| {
        let body = values.iter().flat_map(|value| prefixed(value)).collect();
        Handmade::new("required binary a (DECIMAL(38, 2))")
            .page(values.len(), Encoding::PLAIN, body)
            .finish()
    };
    let ours = by_kernels(open(&file(&[
        &[],
        &[0x7f],
        &[0x80],
        &[1, 0],
        &[0xff, 0, 0, 0, 1],
        &[0xff; 16],
    ])));
    assert_eq!(
        ours.column(0).as_primitive::<Decimal128Type>().values(),
        &[0, 127, -128, 256, 1 - (1 << 32), -1]
    );
    assert!(corruption(open(&file(&[&[1; 17]]))).1.contains("wider"));
}

fn int96_file(values: &[(i32, i64)]) -> bytes::Bytes {
    let body = values.iter().flat_map(|(days, nanos)| {
        [&nanos.to_le_bytes()[..], &(days + 2_440_588).to_le_bytes()].concat()
    });
    Handmade::new("required int96 a").page(values.len(), Encoding::PLAIN, body.collect()).finish()
}

#[test]
fn int96_up_to_the_limits_of_nanoseconds() {
    let file =
        int96_file(&[(0, 1), (-1, 5), (106_751, 85_636_854_775_807), (-106_752, 763_145_224_192)]);
    for ours in [by_kernels(open(&file)), downloaded(&open_on(&file, cpu()).read_all().unwrap())] {
        let expected = [1, 5 - 86_400_000_000_000, i64::MAX, i64::MIN];
        assert_eq!(ours.column(0).as_primitive::<TimestampNanosecondType>().values(), &expected);
    }
}

#[test]
fn int96_that_overflows_nanoseconds_needs_a_coarser_unit() {
    for value in
        [(106_751, 85_636_854_775_808), (-106_752, 763_145_224_191), (2_932_896, 123_456_789)]
    {
        let file = int96_file(&[(0, 0), value]);
        for backend in [backend(), cpu()] {
            let error = open_on(&file, backend).read_all().unwrap_err();
            assert!(
                matches!(&error, Error::Unsupported { problem, .. } if problem.contains("with_int96_unit")),
                "{error}"
            );
        }
        for unit in [TimeUnit::Second, TimeUnit::Millisecond, TimeUnit::Microsecond] {
            let schema = Schema::new(vec![Field::new("a", DataType::Timestamp(unit, None), false)]);
            let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
            let stock = ParquetRecordBatchReaderBuilder::try_new_with_options(
                file.clone(),
                options.clone(),
            )
            .unwrap();
            let (expected, by_schema) = (
                collect(stock.build().unwrap()),
                ParquetReaderBuilder::try_new_with_options(file.clone(), backend(), options),
            );
            assert_same(&by_kernels(by_schema.unwrap()), &expected);
            assert_same(&by_kernels(open(&file).with_int96_unit(unit)), &expected);
        }
    }
}
