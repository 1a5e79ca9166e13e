//! Which rows a read returns, and which bytes it reads for them.

use std::assert_matches;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_array::*;
use arrow_schema::{ArrowError, DataType};
use bytes::Bytes;
use gpudecode::Comparison::{self, *};
use gpudecode::{Error, Literal, ParquetReaderBuilder, Predicate, Reason, Route, Routing};
use itertools::Itertools;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{
    ArrowPredicateFn, ArrowReaderMetadata, ArrowReaderOptions, RowFilter, RowSelection,
};
use parquet::errors::ParquetError;
use parquet::file::metadata::{PageIndexPolicy, ParquetMetaDataBuilder};
use parquet::file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder};
use parquet::file::reader::{ChunkReader, Length};
use parquet::file::statistics::Statistics;

use crate::support::*;

struct Counting(Bytes, Arc<AtomicUsize>);

impl Length for Counting {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }
}

impl ChunkReader for Counting {
    type T = <Bytes as ChunkReader>::T;

    fn get_read(&self, _: u64) -> Result<Self::T, ParquetError> {
        unreachable!("only ranges are read")
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        self.1.fetch_add(length, Ordering::Relaxed);
        self.0.get_bytes(start, length)
    }
}

const ROWS: usize = 200_000;

/// Row numbers, the same scrambled and doubled, and lists of them, in 4 row groups of 10 pages.
fn numbered(properties: WriterPropertiesBuilder) -> (RecordBatch, Bytes) {
    let rows = 0..ROWS as i32;
    let batch = batch([
        Arc::new(Int32Array::from_iter_values(rows.clone())) as ArrayRef,
        Arc::new(Int64Array::from_iter_values(
            rows.clone().map(|row| i64::from(row) * 7919 % ROWS as i64 * 2),
        )),
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(
            rows.map(|row| Some(vec![Some(row); row as usize % 3])),
        )),
    ]);
    let properties = properties
        .set_dictionary_enabled(false)
        .set_max_row_group_row_count(Some(ROWS / 4))
        .set_write_batch_size(1000)
        .set_data_page_row_count_limit(ROWS / 40);
    let file = write(&batch, properties);
    (batch, file)
}

/// The result of kernels, and the bytes read after the footer.
fn counted(
    file: &Bytes,
    choose: impl FnOnce(ParquetReaderBuilder) -> ParquetReaderBuilder,
) -> (RecordBatch, usize) {
    let count = Arc::default();
    let builder =
        ParquetReaderBuilder::try_new(Counting(file.clone(), Arc::clone(&count)), backend())
            .unwrap();
    count.store(0, Ordering::Relaxed);
    let table = choose(builder).with_fallback(false).read_all().unwrap();
    (downloaded(&table), count.load(Ordering::Relaxed))
}

fn between(rows: Range<i32>) -> Predicate {
    Predicate::compare("c0", GreaterOrEqual, rows.start)
        .and(Predicate::compare("c0", Less, rows.end))
}

#[test]
fn only_the_pages_with_wanted_rows_are_read() {
    let (batch, file) = numbered(WriterProperties::builder());
    let selection =
        RowSelection::from_consecutive_ranges([61_000..61_010, 61_010..62_000].into_iter(), ROWS);
    for (ours, bytes) in [
        counted(&file, |builder| builder.with_predicate(between(61_000..62_000))),
        counted(&file, |builder| builder.with_row_selection(selection)),
        counted(&file, |builder| builder.with_offset(61_000).with_limit(1000)),
    ] {
        assert_same(&ours, &batch.slice(61_000, 1000));
        assert!(bytes < file.len() / 28, "{bytes} of {}", file.len());
    }
}

