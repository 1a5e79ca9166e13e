//! Datasets in an object store. python/tests has those that need a server.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_array::types::Int32Type;
use arrow_array::{Int64Array, ListArray, RecordBatch};
use arrow_ord::cmp::gt_eq;
use arrow_select::concat::concat_batches;
use futures_util::{StreamExt, TryStreamExt};
use gpudecode::{
    Backend, Dataset, DatasetReaderBuilder, Device, Fetch, ParquetReaderBuilder, RemoteFile,
    Routing,
};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowPredicateFn, RowFilter};
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use pollster::block_on;

use crate::datasets::{named, numbers};
use crate::reader::sample;
use crate::support::*;

fn put(store: &InMemory, key: &str, file: bytes::Bytes) {
    block_on(store.put(&key.into(), file.into())).unwrap();
}

fn open(store: &Arc<InMemory>, path: &str, backend: &Backend) -> DatasetReaderBuilder {
    let dataset = Dataset::in_store(store.clone(), [path]).unwrap();
    DatasetReaderBuilder::try_new(&dataset, backend).unwrap().with_routing(Routing::Gpu)
}

#[test]
fn folders_and_globs_read_whole_and_as_streams() {
    let (store, (batch, file)) = (Arc::new(InMemory::new()), sample(2500));
    // Its footer is longer than the tail that is asked for first.
    let many_row_groups = write(&batch, snappy().set_max_row_group_row_count(Some(10)));
    put(&store, "data/a.parquet", file);
    put(&store, "data/b.parquet", many_row_groups);
    put(&store, "data/_SUCCESS", "done".into());
    put(&store, "data2/c.parquet", "no Parquet".into());
    let expected = concat_batches(&batch.schema(), [&batch, &batch]).unwrap();
    for (path, backend) in [("data", backend()), ("data/", cpu()), ("d*a/*", backend())] {
        let builder = open(&store, path, backend).with_fallback(!backend.has_gpu());
        assert_same(&downloaded(&builder.clone().read_all().unwrap()), &expected);
        let stream = builder.with_batch_size(999).build_on_device().unwrap().into_stream();
        let batches: Vec<RecordBatch> =
            block_on(stream.map(|batch| batch?.to_host()).try_collect()).unwrap();
        assert_same(&concat_batches(&batch.schema(), &batches).unwrap(), &expected);
    }
    let missing = Dataset::in_store(store, ["data/c.parquet"]).err().unwrap();
    assert!(missing.to_string().contains("data/c.parquet"));
}

#[test]
fn a_long_range_comes_in_several_requests() {
    let (store, batch) = (
        Arc::new(InMemory::new()),
        named([("id", numbers(0..1 << 20)), ("x", numbers(1..=1 << 20))]),
    );
    put(&store, "file", write(&batch, WriterProperties::builder().set_dictionary_enabled(false)));
    assert_same(&downloaded(&open(&store, "file", backend()).read_all().unwrap()), &batch);
}

struct Counted {
    file: bytes::Bytes,
    requests: AtomicUsize,
}

impl RemoteFile for Counted {
    fn path(&self) -> &str {
        "file"
    }

    fn size(&self) -> u64 {
        self.file.len() as u64
    }

    fn fetch(&self, ranges: Vec<Range<u64>>) -> Fetch {
        self.requests.fetch_add(ranges.len(), Ordering::Relaxed);
        let parts =
            ranges.iter().map(|range| self.file.slice(range.start as usize..range.end as usize));
        let parts = parts.collect();
        Box::new(|| Ok(parts))
    }
}

#[test]
fn chunks_that_must_be_cut_take_one_request_each() {
    let batch = named([("id", numbers(0..1 << 18)), ("x", numbers(1..=1 << 18))]);
    let small_pages = snappy().set_dictionary_enabled(false).set_data_page_row_count_limit(2000);
    let file = write(&batch, small_pages.set_max_row_group_row_count(Some(1 << 17)));
    let remote = Arc::new(Counted { file, requests: AtomicUsize::new(0) });
    let backend = with_limits("working_bytes=1000000").build().unwrap();
    let builder = ParquetReaderBuilder::try_new(remote.clone() as Arc<dyn RemoteFile>, &backend);
    remote.requests.store(0, Ordering::Relaxed);
    assert_same(&by_kernels(builder.unwrap()), &batch);
    assert_eq!(remote.requests.load(Ordering::Relaxed), 4);
}

fn from_9999(ids: ProjectionMask) -> RowFilter {
    let keep = |ids: RecordBatch| gt_eq(ids.column(0), &Int64Array::new_scalar(9999));
    RowFilter::new(vec![Box::new(ArrowPredicateFn::new(ids, keep))])
}

