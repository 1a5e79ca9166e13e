//! What a program that uses arrow-rs's readers, or does its own I/O, gets.

use std::assert_matches;
use std::io::Cursor;
use std::ops::Range;
use std::sync::Arc;

use arrow_array::types::Int8Type;
use arrow_array::{
    ArrayRef, DictionaryArray, Int32Array, ListArray, RecordBatch, RecordBatchIterator, StringArray,
};
use arrow_ipc::CompressionType;
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_ipc::writer::{DictionaryHandling, IpcWriteOptions};
use arrow_schema::ArrowError;
use bytes::Bytes;
use futures_util::TryStreamExt;
use gpudecode::{
    AnyReaderBuilder, DecodeOn, DeviceBatch, Error, IpcFileReader, IpcStreamReader, Limits,
    ParquetReaderBuilder, PushDecoder, Reason, Route,
};
use itertools::Itertools;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ParquetRecordBatchReaderBuilder};

use crate::support::*;

/// Three row groups of flat columns and a list.
fn mixed_file() -> (RecordBatch, Bytes, ArrowReaderMetadata) {
    let lists = (0..3000).map(|row| Some(vec![Some(row); row as usize % 3]));
    let batch = batch([
        Arc::new(Int32Array::from_iter_values(0..3000)) as ArrayRef,
        Arc::new(StringArray::from_iter_values((0..3000).map(|row| format!("row {row}")))),
        Arc::new(ListArray::from_iter_primitive::<arrow_array::types::Int32Type, _, _>(lists)),
    ]);
    let file = write(&batch, snappy().set_max_row_group_row_count(Some(1000)));
    (batch, file.clone(), ArrowReaderMetadata::load(&file, Default::default()).unwrap())
}

/// Each row group is a pass of its own.
fn streaming_little() -> gpudecode::Backend {
    let mut limits = Limits::default();
    limits.streaming_bytes = 1;
    backend_builder().with_limits(limits).build().unwrap()
}

fn all(reader: impl Iterator<Item = Result<RecordBatch, ArrowError>>) -> Vec<RecordBatch> {
    reader.try_collect().unwrap()
}

fn joined(batches: &[DeviceBatch]) -> RecordBatch {
    let on_host = batches.iter().map(|batch| batch.to_host().unwrap()).collect_vec();
    arrow_select::concat::concat_batches(batches[0].schema(), &on_host).unwrap()
}

#[test]
fn parquet_batches_equal_the_stock_readers() {
    let (_, file, metadata) = mixed_file();
    let mask = ProjectionMask::roots(metadata.parquet_schema(), [2, 0]);
    for batch_size in [700, 1000, 2500] {
        let stock =
            ParquetRecordBatchReaderBuilder::new_with_metadata(file.clone(), metadata.clone());
        let stock = stock
            .with_projection(mask.clone())
            .with_row_groups(vec![2, 0, 1])
            .with_batch_size(batch_size);
        let ours = ParquetReaderBuilder::new_with_metadata(
            file.clone(),
            metadata.clone(),
            &streaming_little(),
        )
        .unwrap();
        let ours = ours
            .with_projection(mask.clone())
            .with_row_groups(vec![2, 0, 1])
            .with_batch_size(batch_size);
        assert_eq!(
            all(ours.with_routing(gpudecode::Routing::Gpu).build().unwrap()),
            all(stock.build().unwrap())
        );
    }
}

/// Of differing lengths, with an empty one that brings a new dictionary.
fn dictionary_batches() -> Vec<RecordBatch> {
    let words = ["a", "b", "c", "d"];
    let make = |(entries, rows): (usize, usize)| {
        let keys = (0..rows).map(|row| (row % entries) as i8).collect();
        let dictionary = DictionaryArray::<Int8Type>::new(
            keys,
            Arc::new(StringArray::from(words[..entries].to_vec())),
        );
        batch([
            Arc::new(dictionary) as ArrayRef,
            Arc::new(Int32Array::from_iter_values(0..rows as i32)),
        ])
    };
    [(2, 5), (2, 900_000), (3, 0), (3, 7), (4, 1)].map(make).into()
}

#[test]
fn ipc_batches_equal_the_stock_readers() {
    let options =
        IpcWriteOptions::default().try_with_compression(Some(CompressionType::LZ4_FRAME)).unwrap();
    let deltas = options.clone().with_dictionary_handling(DictionaryHandling::Delta);
    for projection in [None, Some(vec![1, 0])] {
        for options in [options.clone(), deltas.clone()] {
            let stream =
                [&write_ipc(&dictionary_batches(), options, true)[..], b"what follows"].concat();
            let mut ours =
                IpcStreamReader::try_new(&stream[..], projection.clone(), backend()).unwrap();
            assert_eq!(
                all(&mut ours),
                all(StreamReader::try_new(&stream[..], projection.clone()).unwrap())
            );
            assert_eq!((ours.is_finished(), *ours.get_ref()), (true, &b"what follows"[..]));
            let cut =
                IpcStreamReader::try_new(&stream[..stream.len() / 2], None, backend()).unwrap();
            assert_eq!(cut.map(|batch| batch.is_ok()).collect_vec(), [true, false]);
        }
        let file = Cursor::new(write_ipc(&dictionary_batches(), deltas.clone(), false));
        let expected = all(FileReader::try_new(file.clone(), projection.clone()).unwrap());
        let mut ours = IpcFileReader::try_new(file, projection, backend()).unwrap();
        assert_eq!(all(&mut ours), expected);
        assert!(ours.set_index(ours.num_batches()).is_err());
        ours.set_index(2).unwrap();
        assert_eq!(all(ours), expected[2..]);
    }
}

