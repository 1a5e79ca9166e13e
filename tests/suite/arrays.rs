//! `Backend::decode` against expected values, above all the dictionary rule.

use std::assert_matches;
use std::sync::Arc;

use arrow_array::types::{Int16Type, Int32Type};
use arrow_array::*;
use arrow_buffer::{Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field};
use fastrand::Rng;
use gpudecode::registry::ids;
use gpudecode::{
    DecodeOptions, Decompress, Dictionaries, Encoded, Error, Node, OutOfRange, Reason, Route,
    encode,
};
use itertools::{Itertools, iproduct};

use crate::support::arrays::{KEY_TYPES, column, flat_types, integers, unchecked_dictionary};
use crate::support::checks::nullable;
use crate::support::*;

/// On every route, from the host and from the device, and under both settings.
#[track_caller]
fn assert_decodes(encoded: impl Into<Encoded>, expected: &dyn Array, out_of_range: usize) {
    let encoded = encoded.into();
    let on_device = backend().upload_encoded(&encoded).unwrap();
    for (backend, input) in [(backend(), &encoded), (backend(), &on_device), (cpu(), &encoded)] {
        let options = DecodeOptions::default().with_fallback(!backend.has_gpu());
        let decoded = backend.decode_with(input, options).unwrap();
        assert_same(
            &nullable([on_host(&decoded.data)]),
            &nullable([expected.slice(0, expected.len())]),
        );
        assert_eq!(decoded.report.out_of_range_codes, out_of_range);
        assert_eq!(decoded.report.kernel_launches > 0, backend.has_gpu() && !expected.is_empty());
        let strict = backend.decode_with(input, options.with_out_of_range(OutOfRange::Error));
        assert_eq!(matches!(strict, Err(Error::Corrupt { .. })), out_of_range > 0);
    }
}

fn take(values: &dyn Array, rows: impl IntoIterator<Item = Option<u32>>) -> ArrayRef {
    arrow_select::take::take(values, &UInt32Array::from_iter(rows), None).unwrap()
}

/// Two values, a null and a zero, of each family of types.
fn entries() -> Vec<ArrayRef> {
    let long = "é".repeat(2048) + "!";
    let strings: ArrayRef =
        Arc::new(StringArray::from(vec![Some("thirteen byte"), Some(&long), None, Some("")]));
    let numbers: ArrayRef = Arc::new(Int8Array::from(vec![Some(-7), Some(9), None, Some(0)]));
    let bytes: ArrayRef = Arc::new(BinaryArray::from(vec![
        Some(&[0xff; 12][..]),
        Some(&[0xc3; 13]),
        None,
        Some(&[]),
    ]));
    let casts = [
        (
            &numbers,
            vec![
                DataType::Int8,
                DataType::Int16,
                DataType::Float32,
                DataType::Int64,
                DataType::Boolean,
                DataType::Decimal128(20, 2),
                DataType::Decimal256(50, 2),
            ],
        ),
        (&strings, vec![DataType::Utf8, DataType::LargeUtf8, DataType::Utf8View]),
        (&bytes, vec![DataType::Binary, DataType::LargeBinary, DataType::BinaryView]),
    ];
    let fixed = FixedSizeBinaryArray::try_from_sparse_iter_with_size(
        [Some([1; 33]), Some([2; 33]), None, Some([0; 33])].into_iter(),
        33,
    );
    let cast = casts.iter().flat_map(|(array, types)| {
        types.iter().map(|data_type| arrow_cast::cast(array, data_type).unwrap())
    });
    cast.chain([Arc::new(fixed.unwrap()) as _]).collect()
}