#[test]
fn without_a_page_index_statistics_skip_row_groups_and_headers_skip_pages() {
    let properties = WriterProperties::builder().set_statistics_enabled(EnabledStatistics::Chunk);
    let (batch, file) = numbered(properties.set_offset_index_disabled(true));
    let (ours, bytes) = counted(&file, |builder| builder.with_predicate(between(61_000..62_000)));
    assert_same(&ours, &batch.slice(61_000, 1000));
    assert!(bytes < file.len() * 3 / 10);
    let (ours, bytes) = counted(&file, |builder| {
        builder.with_columns(["c0", "c1"]).unwrap().with_offset(61_000).with_limit(9)
    });
    assert_same(&ours, &batch.project(&[0, 1]).unwrap().slice(61_000, 9));
    assert!(bytes < file.len() / 40);
}

#[test]
fn bloom_filters_rule_out_values_within_the_bounds() {
    let properties = WriterProperties::builder().set_column_bloom_filter_fpp("c1".into(), 0.001);
    let (batch, file) = numbered(properties);
    let filters = 4 << 17;
    let (ours, bytes) =
        counted(&file, |builder| builder.with_predicate(Predicate::is_in("c1", [100_001, 7])));
    assert!(ours.num_rows() == 0 && bytes < filters + 1000, "{bytes}");
    let (ours, bytes) =
        counted(&file, |builder| builder.with_predicate(Predicate::compare("c1", Equal, 2 * 7919)));
    assert_same(&ours, &batch.slice(1, 1));
    assert!(bytes < filters + file.len() / 4);
}

#[test]
fn a_stream_stops_at_its_limit_and_goes_on_past_passes_without_rows() {
    let (batch, file) =
        numbered(WriterProperties::builder().set_statistics_enabled(EnabledStatistics::None));
    let count = Arc::<AtomicUsize>::default();
    let builder = ParquetReaderBuilder::try_new(
        Counting(file.clone(), count.clone()),
        &cramped(1).build().unwrap(),
    );
    let builder = builder.unwrap().with_columns(["c1"]).unwrap().with_routing(Routing::Gpu);
    let mut reader = builder
        .with_predicate(between(99_990..ROWS as i32))
        .with_offset(3)
        .with_limit(5)
        .build()
        .unwrap();
    assert_same(&reader.next().unwrap().unwrap(), &batch.project(&[1]).unwrap().slice(99_993, 5));
    assert!(reader.next().is_none() && count.load(Ordering::Relaxed) < 12 * ROWS * 3 / 4);
    let report = reader.report();
    assert_eq!(
        (report.rows, report.columns.iter().map(|column| &column.name[..]).collect_vec()),
        (5, vec!["c1", "c0"])
    );
}

#[test]
fn push_decoder_asks_only_for_indexed_pages_with_wanted_rows() {
    let (batch, file) = numbered(WriterProperties::builder());
    let options = ArrowReaderOptions::new().with_page_index_policy(PageIndexPolicy::Required);
    let builder = ParquetReaderBuilder::from_metadata(
        ArrowReaderMetadata::load(&file, options).unwrap(),
        backend(),
    );
    let mut decoder = builder
        .unwrap()
        .with_predicate(between(49_000..52_000))
        .with_offset(10)
        .build_push_decoder()
        .unwrap();
    let DecodeResult::NeedsData(ranges) = decoder.try_decode().unwrap() else {
        panic!("it has no bytes")
    };
    let parts = ranges
        .iter()
        .map(|range| file.slice(range.start as usize..range.end as usize))
        .collect_vec();
    assert!(parts.iter().map(Bytes::len).sum::<usize>() < file.len() / 18);
    decoder.push_ranges(ranges, parts).unwrap();
    let DecodeResult::Data(ours) = decoder.try_decode().unwrap() else {
        panic!("it has all bytes")
    };
    assert_same(&ours.to_host().unwrap(), &batch.slice(49_010, 2990));
}