#[test]
fn any_reader_takes_a_backend() {
    let batches = [3, 2, 4].map(|index| dictionary_batches().remove(index));
    let items = batches
        .iter()
        .cloned()
        .map(Ok)
        .chain([Err(ArrowError::ComputeError("lost".into()))])
        .collect_vec();
    let mut reader = RecordBatchIterator::new(items, batches[0].schema()).decode_on(backend());
    for batch in &batches {
        let ours = reader.next().unwrap().unwrap();
        assert!(*ours.schema() == reader.schema() && !ours.columns()[0].is_on_host());
        assert_same(
            &ours.to_host().unwrap(),
            &cpu().decode(batch).unwrap().data.to_host().unwrap(),
        );
    }
    assert!(
        reader.next().unwrap().unwrap_err().to_string().contains("lost") && reader.next().is_none()
    );
    let report = reader.report();
    assert!(
        report.rows == 8 && report.kernel_launches > 0 && report.columns[0].route == Route::Gpu
    );
}

fn push_decoder(metadata: &ArrowReaderMetadata, columns: &[&str]) -> PushDecoder {
    let builder =
        ParquetReaderBuilder::from_metadata(metadata.clone(), &streaming_little()).unwrap();
    builder.with_columns(columns).unwrap().build_push_decoder().unwrap()
}

#[test]
fn push_decoder_asks_only_for_what_it_needs_and_takes_it_in_any_parts() {
    let (batch, file, metadata) = mixed_file();
    let part = |range: &Range<u64>| file.slice(range.start as usize..range.end as usize);
    let (mut decoder, mut batches, mut pushed) =
        (push_decoder(&metadata, &["c2", "c0"]), Vec::new(), 0);
    loop {
        match decoder.try_decode().unwrap() {
            DecodeResult::NeedsData(ranges) => {
                let half = ranges[0].start.midpoint(ranges[0].end)..ranges[0].end;
                pushed += half.end - half.start;
                decoder.push_range(half.clone(), part(&half)).unwrap();
            }
            DecodeResult::Data(batch) => batches.push(batch),
            DecodeResult::Finished => break,
        }
    }
    assert_same(&joined(&batches), &batch.project(&[2, 0]).unwrap());
    let chunks = metadata
        .metadata()
        .row_groups()
        .iter()
        .flat_map(|group| [group.column(0), group.column(2)]);
    assert_eq!(pushed, chunks.map(|chunk| chunk.byte_range().1).sum::<u64>());
    assert_eq!(
        (decoder.buffered_bytes(), decoder.report().rows, decoder.report().columns[1].route),
        (0, 3000, Route::Gpu)
    );

    let mut decoder = push_decoder(&metadata, &["c1"]);
    assert!(decoder.push_range(0..5, file.clone()).is_err());
    decoder.push_range(0..file.len() as u64, file).unwrap();
    assert!((0..3).all(|_| matches!(decoder.try_decode(), Ok(DecodeResult::Data(_)))));
    assert_matches!(decoder.try_decode(), Ok(DecodeResult::Finished));
}

#[test]
fn async_reader_works_through_the_push_decoder() {
    let (batch, file, metadata) = mixed_file();
    let read = |file: Bytes| {
        let stream = push_decoder(&metadata, &["c0", "c1", "c2"]).into_stream(Cursor::new(file));
        pollster::block_on(stream.try_collect::<Vec<_>>())
    };
    assert_same(&joined(&read(file.clone()).unwrap()), &batch);
    assert_matches!(read(file.slice(..100)), Err(Error::Io { .. }));
}

#[test]
fn columns_by_name_on_the_host_or_the_device_in_either_format() {
    let (batch, parquet, _) = mixed_file();
    for file in [parquet, write_ipc(std::slice::from_ref(&batch), Default::default(), false)] {
        let builder = AnyReaderBuilder::try_new(file, backend()).unwrap().with_fallback(false);
        assert!(builder.clone().with_host_columns(["absent"]).is_err());
        let builder =
            builder.with_columns(["c1", "c0"]).unwrap().with_host_columns(["c1"]).unwrap();
        let table = builder.clone().read_all().unwrap();
        assert_same(&downloaded(&table), &batch.project(&[1, 0]).unwrap());
        assert_eq!(
            table.batches()[0].columns().iter().map(|column| column.is_on_host()).collect_vec(),
            [true, false]
        );
        assert_eq!(table.report().columns[0].reason, Some(Reason::KeptOnHost));
        builder.canceller().cancel();
        assert!(builder.read_all().unwrap_err().to_string().contains("cancelled"));
    }
}