#[test]
fn codes_under_nulls_and_beyond_the_length() {
    let words = [1, u64::MAX, u32::MAX.into(), 0, 3, 2, u64::MAX, 1 << 7, 3, 1];
    let valid = NullBuffer::from(&[true, false, false, true, false, true, true, true, true, true]);
    let rows = [Some(1), None, None, Some(0), None, None, Some(3), Some(3), Some(3), Some(1)];
    for (values, keys) in sampled(iproduct!(entries(), KEY_TYPES)) {
        let array = unchecked_dictionary(
            &integers(&keys, &words, Some(valid.clone())),
            &values.slice(0, 3),
        );
        assert_decodes(array, &take(&values, rows), 3);
        // Long arrays are written by other kernels, with and without nulls.
        let many = |valid: Option<NullBuffer>| {
            unchecked_dictionary(&integers(&keys, &words.repeat(250), valid), &values.slice(0, 2))
        };
        let expected =
            |row: usize| Some(if words[row % 10] < 2 { words[row % 10] as u32 } else { 3 });
        assert_decodes(many(None), &take(&values, (0..2500).map(expected)), 1750);
        assert_decodes(
            many(Some((0..2500).map(|row| valid.is_valid(row % 10)).collect())),
            &take(&values, (0..2500).map(|row| expected(row).filter(|_| valid.is_valid(row % 10)))),
            1000,
        );
    }
}

#[test]
fn negative_codes_never_reach_a_long_dictionary() {
    let values = Int32Array::from_iter_values(1..=300);
    let tree = Encoded::dictionary(
        encode::plain(&Int8Array::from(vec![-1, -128, 127])),
        encode::plain(&values),
    );
    assert_decodes(tree, &Int32Array::from(vec![0, 0, 128]), 2);
}

#[test]
fn null_rows_hold_zero() {
    let codes = UInt32Array::new(vec![3_960_089_894, 0].into(), Some(vec![false, true].into()));
    let array = unchecked_dictionary(&codes, &UInt8Array::from(vec![77]));
    for backend in [backend(), cpu()] {
        assert_eq!(*backend.decode(&array).unwrap().data.buffers()[0].to_host().unwrap(), [0, 77]);
    }
    assert_decodes(array, &UInt8Array::from(vec![None, Some(77)]), 0);
}

#[test]
fn all_null_codes_with_an_empty_dictionary() {
    let codes = Int32Array::new(vec![0, -1, 5].into(), Some(NullBuffer::new_null(3)));
    for values in entries() {
        assert_decodes(
            unchecked_dictionary(&codes, &values.slice(0, 0)),
            &new_null_array(values.data_type(), 3),
            0,
        );
    }
}

#[test]
fn slices_across_tile_edges_large_then_empty_then_small() {
    let random = &mut Rng::with_seed(1);
    let picks = (0..4200)
        .map(|_| random.choice([None, Some(0), Some(0), Some(2), Some(3)]).unwrap())
        .collect_vec();
    let ends = Int16Array::from_iter_values((1..=1400).map(|run| 3 * run));
    for values in sampled(entries()) {
        let (coded, plain) = (
            unchecked_dictionary(&UInt32Array::from(picks.clone()), &values),
            take(&values, picks.clone()),
        );
        let runs: ArrayRef =
            Arc::new(RunArray::<Int16Type>::try_new(&ends, &coded.slice(0, 1400)).unwrap());
        let expanded = take(&plain, (0..4200).map(|row| Some(row / 3)));
        for (offset, len) in [
            (0, 4200),
            (7, 0),
            (1, 2),
            (1023, 1025),
            (1024, 1023),
            (1025, 1024),
            (2047, 2048),
            (2048, 2047),
            (511, 513),
            (31, 512),
        ] {
            for (encoded, expected) in [(&coded, &plain), (&runs, &expanded)] {
                let sliced_on_device = backend().upload(encoded).unwrap().slice(offset, len);
                assert_eq!(
                    &on_host(&backend().decode(&sliced_on_device).unwrap().data),
                    &expected.slice(offset, len)
                );
                assert_eq!(
                    &on_host(&backend().decode(&encoded.slice(offset, len)).unwrap().data),
                    &expected.slice(offset, len)
                );
            }
        }
    }
}

#[test]
fn dictionaries_of_more_than_16_bits() {
    let values = Int32Array::from_iter_values((0..70_000).map(|code| 3 * code + 1));
    let short = UInt16Array::from_iter_values((0..=u16::MAX).rev());
    assert_decodes(
        unchecked_dictionary(&short, &values.slice(0, 65_536)),
        &take(&values, (0..65_536).rev().map(Some)),
        0,
    );
    let wide = UInt32Array::from(vec![65_535, 65_536, 69_999, 70_000]);
    assert_decodes(
        unchecked_dictionary(&wide, &values),
        &Int32Array::from(vec![196_606, 196_609, 209_998, 0]),
        1,
    );
}