#[test]
fn row_filters_run_on_the_host_and_say_so() {
    let (batch, file) = numbered(WriterProperties::builder());
    let filtered = |answer: fn(RecordBatch) -> Result<BooleanArray, ArrowError>| {
        let first = ProjectionMask::roots(open(&file).parquet_schema(), [0]);
        open(&file)
            .with_row_filter(RowFilter::new(vec![Box::new(ArrowPredicateFn::new(first, answer))]))
    };
    let late = filtered(|batch| {
        Ok(batch
            .column(0)
            .as_primitive::<Int32Type>()
            .iter()
            .map(|row| (row > Some(77_000)).then_some(true))
            .collect())
    });
    let table = late.clone().with_limit(50).read_all().unwrap();
    assert_same(&downloaded(&table), &batch.slice(77_001, 50));
    let routes = table.report().columns.iter().map(|column| (column.route, column.reason.clone()));
    assert_eq!(
        routes.collect_vec(),
        [(Route::Cpu, Some(Reason::RowFilter)), (Route::Gpu, None), (Route::Gpu, None)]
    );
    assert_matches!(late.with_fallback(false).plan(), Err(Error::FallbackForbidden { .. }));
    let failing = filtered(|_| Err(ArrowError::DivideByZero)).read_all().unwrap_err();
    assert!(failing.to_string().contains("row filter failed"), "{failing}");
    assert!(
        filtered(|_| Ok(vec![true].into()))
            .read_all()
            .unwrap_err()
            .to_string()
            .contains("1 answers")
    );
}

/// The rows that pass, the same on each device, with each row a row group and with one for all.
#[track_caller]
fn passing(column: &ArrayRef, comparison: Comparison, literal: impl Into<Literal>) -> Vec<i32> {
    let batch = batch([
        Arc::new(Int32Array::from_iter_values(0..column.len() as i32)) as ArrayRef,
        column.clone(),
    ]);
    let predicate = Predicate::compare("c1", comparison, literal);
    let results =
        [1, 2, 99].into_iter().cartesian_product([backend(), cpu()]).map(|(rows, backend)| {
            let properties = snappy()
                .set_max_row_group_row_count(Some(rows))
                .set_statistics_truncate_length(Some(2));
            let file = write(
                &batch,
                properties.set_bloom_filter_enabled(true).set_bloom_filter_max_ndv(9),
            );
            let table =
                open_on(&file, backend).with_predicate(predicate.clone()).read_all().unwrap();
            downloaded(&table).column(0).as_primitive::<Int32Type>().values().to_vec()
        });
    results.into_iter().all_equal_value().unwrap()
}

#[test]
fn nan_zeros_and_infinities() {
    let floats: ArrayRef = Arc::new(Float64Array::from(vec![
        Some(1.0),
        Some(f64::NAN),
        Some(-0.0),
        Some(-f64::NAN),
        None,
        Some(f64::NEG_INFINITY),
        Some(0.1),
    ]));
    for kind in [DataType::Float16, DataType::Float32, DataType::Float64] {
        let column = &arrow_cast::cast(&floats, &kind).unwrap();
        assert_eq!(passing(column, NotEqual, 1), [1, 2, 3, 5, 6]);
        assert_eq!(passing(column, Equal, 0.0), [2]);
        assert_eq!(passing(column, Less, 0), [5]);
        assert_eq!(passing(column, Greater, -1e300), [0, 2, 6]);
        assert_eq!(passing(column, LessOrEqual, f64::NAN), [0; 0]);
        assert_eq!(passing(column, Equal, 0.1).len(), usize::from(kind == DataType::Float64));
    }
}

