//! Lists, structs and maps.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::{Array, ArrayRef, ListArray, RecordBatch};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, Field, Schema};
use bytes::Bytes;
use fastrand::Rng;
use gpudecode::ParquetReaderBuilder;
use itertools::{Itertools, iproduct};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Encoding::{PLAIN, RLE_DICTIONARY};

use crate::support::arrays::column;
use crate::support::checks::VERSIONS;
use crate::support::handmade::*;
use crate::support::*;

/// Repetition level, definition level and, where that is the highest, a value.
type Entry = (u32, u32);

/// Pages of integers that count up, under levels of these bit widths.
fn file(
    field: &'static str,
    widths: [usize; 2],
    highest: u32,
    rows: usize,
    pages: &[&[Entry]],
) -> Bytes {
    let (mut file, mut values) = (Handmade::new(field), 0..);
    for page in pages {
        let (repetition, definition): (Vec<_>, Vec<_>) = page.iter().copied().unzip();
        let count = definition.iter().filter(|&&level| level == highest).count();
        let levels = [packed_run(&repetition, widths[0]), packed_run(&definition, widths[1])];
        let body =
            [prefixed(&levels[0]), prefixed(&levels[1]), plain_i32(values.by_ref().take(count))];
        file = file.page(page.len(), PLAIN, body.concat());
    }
    file.rows = rows;
    file.finish()
}

const LIST: &str = "optional group a (LIST) { repeated group list { optional int32 element; } }";

fn list_file(rows: usize, pages: &[&[Entry]]) -> Bytes {
    file(LIST, [1, 2], 3, rows, pages)
}

fn lists(batch: &RecordBatch) -> Vec<Option<Vec<Option<i32>>>> {
    let rows = batch.column(0).as_list::<i32>().iter();
    rows.map(|row| Some(row?.as_primitive::<Int32Type>().iter().collect())).collect()
}

#[test]
fn rows_that_span_pages() {
    let file = list_file(
        4,
        &[&[(0, 3), (1, 2)], &[(1, 3)], &[], &[(1, 3), (0, 1), (0, 0), (0, 3)], &[(1, 2)]],
    );
    let expected = [
        Some(vec![Some(0), None, Some(1), Some(2)]),
        Some(vec![]),
        None,
        Some(vec![Some(3), None]),
    ];
    assert_eq!(lists(&by_kernels(open(&file))), expected);
}

#[test]
fn levels_that_describe_no_lists_are_refused() {
    let filled = vec![(0, 3); 1023];
    let after_span = [&filled[..], &[(0, 1), (1, 3)]].concat();
    let cases: [(usize, &[&[Entry]], &str); 9] = [
        (1, &[&[(1, 3), (0, 3)]], "levels"),
        (1, &[&[(0, 3), (1, 1)]], "levels"),
        (1, &[&[(0, 1), (1, 3)]], "levels"),
        (1, &[&[(0, 0)], &[(1, 3)]], "levels"),
        (1024, &[&after_span], "levels"),
        (1, &[&[(0, 3), (0, 3)]], "more rows"),
        (1, &[&[(0, 3)], &[(0, 0)]], "more rows"),
        (3, &[&[(0, 3), (1, 3), (0, 3)]], "fewer rows"),
        (3, &[&[]], "fewer rows"),
    ];
    for (rows, pages, expected) in cases {
        let (place, problem) = corruption(open(&list_file(rows, pages)));
        assert!(problem.contains(expected) && place.column.as_deref() == Some("a"), "{problem}");
    }
    let too_high = file(
        "required group a { repeated group b { optional int32 c; } }",
        [1, 2],
        2,
        1,
        &[&[(0, 3)]],
    );
    assert!(corruption(open(&too_high)).1.contains("levels"));
}

#[test]
fn legacy_layouts() {
    let one: &[Entry] = &[(0, 1), (1, 1), (0, 0), (0, 1)];
    let two: &[Entry] = &[(0, 2), (1, 2), (0, 0), (0, 1)];
    for (field, highest, page) in [
        ("repeated int32 a", 1, one),
        ("repeated group a { required int32 b; }", 1, one),
        ("required group a (LIST) { repeated int32 element; }", 1, one),
        ("optional group a (LIST) { repeated int32 element; }", 2, two),
        ("optional group a (LIST) { repeated group array { required int32 b; } }", 2, two),
        ("optional group a (LIST) { repeated group a_tuple { required int32 b; } }", 2, two),
        ("optional group a (MAP) { repeated group key_value { required int32 key; } }", 2, two),
        ("optional group a { repeated int32 b; }", 2, two),
    ] {
        assert_kernels_match_stock(&file(field, [1, highest as usize], highest, 3, &[page]));
    }
}

#[test]
fn fixed_size_lists_are_checked_and_null_rows_get_items() {
    let read = |page: &[Entry]| {
        let item = Field::new("element", DataType::Int32, true);
        let schema = Schema::new(vec![Field::new_fixed_size_list("a", item, 2, true)]);
        let options = ArrowReaderOptions::new().with_schema(Arc::new(schema));
        ParquetReaderBuilder::try_new_with_options(list_file(2, &[page]), backend(), options)
            .unwrap()
    };
    let pairs = by_kernels(read(&[(0, 0), (0, 3), (1, 3)]).with_routing(gpudecode::Routing::Gpu));
    let items = pairs.column(0).as_fixed_size_list().values().as_primitive::<Int32Type>();
    assert_eq!(items.iter().collect_vec(), [None, None, Some(0), Some(1)]);
    assert!(corruption(read(&[(0, 3), (0, 3), (1, 3), (1, 3)])).1.contains("fixed size"));
}