fn list_of(items: ArrayRef, lengths: &[usize]) -> ArrayRef {
    let field = Field::new_list_field(items.data_type().clone(), true);
    Arc::new(ListArray::new(
        field.into(),
        OffsetBuffer::from_lengths(lengths.to_vec()),
        items,
        None,
    ))
}

#[test]
fn only_the_rows_of_a_sliced_list_are_counted() {
    let items = unchecked_dictionary(
        &Int8Array::from(vec![9, 0, 9, 1, 9]),
        &StringArray::from(vec!["a", "b"]),
    );
    let expected = list_of(Arc::new(StringArray::from(vec!["a", "", "b"])), &[3, 0]);
    let lists = list_of(items, &[1, 3, 0, 1]);
    assert_decodes(lists.slice(1, 2), &expected, 1);
    assert_decodes(backend().upload(&lists).unwrap().slice(1, 2), &expected, 1);
}

#[test]
fn nested_values_fall_back_and_their_zero_is_empty() {
    let numbers = |values: &[i32]| Arc::new(Int32Array::from(values.to_vec())) as ArrayRef;
    let records = |values: &[i32], items, lengths: &[usize]| {
        StructArray::from(nullable([numbers(values), list_of(numbers(items), lengths)]))
    };
    let codes =
        Int64Array::new(vec![1, 2, i64::MIN, 0].into(), Some(vec![true, true, false, true].into()));
    let array = unchecked_dictionary(&codes, &records(&[5, 6], &[1, 2, 3], &[1, 2]));
    let expected =
        take(&records(&[5, 6, 0], &[1, 2, 3], &[1, 2, 0]), [Some(1), Some(2), None, Some(0)]);
    for backend in [backend(), cpu()] {
        let decoded = backend.decode(&backend.upload(&array).unwrap()).unwrap();
        assert_eq!((&on_host(&decoded.data), decoded.report.out_of_range_codes), (&expected, 1));
        assert_eq!(decoded.report.columns[0].route, Route::Cpu);
        assert_eq!(decoded.data.validity().unwrap().is_on_host(), !backend.has_gpu());
        assert_matches!(
            backend
                .decode_with(&array, DecodeOptions::default().with_out_of_range(OutOfRange::Error)),
            Err(Error::Corrupt { .. })
        );
    }
    assert_matches!(
        backend().decode_with(&array, DecodeOptions::default().with_fallback(false)),
        Err(Error::FallbackForbidden { reason: Reason::Type(_), .. })
    );
}

#[test]
fn batches_with_a_zero_length_array_among_others() {
    let words: DictionaryArray<Int32Type> =
        ["twelve bytes", "", "twelve bytes"].into_iter().collect();
    let stored = nullable([
        Arc::new(words.clone()) as _,
        list_of(Arc::new(words.slice(0, 0)), &[0, 0, 0]),
        Arc::new(words.keys().clone()) as _,
    ]);
    let plain = arrow_cast::cast(&words, &DataType::Utf8).unwrap();
    let expected =
        nullable([plain.clone(), list_of(plain.slice(0, 0), &[0, 0, 0]), stored.column(2).clone()]);
    let kept = backend()
        .decode_with(&stored, DecodeOptions::default().with_dictionaries(Dictionaries::Stored))
        .unwrap()
        .data;
    assert_same(&kept.to_host().unwrap(), &stored);
    for decoded in [backend().decode(&stored).unwrap(), backend().decode(&kept).unwrap()] {
        assert_same(&decoded.data.to_host().unwrap(), &expected);
        assert!(
            decoded.report.kernel_launches > 0
                && decoded.report.columns.iter().all(|column| column.route == Route::Gpu)
        );
    }
}

#[test]
fn output_past_32_bit_offsets_names_the_remedy() {
    let long = "x".repeat(1 << 20);
    for backend in [backend(), cpu()] {
        let error = backend
            .decode(&Encoded::constant(encode::plain(&StringArray::from(vec![&*long])), 2048))
            .unwrap_err();
        assert!(
            matches!(&error, Error::Unsupported { problem, .. } if problem.contains("large offsets or views")),
            "{error}"
        );
    }
    let views = backend()
        .decode(&Encoded::constant(encode::plain(&StringViewArray::from(vec![&*long])), 2048))
        .unwrap();
    assert_eq!(*on_host(&views.data.slice(2047, 1)), StringViewArray::from(vec![&*long]));
}