#[test]
fn literals_between_and_beyond_a_types_values() {
    let bytes: &ArrayRef = &(Arc::new(Int8Array::from(vec![-128, -3, -2, 2, 3, 127])) as _);
    assert_eq!(passing(bytes, Less, 2.5), [0, 1, 2, 3]);
    assert_eq!(passing(bytes, GreaterOrEqual, -2.5), [2, 3, 4, 5]);
    assert_eq!(passing(bytes, Equal, 2.5), [0; 0]);
    assert_eq!(passing(bytes, Equal, 256 + 2), [0; 0]);
    assert_eq!(passing(bytes, Greater, 1e-300), [3, 4, 5]);
    assert_eq!(passing(bytes, Less, f64::INFINITY).len(), 6);
    assert_eq!(passing(bytes, Greater, i128::MIN).len(), 6);
    let unsigned: &ArrayRef = &(Arc::new(UInt64Array::from(vec![1, u64::MAX, 1 << 63, 2])) as _);
    assert_eq!(passing(unsigned, Greater, 2), [1, 2]);
    assert_eq!(passing(unsigned, Equal, 2f64.powi(63)), [2]);
    assert_eq!(passing(unsigned, LessOrEqual, -1), [0; 0]);
    let cents = Decimal128Array::from(vec![-5, 5, 6, 500]).with_precision_and_scale(30, 2).unwrap();
    let cents: &ArrayRef = &(Arc::new(cents) as _);
    assert_eq!(passing(cents, Equal, 0.05), [1]);
    assert_eq!(passing(cents, Equal, -0.05), [0]);
    assert_eq!(passing(cents, Greater, 0.055), [2, 3]);
    assert_eq!(passing(cents, GreaterOrEqual, 5), [3]);
    let days: &ArrayRef = &(Arc::new(Date32Array::from(vec![-1, 0, 1])) as _);
    assert_eq!(passing(days, Greater, Literal::LocalTime(-1)), [1, 2]);
}

#[test]
fn bounds_that_were_cut_short() {
    let words: &ArrayRef =
        &(Arc::new(StringArray::from(vec!["abz", "ab", "abc", "é語", "", "ab\0"])) as _);
    assert_eq!(passing(words, Equal, "abc"), [2]);
    assert_eq!(passing(words, Greater, "ab"), [0, 2, 3, 5]);
    assert_eq!(passing(words, NotEqual, "ab"), [0, 2, 3, 4, 5]);
    assert_eq!(passing(words, GreaterOrEqual, "é語"), [3]);
    assert_eq!(passing(words, LessOrEqual, ""), [4]);
}

#[test]
fn old_statistics_in_signed_order_are_not_trusted() {
    let batch = batch([Arc::new(StringArray::from(vec!["é", "a", "ü", "z"])) as ArrayRef]);
    let file = write(&batch, snappy().set_statistics_enabled(EnabledStatistics::Chunk));
    let mut builder =
        ParquetMetaDataBuilder::new_from_metadata(open(&file).metadata().as_ref().clone());
    let mut groups = builder.take_row_groups();
    // By signed bytes, "aé" is less than "aa", which is no bound at all in our order.
    let bounds = Statistics::byte_array(Some("aé".into()), Some("z".into()), None, Some(0), true);
    groups[0].columns_mut()[0] =
        groups[0].column(0).clone().into_builder().set_statistics(bounds).build().unwrap();
    let metadata = ArrowReaderMetadata::try_new(
        builder.set_row_groups(groups).build().into(),
        Default::default(),
    );
    let ours = ParquetReaderBuilder::new_with_metadata(file, metadata.unwrap(), backend()).unwrap();
    assert_same(
        &by_kernels(ours.with_predicate(Predicate::compare("c0", Equal, "a"))),
        &batch.slice(1, 1),
    );
}

#[test]
fn predicates_that_do_not_fit_the_file() {
    let file = crate::reader::sample(10).1;
    for (predicate, expected) in [
        (Predicate::is_null("absent"), "no column \"absent\""),
        (Predicate::compare("c0", Less, "text"), "\"c0\" of type Int64 cannot be compared"),
        (Predicate::is_in("c1", [1.5]), "cannot be compared"),
    ] {
        let error = open(&file).with_predicate(predicate).plan().unwrap_err();
        assert!(
            matches!(&error, Error::InvalidArgument(text) if text.contains(expected)),
            "{error}"
        );
    }
    let rows = |predicate| open(&file).with_predicate(predicate).read_all().unwrap().num_rows();
    assert_eq!([rows(Predicate::all([])), rows(Predicate::any([]))], [10, 0]);
}
