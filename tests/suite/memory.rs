//! What reads hold, and how they go on when the device is short of memory. Always on the emulator.

use std::assert_matches;
use std::sync::Arc;

use arrow_array::types::{Int32Type, Int64Type};
use arrow_array::{
    Array, ArrayRef, DictionaryArray, FixedSizeListArray, Int32Array, Int64Array, ListArray,
    RecordBatch, StringArray, StructArray,
};
use arrow_buffer::OffsetBuffer;
use arrow_ipc::CompressionType;
use arrow_ipc::writer::IpcWriteOptions;
use arrow_schema::Field;
use bytes::Bytes;
use gpudecode::{Comparison, DeviceReader, Dictionaries, Error, ParquetReaderBuilder, Predicate};
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::arrow::arrow_writer::{ArrowWriter, ArrowWriterOptions};
use parquet::basic::Compression::{LZ4_RAW, SNAPPY, UNCOMPRESSED, ZSTD};
use parquet::basic::Encoding::PLAIN;
use parquet::file::metadata::ParquetStatisticsPolicy;
use parquet::file::properties::{EnabledStatistics, WriterPropertiesBuilder};

use crate::support::checks::{VERSIONS, pushed};
use crate::support::handmade::*;
use crate::support::observed::observed;
use crate::support::*;

const BUDGET: usize = 4 << 20;

/// About 100 bytes a row, and the lists only in the last third.
fn wide_rows(rows: usize) -> RecordBatch {
    let numbers = Int64Array::from_iter_values(0..rows as i64);
    let texts = StringArray::from_iter_values((0..rows).map(|row| format!("{:040}", row * 7919)));
    let items = |row: usize| {
        (0..if row > rows * 2 / 3 { row % 40 } else { 0 })
            .map(move |item| Some((row + item) as i64))
    };
    let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(
        (0..rows).map(|row| (row % 9 > 0).then(|| items(row))),
    );
    batch([Arc::new(numbers) as ArrayRef, Arc::new(texts), Arc::new(lists)])
}

fn small_pages() -> WriterPropertiesBuilder {
    snappy()
        .set_dictionary_enabled(false)
        .set_data_page_size_limit(60_000)
        .set_write_batch_size(100)
}

fn without_indexes(properties: WriterPropertiesBuilder) -> WriterPropertiesBuilder {
    properties.set_statistics_enabled(EnabledStatistics::None).set_offset_index_disabled(true)
}

/// Returns the number of batches.
fn assert_streams(mut reader: DeviceReader, expected: &RecordBatch) -> usize {
    let (mut row, mut batches) = (0, 0);
    for batch in &mut reader {
        let batch = batch.unwrap().to_host().unwrap();
        assert_same(&batch, &expected.slice(row, batch.num_rows()));
        (row, batches) = (row + batch.num_rows(), batches + 1);
    }
    assert_eq!(row, expected.num_rows());
    assert!(reader.report().kernel_launches > 0);
    batches
}

#[test]
fn one_large_row_group_streams_within_the_budget() {
    let batch = wide_rows(150_000);
    let [v1, v2] =
        VERSIONS.map(|version| small_pages().set_writer_version(version).set_encoding(PLAIN));
    for properties in [v1.clone(), without_indexes(v1), without_indexes(v2)] {
        let file = write(&batch, properties);
        let (seen, backend) = observed(with_limits(&format!("streaming_bytes={BUDGET}")));
        let builder = open_on(&file, &backend).with_fallback(false).with_batch_size(100_000);
        assert!(
            builder.metadata().num_row_groups() == 1
                && builder.plan().unwrap().output_bytes > 3 * BUDGET
        );
        let batches = assert_streams(builder.clone().build_on_device().unwrap(), &batch);
        assert!((6..30).contains(&batches), "{batches}");
        let from_pushes = pushed(builder.build_push_decoder().unwrap(), &file);
        assert_eq!(from_pushes.iter().map(RecordBatch::num_rows).sum::<usize>(), batch.num_rows());
        let most = seen.lock().most_device_bytes;
        assert!(most <= BUDGET, "{most}");
    }
}