fn wrapped(random: &mut Rng, items: ArrayRef, longest: usize) -> ArrayRef {
    let (mut lengths, mut left) = (Vec::new(), items.len());
    while left > 0 {
        left -= *lengths.push_mut(random.usize(..=longest).min(left));
    }
    let nulls = NullBuffer::from_iter(lengths.iter().map(|&length| length > 0 || random.bool()));
    let field = Arc::new(Field::new_list_field(items.data_type().clone(), true));
    Arc::new(ListArray::new(field, OffsetBuffer::from_lengths(lengths), items, Some(nulls)))
}

#[test]
fn lists_of_lists_twenty_deep() {
    let mut random = Rng::with_seed(1);
    let items = column(&mut random, &DataType::Utf8, 3000, 50, 0.2);
    let batch = batch([(0..20).fold(items, |items, _| wrapped(&mut random, items, 2))]);
    assert_same(&by_kernels(open(&write(&batch, snappy()))), &batch);
}

#[test]
fn long_lists_across_waves() {
    let mut random = Rng::with_seed(2);
    let backend = cramped(2 << 20).build().unwrap();
    let kinds = [DataType::Int32, DataType::Utf8View, DataType::Utf8];
    for ((kind, dictionary), version) in iproduct!(kinds.iter().zip([true, true, false]), VERSIONS)
    {
        let items = column(&mut random, kind, 150_000, 9000, if dictionary { 0.0 } else { 0.1 });
        let items = arrow_select::take::take(
            &items,
            &arrow_array::UInt32Array::from_iter_values(
                (0..600_000).map(|_| random.u32(..150_000)),
            ),
            None,
        );
        let items = items.unwrap().slice(0, if dictionary { 600_000 } else { 50_000 });
        let batch = batch([wrapped(&mut random, items, 1000)]);
        let properties = parquet::file::properties::WriterProperties::builder()
            .set_writer_version(version)
            .set_dictionary_enabled(dictionary)
            .set_data_page_size_limit(30_000);
        let file = write(&batch, properties);
        assert!(file.len() > 600_000);
        assert_same(&by_kernels(open_on(&file, &backend)), &batch);
    }
}

#[test]
fn parts_of_structs_and_maps() {
    let file = write(&crate::fallback::nested(100), snappy());
    let project =
        |leaves: &[usize]| ProjectionMask::leaves(open(&file).parquet_schema(), leaves.to_vec());
    let stock = ParquetRecordBatchReaderBuilder::try_new(file.clone()).unwrap();
    let expected = collect(stock.with_projection(project(&[0, 3, 5])).build().unwrap());
    assert_same(&by_kernels(open(&file).with_projection(project(&[0, 3, 5]))), &expected);
    let only_keys = open(&file).with_projection(project(&[7])).read_all().unwrap_err();
    assert!(only_keys.to_string().contains("partial projection"), "{only_keys}");
}

#[test]
#[ignore = "takes 5 GB of memory"]
fn large_lists_of_strings_split_between_rows() {
    const ROWS: usize = 2100;
    let entry = vec![b'a'; 1 << 19];
    let levels =
        |row: usize| if row % 50 == 7 { vec![(0, 0)] } else { vec![(0, 3), (1, 2), (1, 3)] };
    let (repetition, definition): (Vec<_>, Vec<_>) = (0..ROWS).flat_map(levels).unzip();
    let levels =
        [packed_run(&repetition, 1), packed_run(&definition, 2)].map(|runs| prefixed(&runs));
    let mut file = Handmade::new(
        "optional group a (LIST) { repeated group list { optional binary element; } }",
    )
    .dictionary(1, prefixed(&entry))
    .page(
        repetition.len(),
        RLE_DICTIONARY,
        [levels.concat(), vec![0], repeated_run(2 * ROWS, 0, 0)].concat(),
    );
    file.rows = ROWS;
    let table = open(&file.finish()).with_fallback(false).read_all().unwrap();
    assert_eq!((table.batches().len(), table.num_rows()), (2, ROWS));
    let rows = table
        .batches()
        .iter()
        .flat_map(|batch| (0..batch.num_rows()).map(|row| batch.slice(row, 1)));
    for (row, batch) in rows.enumerate() {
        let list = on_host(&batch.columns()[0]);
        let items = list.as_list::<i32>().iter().exactly_one().ok().unwrap();
        let expected = [Some(&entry[..]), None, Some(&entry[..])];
        assert_eq!(
            items.map(|items| items.as_binary::<i32>().iter().eq(expected)),
            (row % 50 != 7).then_some(true)
        );
    }
}

#[test]
#[ignore = "takes minutes on the emulator"]
fn lists_split_where_their_items_overflow() {
    const ITEMS: usize = (1 << 30) + 1;
    let repetition = [repeated_run(1, 0, 1), repeated_run(ITEMS - 1, 1, 1)].concat();
    let body = [prefixed(&repetition), prefixed(&repeated_run(ITEMS, 1, 1))].concat();
    let mut file = Handmade::new("repeated int32 a (UNKNOWN)")
        .page(ITEMS, PLAIN, body.clone())
        .page(ITEMS, PLAIN, body);
    file.rows = 2;
    let table = open(&file.finish()).with_fallback(false).read_all().unwrap();
    let lists = table.batches().iter().map(|batch| on_host(&batch.columns()[0]));
    assert_eq!(
        lists.map(|lists| lists.as_list::<i32>().offsets().to_vec()).collect_vec(),
        [[0, ITEMS as i32]; 2]
    );
}