#[test]
fn a_stream_that_cuts_a_row_group_fetches_each_chunk_once() {
    let batch = named([("id", numbers(0..1 << 18)), ("x", numbers(1..=1 << 18))]);
    let small_pages = snappy().set_dictionary_enabled(false).set_data_page_row_count_limit(2000);
    let unindexed = small_pages.clone().set_statistics_enabled(EnabledStatistics::None);
    let unindexed = unindexed.set_offset_index_disabled(true);
    let limited = || with_limits("streaming_bytes=1000000");
    let (gpu, cpu) =
        (limited().build().unwrap(), limited().with_device(Device::Cpu).build().unwrap());
    // The last has two offset indexes to fetch.
    for (properties, backend, requests) in
        [(unindexed.clone(), &gpu, 2), (unindexed, &cpu, 2), (small_pages, &cpu, 4)]
    {
        let remote = Arc::new(Counted { file: write(&batch, properties), requests: 0.into() });
        let builder = ParquetReaderBuilder::try_new(remote.clone() as Arc<dyn RemoteFile>, backend);
        let builder = builder.unwrap().with_fallback(!backend.has_gpu());
        remote.requests.store(0, Ordering::Relaxed);
        let batches = builder.clone().build_on_device().unwrap().map(|batch| batch?.to_host());
        let batches: Vec<_> = batches.collect::<Result<_, _>>().unwrap();
        assert!(batches.len() > 4);
        assert_same(&concat_batches(&batch.schema(), &batches).unwrap(), &batch);
        assert_eq!(remote.requests.load(Ordering::Relaxed), requests);

        let ids = ProjectionMask::roots(builder.parquet_schema(), [0]);
        let filtered = builder.clone().with_columns(["x"]).unwrap().with_row_filter(from_9999(ids));
        let rows = filtered
            .with_fallback(true)
            .build_on_device()
            .unwrap()
            .map(|batch| batch.unwrap().num_rows());
        assert_eq!(rows.sum::<usize>(), batch.num_rows() - 9999);
        assert!(remote.requests.load(Ordering::Relaxed) <= 2 * requests);

        let (canceller, mut reader) = (builder.canceller(), builder.build_on_device().unwrap());
        reader.next().unwrap().unwrap();
        canceller.cancel();
        assert!(reader.last().unwrap().unwrap_err().to_string().contains("cancelled"));
    }
}

#[test]
fn neither_some_rows_of_lists_nor_a_row_filter_take_a_request_for_each_page() {
    let items = (0..1 << 16).map(|row| Some([Some(row), None]));
    let lists = Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(items));
    let batch = named([("id", numbers(0..1 << 16)), ("lists", lists)]);
    let small_pages = snappy().set_dictionary_enabled(false).set_data_page_row_count_limit(1000);
    let remote = Arc::new(Counted { file: write(&batch, small_pages), requests: 0.into() });
    let builder = ParquetReaderBuilder::try_new(remote.clone() as Arc<dyn RemoteFile>, backend());
    let builder = builder.unwrap();
    let ids = ProjectionMask::roots(builder.parquet_schema(), [0]);
    let filtered = builder.clone().with_row_filter(from_9999(ids));
    // Each column has an offset index and a range of pages to fetch.
    for (builder, requests) in [(builder.with_offset(9999), 4), (filtered, 5)] {
        remote.requests.store(0, Ordering::Relaxed);
        assert_same(
            &downloaded(&builder.read_all().unwrap()),
            &batch.slice(9999, (1 << 16) - 9999),
        );
        assert_eq!(remote.requests.load(Ordering::Relaxed), requests);
    }
}

#[test]
fn listed_files_keep_their_order_and_the_first_missing_one_is_named() {
    let (store, file) = (Arc::new(InMemory::new()), sample(10).1);
    let keys: Vec<String> = (0..100).rev().map(|number| format!("part{number}")).collect();
    keys.iter().for_each(|key| put(&store, key, file.clone()));
    let found = Dataset::in_store(store.clone(), &keys).unwrap();
    assert!(found.paths().eq(keys.iter().map(std::path::Path::new)));
    for key in ["part7", "part77"] {
        block_on(store.delete(&key.into())).unwrap();
    }
    assert!(Dataset::in_store(store, &keys).err().unwrap().to_string().contains("part77"));
}

#[test]
fn an_object_that_changes_or_goes_is_an_error() {
    let (store, file) = (Arc::new(InMemory::new()), sample(100).1);
    for backend in [backend(), cpu()] {
        put(&store, "file", file.clone());
        let builder = open(&store, "file", backend);
        put(&store, "file", file.clone());
        assert!(builder.clone().read_all().unwrap_err().to_string().contains("has changed"));
        block_on(store.delete(&"file".into())).unwrap();
        assert!(builder.read_all().unwrap_err().to_string().contains("not found"));
    }
}