#[test]
fn leaves_whose_pages_start_at_different_rows_stream_within_the_budget() {
    let items = StructArray::from(wide_rows(150_000));
    let field = |array: &dyn Array| Arc::new(Field::new("item", array.data_type().clone(), true));
    let lengths = (0..50_000).map(|row| [3, 0, 5, 4][row % 4]);
    let is_valid = (0..50_000).map(|row| row % 8 != 1).collect();
    let (offsets, shared) = (OffsetBuffer::from_lengths(lengths), Arc::new(items.clone()));
    let lists = ListArray::new(field(&items), offsets, shared.clone(), Some(is_valid));
    let fixed = FixedSizeListArray::new(field(&items), 3, shared.clone(), None);
    for column in [shared as ArrayRef, Arc::new(lists), Arc::new(fixed)] {
        let batch = batch([column]);
        let properties = small_pages().set_write_batch_size(7).set_data_page_row_count_limit(2000);
        for properties in [properties.clone(), without_indexes(properties)] {
            let (seen, backend) = observed(with_limits(&format!("streaming_bytes={BUDGET}")));
            let builder = open_on(&write(&batch, properties), &backend).with_fallback(false);
            assert!(builder.plan().unwrap().output_bytes > 3 * BUDGET);
            let batches = assert_streams(builder.build_on_device().unwrap(), &batch);
            let most = seen.lock().most_device_bytes;
            assert!(
                (6..60).contains(&batches) && most <= BUDGET,
                "{batches} batches, {most} bytes"
            );
        }
    }
}

#[test]
fn the_rows_of_large_pages_are_counted_under_every_codec() {
    let random = &mut fastrand::Rng::with_seed(0);
    // The levels of the first take a few hundred bytes of a page, and those of the second over 16 KiB.
    for (most_items, rows) in [(2000, 600), (3, 600_000)] {
        let lists = ListArray::from_iter_primitive::<Int32Type, _, _>((0..rows).map(|_| {
            Some((0..random.usize(1..most_items)).map(|_| Some(random.i32(..))).collect::<Vec<_>>())
        }));
        let batch = batch([Arc::new(lists) as ArrayRef]);
        for codec in [UNCOMPRESSED, SNAPPY, ZSTD(Default::default()), LZ4_RAW] {
            let properties = without_indexes(snappy().set_compression(codec))
                .set_dictionary_enabled(false)
                .set_write_batch_size(20)
                .set_data_page_row_count_limit(rows)
                .set_data_page_size_limit(600_000);
            let reader = open_on(&write(&batch, properties), splitting()[0]).with_fallback(false);
            let batches = assert_streams(reader.build_on_device().unwrap(), &batch);
            assert!(batches >= 3, "{codec}: {batches}");
        }
    }
}

#[test]
fn a_row_group_is_cut_only_where_a_page_starts_a_row() {
    // Pages of 1,000 items, in rows of 1,500.
    let mut file = Handmade::new("repeated int32 a");
    for page in 0..30 {
        let repetitions: Vec<u32> =
            (0..1000).map(|item| u32::from((page * 1000 + item) % 1500 > 0)).collect();
        let levels = [prefixed(&packed_run(&repetitions, 1)), prefixed(&repeated_run(1000, 1, 1))];
        file = file.page(
            1000,
            PLAIN,
            [levels.concat(), plain_i32(page * 1000..page * 1000 + 1000)].concat(),
        );
    }
    file.rows = 20;
    let file = file.finish();
    let reader = open_on(&file, splitting()[0]).with_fallback(false).build_on_device().unwrap();
    assert_eq!(assert_streams(reader, &stock(&file)), 10);
}

