//! Parquet columns that stay dictionaries, or share their dictionary's bytes as views.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int32Type};
use arrow_array::{Array, ArrayRef, DictionaryArray, RecordBatch, StringArray};
use arrow_schema::DataType;
use bytes::Bytes;
use fastrand::Rng;
use gpudecode::{Dictionaries, Reason};
use itertools::Itertools;
use parquet::arrow::ArrowWriter;
use parquet::basic::Encoding::{PLAIN, RLE_DICTIONARY};

use crate::support::arrays::column;
use crate::support::handmade::*;
use crate::support::*;

#[test]
fn stored_decoded_and_preserved() {
    let strings = column(&mut Rng::with_seed(2), &DataType::Utf8, 2000, 30, 0.2);
    let keyed_type = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
    let keyed = arrow_cast::cast(&strings, &keyed_type).unwrap();
    let file = write(
        &batch([keyed.clone(), strings.clone()]),
        snappy().set_max_row_group_row_count(Some(900)),
    );
    let read = |dictionaries| by_kernels(open(&file).with_dictionaries(dictionaries));
    assert_same(&read(Dictionaries::Stored), &batch([keyed.clone(), strings.clone()]));
    assert_same(&read(Dictionaries::Preserve), &batch([keyed.clone(), keyed]));
    assert_same(&read(Dictionaries::Decode), &batch([strings.clone(), strings]));
}

#[test]
fn entries_keep_their_order_and_plain_pages_add_only_new_ones() {
    let entries = ["low", "unused", "high", "low"].map(|entry| prefixed(entry.as_bytes())).concat();
    let levels = prefixed(&packed_run(&[1, 0, 1, 1], 1));
    let values = ["higher than the others", "high", "higher than the others"]
        .map(|value| prefixed(value.as_bytes()));
    let mut file = Handmade::new("optional binary a (UTF8)")
        .dictionary(4, entries)
        .page(4, RLE_DICTIONARY, [levels.clone(), vec![2], packed_run(&[2, 3, 0], 2)].concat())
        .page(4, PLAIN, [levels, values.concat()].concat());
    file.listed_encoding = RLE_DICTIONARY;
    let ours = by_kernels(open(&file.finish()).with_dictionaries(Dictionaries::Preserve));
    let ours = ours.column(0).as_dictionary::<Int32Type>();
    assert_eq!(
        ours.values().as_string(),
        &StringArray::from(vec!["low", "unused", "high", "higher than the others"])
    );
    assert_eq!((&ours.keys().values()[..], ours.null_count()), (&[2, 0, 0, 0, 3, 0, 2, 3][..], 2));
}

fn words(row_groups: &[usize]) -> (Vec<RecordBatch>, Bytes) {
    let part = |group: &usize| {
        let words = (0..100).map(|row| format!("{group}-{row}")).collect_vec();
        batch([Arc::new(words.iter().map(String::as_str).collect::<DictionaryArray<Int8Type>>())
            as ArrayRef])
    };
    let parts = row_groups.iter().map(part).collect_vec();
    let mut writer = ArrowWriter::try_new(Vec::new(), parts[0].schema(), None).unwrap();
    for part in &parts {
        writer.write(part).unwrap();
        writer.flush().unwrap();
    }
    (parts, writer.into_inner().unwrap().into())
}

fn expanded(batches: &[RecordBatch]) -> Vec<String> {
    let strings =
        batches.iter().map(|batch| arrow_cast::cast(batch.column(0), &DataType::Utf8).unwrap());
    strings
        .flat_map(|strings| {
            strings.as_string::<i32>().iter().flatten().map(str::to_owned).collect_vec()
        })
        .collect()
}

#[test]
fn narrow_keys_span_row_groups_only_if_their_values_repeat() {
    let (parts, file) = words(&[0; 9]);
    let ours = by_kernels(open(&file));
    assert_eq!(ours.column(0).as_dictionary::<Int8Type>().values().len(), 100);
    assert_eq!(expanded(&[ours]), expanded(&parts));

    let (parts, file) = words(&[0, 1, 2, 3, 4, 5, 6, 7, 8]);
    let table = open(&file).read_all().unwrap();
    assert_eq!(table.report().columns[0].reason, Some(Reason::NarrowKeys));
    assert_eq!(expanded(&table.to_host().unwrap()), expanded(&parts));
}

#[test]
fn views_of_one_entry_share_its_bytes() {
    let strings =
        StringArray::from_iter_values((0..5000).map(|row| (row % 3).to_string().repeat(100)));
    let batch = batch([arrow_cast::cast(&strings, &DataType::Utf8View).unwrap()]);
    let table = open(&write(&batch, snappy())).with_fallback(false).read_all().unwrap();
    let sizes = table.batches()[0].columns()[0].buffers().iter().map(|buffer| buffer.len());
    assert_eq!(sizes.collect_vec(), [16 * 5000, 300]);
    assert_same(&downloaded(&table), &batch);
}
