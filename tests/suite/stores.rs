//! Datasets in an object store. python/tests has those that need a server.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_select::concat::concat_batches;
use futures_util::{StreamExt, TryStreamExt};
use gpudecode::{Backend, Dataset, DatasetReaderBuilder, Routing};
use object_store::ObjectStoreExt;
use object_store::memory::InMemory;
use parquet::file::properties::WriterProperties;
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