#[test]
fn strings_that_the_footer_does_not_foretell_are_not_decoded_far_ahead() {
    const ROWS: usize = 3000;
    let entries = StringArray::from_iter_values(["a", "b"].map(|letter| letter.repeat(1000)));
    let codes = Int32Array::from_iter_values((0..8 * ROWS as i32).map(|row| row % 2));
    // This column is what makes each row group a pass.
    let padding =
        arrow_array::FixedSizeBinaryArray::new(400, vec![0u8; 8 * ROWS * 400].into(), None);
    let batch = batch([
        Arc::new(DictionaryArray::<Int32Type>::new(codes, Arc::new(entries))) as ArrayRef,
        Arc::new(padding),
    ]);
    let properties = without_indexes(snappy()).set_max_row_group_row_count(Some(ROWS));
    let options = ArrowWriterOptions::new()
        .with_properties(properties.build())
        .with_skip_arrow_metadata(true);
    let mut writer =
        ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options).unwrap();
    writer.write(&batch).unwrap();
    let file = Bytes::from(writer.into_inner().unwrap());
    let without_sizes =
        ArrowReaderOptions::new().with_size_stats_policy(ParquetStatisticsPolicy::SkipAll);
    let (seen, backend) = observed(with_limits(&format!("streaming_bytes={BUDGET}")));
    let builder =
        ParquetReaderBuilder::try_new_with_options(file.clone(), &backend, without_sizes).unwrap();
    let builder = builder.with_dictionaries(Dictionaries::Decode).with_fallback(false);
    assert_eq!(assert_streams(builder.build_on_device().unwrap(), &stock(&file)), 8);
    let most = seen.lock().most_device_bytes;
    assert!(most <= BUDGET + ROWS * 1000, "{most}");
}

#[test]
fn reads_shrink_to_the_memory_that_there_is() {
    let batch = wide_rows(40_000);
    let file = write(&batch, small_pages());
    let batches: Vec<_> = (0..40).map(|index| batch.slice(index * 1000, 1000)).collect();
    let options = IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME));
    let ipc = write_ipc(&batches, options.unwrap(), false);
    let (seen, backend) = observed(backend_builder());
    let late = Predicate::compare("c0", Comparison::GreaterOrEqual, 10);
    let builders: [(gpudecode::AnyReaderBuilder, _); 3] = [
        (open_on(&file, &backend).into(), 0..40_000),
        (
            open_on(&file, &backend).with_predicate(late).with_offset(5).with_limit(100).into(),
            15..115,
        ),
        (open_ipc(&ipc, &backend).into(), 0..40_000),
    ];
    for (builder, rows) in builders {
        let builder = builder.with_fallback(false);
        {
            let mut seen = seen.lock();
            (seen.capacity, seen.most_device_bytes, seen.failures) = (None, 0, 0);
        }
        drop(builder.clone().read_all().unwrap());
        let plenty = seen.lock().most_device_bytes;
        seen.lock().capacity = Some(plenty * 4 / 5);
        assert_same(
            &downloaded(&builder.clone().read_all().unwrap()),
            &batch.slice(rows.start, rows.len()),
        );
        assert!(seen.lock().failures > 0);

        seen.lock().capacity = Some(1 << 20);
        let result = builder.plan().unwrap().output_bytes;
        assert_matches!(builder.read_all(), Err(Error::OutOfMemory { bytes }) if bytes == result);
        assert_eq!(seen.lock().device_bytes, 0);
    }
}

#[test]
fn pools_give_memory_back_on_request() {
    let (batch, file) = crate::reader::sample(3000);
    let (seen, backend) = observed(backend_builder().with_isolated_buffers(false));
    let held = || Some(seen.lock()).map(|seen| (seen.device_bytes, seen.pinned_bytes)).unwrap();
    for _ in 0..2 {
        let table = open_on(&file, &backend).read_all().unwrap();
        assert!(held().0 > 4 << 20 && held().1 > 4 << 20);
        backend.release_memory().unwrap();
        assert!(held().0 < 1 << 20 && held().1 == 0);
        assert_same(&downloaded(&table), &batch);
    }
    backend.release_memory().unwrap();
    assert_eq!(held(), (0, 0));
}