#[test]
fn every_encoder_and_its_decoders_agree() {
    let random = &mut Rng::with_seed(2);
    for data_type in sampled(flat_types()) {
        let array = column(random, &data_type, 1300, 20, 0.2);
        assert_decodes(encode::dictionary(&array, encode::bit_packed), &array, 0);
        assert_decodes(
            encode::run_end(&array, |ends| encode::delta(ends, encode::bit_packed)),
            &array,
            0,
        );
        assert_decodes(Encoded::constant(array.slice(5, 1), 600), &take(&array, [Some(5); 600]), 0);
    }
    for (data_type, nulls) in iproduct!(
        [&KEY_TYPES[..], &[DataType::Date32, DataType::Decimal64(18, 2)]].concat(),
        [0.0, 0.3]
    ) {
        let array = column(random, &data_type, 20_000, 500, nulls);
        assert_decodes(encode::bit_packed(&array), &array, 0);
        assert_decodes(encode::frame_of_reference(&array, encode::bit_packed), &array, 0);
        assert_decodes(
            encode::delta(&array, |steps| encode::zigzag(steps, encode::plain)),
            &array,
            0,
        );
    }
}

#[test]
fn decompression_on_the_host_is_reported() {
    let array = Int64Array::from_iter_values(0..999);
    let decoded = backend()
        .decode(&encode::compressed(&array, ids::ZSTD, |bytes| {
            let mut compressor = zstd::bulk::Compressor::new(1).unwrap();
            compressor.include_checksum(true).and_then(|()| compressor.compress(bytes)).unwrap()
        }))
        .unwrap();
    assert_eq!(
        (decoded.report.columns[0].decompress, &*on_host(&decoded.data)),
        (Decompress::Cpu, &array as _)
    );
}

#[test]
fn wrong_trees_fail_also_without_rows() {
    let ints = |values: &[i32]| encode::plain(&Int32Array::from(values.to_vec()));
    let floats = encode::plain(&Float32Array::from(Vec::<f32>::new()));
    let bytes = |len| Buffer::from(vec![0u8; len]);
    let cases = [
        (Node::new("nobody's", DataType::Int32, 0).into(), "\"nobody's\""),
        (Encoded::dictionary(Node::new("nobody's", DataType::Int32, 0), ints(&[])), "\"nobody's\""),
        (Encoded::compressed(DataType::Int32, 0, "nobody's", bytes(0), None), "\"nobody's\""),
        (
            Encoded::compressed(DataType::Int32, 0, ids::SNAPPY, Buffer::from([1u8, 0, 7]), None),
            "corrupt",
        ),
        (Node::new(ids::ARRAY_DICTIONARY, DataType::Int32, 0).into(), "wrong number"),
        (Encoded::dictionary(floats.clone(), ints(&[])), "not integers"),
        (Encoded::zigzag(floats), "not stored as an integer"),
        (Encoded::constant(ints(&[]), 0), "exactly one"),
        (Encoded::bit_packed(DataType::Int8, 0, bytes(0), 9, 0, None), "bit width"),
        (Encoded::bit_packed(DataType::Int8, 8, bytes(3), 3, 1, None), "too short"),
        (
            Encoded::bit_packed(DataType::Int8, 9, bytes(9), 3, 0, Some(bytes(1).into())),
            "too short",
        ),
        (Encoded::run_end(ints(&[2, 2]), ints(&[1, 2]), 0, 0), "run ends"),
        (Encoded::run_end(ints(&[-1, 5]), ints(&[1, 2]), 0, 5), "run ends"),
        (Encoded::run_end(ints(&[2, 4]), ints(&[1, 2]), 1, 4), "run ends"),
        (Encoded::run_end(ints(&[2, 4]), ints(&[1]), 0, 4), "more runs"),
        (Encoded::constant(ints(&[1]), 1 << 50), "past the limit"),
    ];
    for ((tree, expected), backend) in iproduct!(&cases, [backend(), cpu()]) {
        let error = backend.decode::<_, Encoded>(tree).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
