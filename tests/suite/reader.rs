//! The reader's options and sources, and the pipeline under them.

use std::assert_matches;
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};

use arrow_array::RecordBatch;
use arrow_schema::DataType;
use arrow_select::concat::concat_batches;
use bytes::Bytes;
use fastrand::Rng;
use gpudecode::{Error, ParquetReaderBuilder, Reason, Route, Routing};
use itertools::Itertools;
use parquet::arrow::ProjectionMask;
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use parquet::file::properties::WriterProperties;
use parquet::file::reader::{ChunkReader, Length};

use crate::support::arrays::{column, values};
use crate::support::handmade::{Handmade, plain_i32};
use crate::support::*;

/// Four columns in row groups of 1,000 rows.
pub fn sample(rows: usize) -> (RecordBatch, Bytes) {
    let mut random = Rng::with_seed(1);
    let kinds = [DataType::Int64, DataType::Utf8, DataType::Boolean, DataType::BinaryView];
    let batch = batch(kinds.map(|kind| column(&mut random, &kind, rows, 500, 0.2)));
    let file = write(&batch, snappy().set_max_row_group_row_count(Some(1000)));
    (batch, file)
}

/// Fails after a number of reads.
struct Flaky(Bytes, AtomicUsize);

impl Length for Flaky {
    fn len(&self) -> u64 {
        self.0.len() as u64
    }
}

impl ChunkReader for Flaky {
    type T = <Bytes as ChunkReader>::T;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        self.0.get_read(start)
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let left =
            self.1.try_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1));
        left.map_err(|_| ParquetError::General("the cable is out".into()))?;
        self.0.get_bytes(start, length)
    }
}

#[test]
fn every_source_with_chunks_that_span_many_waves() {
    let mut random = Rng::with_seed(2);
    let coded = [DataType::Int64, DataType::Utf8]
        .map(|kind| column(&mut random, &kind, 600_000, 20_000, 0.0));
    let batch = batch([&coded[..], &[values(&mut random, &DataType::Float64, 600_000)]].concat());
    // The last column is one page that is larger than a staging slot.
    let properties = WriterProperties::builder().set_column_dictionary_enabled("c2".into(), false);
    let file = write(
        &batch,
        properties
            .set_data_page_row_count_limit(1 << 20)
            .set_data_page_size_limit(20_000)
            .set_column_data_page_size_limit("c2".into(), 1 << 30),
    );
    let mut on_disk = tempfile::NamedTempFile::new().unwrap();
    on_disk.write_all(&file).unwrap();

    let backend = &cramped(3 << 20).with_isolated_buffers(false).build().unwrap();
    let builders = [
        ParquetReaderBuilder::try_new(on_disk.path(), backend),
        ParquetReaderBuilder::try_new(on_disk.reopen().unwrap(), &cramped(0).build().unwrap()),
        ParquetReaderBuilder::try_new(backend.read_pinned(&file[..], file.len()).unwrap(), backend),
        ParquetReaderBuilder::try_new(
            Flaky(file.clone(), usize::MAX.into()),
            &cramped(3 << 20).build().unwrap(),
        ),
    ];
    for builder in builders {
        assert_same(&by_kernels(builder.unwrap()), &batch);
    }
}

#[test]
fn projection_and_row_groups() {
    let (batch, file) = sample(3500);
    let builder = open(&file).with_row_groups(vec![3, 1, 1]);
    let columns =
        |columns: &[usize]| ProjectionMask::roots(builder.parquet_schema(), columns.to_vec());
    let parts = [batch.slice(3000, 500), batch.slice(1000, 1000), batch.slice(1000, 1000)];
    let expected = concat_batches(&batch.schema(), &parts).unwrap();
    for chosen in [&[1][..], &[0, 3]] {
        assert_same(
            &by_kernels(builder.clone().with_projection(columns(chosen))),
            &expected.project(chosen).unwrap(),
        );
    }
    let no_columns = builder.clone().with_projection(columns(&[])).read_all().unwrap();
    assert_eq!((no_columns.num_rows(), no_columns.batches()[0].columns().len()), (2500, 0));
    let no_rows = open(&file).with_row_groups(vec![]).read_all().unwrap();
    assert_eq!((no_rows.batches().len(), no_rows.schema()), (0, &batch.schema()));
    assert_matches!(
        open(&file).with_row_groups(vec![4]).read_all(),
        Err(Error::InvalidArgument(_))
    );
}

#[test]
fn batches_on_the_device_and_on_the_host() {
    let (batch, file) = sample(3500);
    let sizes = |batches: &[RecordBatch]| batches.iter().map(RecordBatch::num_rows).collect_vec();
    let one_row_group_at_a_time = cramped(0).build().unwrap();
    let cases = [
        (backend(), 1 << 20, vec![3500]),
        (backend(), 1501, vec![1501, 1501, 498]),
        (cpu(), 1501, vec![1501, 1501, 498]),
        (&one_row_group_at_a_time, 777, vec![777, 223, 777, 223, 777, 223, 500]),
    ];
    for (backend, batch_size, expected) in cases {
        let builder = open_on(&file, backend).with_batch_size(batch_size);
        let (mut on_device, mut on_host) =
            (builder.clone().build_on_device().unwrap(), builder.build().unwrap());
        let downloaded =
            on_device.by_ref().map(|batch| batch.unwrap().to_host().unwrap()).collect_vec();
        let exact = (0..3500).step_by(batch_size).map(|row| batch_size.min(3500 - row)).collect();
        for (batches, expected) in
            [(downloaded, expected), (on_host.by_ref().map(Result::unwrap).collect(), exact)]
        {
            assert_eq!(sizes(&batches), expected);
            assert_same(&concat_batches(&on_host.schema(), &batches).unwrap(), &batch);
        }
        for report in [on_device.report(), on_host.report()] {
            assert_eq!((report.rows, report.kernel_launches > 0), (3500, backend.has_gpu()));
        }
    }
    assert_matches!(open(&file).with_batch_size(0).build().err(), Some(Error::InvalidArgument(_)));
}

#[test]
fn passes_that_overlap_arrive_in_order() {
    let (batch, file) = sample(30_000);
    let backend = cramped(300_000).build().unwrap();
    let reader = open_on(&file, &backend).with_fallback(false).build().unwrap();
    assert_same(&collect(reader), &batch);
}

#[test]
fn tiny_reads_to_the_host_skip_the_gpu() {
    let (batch, file) = sample(10);
    let builder = open(&file).with_routing(Routing::Auto);
    let reader = builder.clone().build().unwrap();
    assert!(
        reader
            .report()
            .columns
            .iter()
            .all(|column| (column.route, &column.reason) == (Route::Cpu, &Some(Reason::TooSmall)))
    );
    assert_same(&collect(reader), &batch);
    assert_same(&by_kernels(builder), &batch);
}

#[test]
fn row_groups_count_when_the_footers_total_is_zero() {
    let mut file = Handmade::new("required int32 a").page(3, Encoding::PLAIN, plain_i32(0..3));
    file.total_rows = Some(0);
    let file = file.finish();
    assert_eq!(stock(&file).num_rows(), 0);
    for backend in [backend(), cpu()] {
        assert_eq!(downloaded(&open_on(&file, backend).read_all().unwrap()).num_rows(), 3);
    }
}

#[test]
fn failing_source_is_an_io_error() {
    let (_, file) = sample(3000);
    for (backend, reads) in itertools::iproduct!([backend(), cpu()], 0..3) {
        let result = ParquetReaderBuilder::try_new(Flaky(file.clone(), reads.into()), backend)
            .and_then(ParquetReaderBuilder::read_all);
        assert!(
            matches!(&result, Err(error @ Error::Io { .. }) if error.to_string().contains("cable")),
            "{result:?}"
        );
    }
    let missing = ParquetReaderBuilder::try_new("no/such.parquet", backend()).err().unwrap();
    assert!(missing.to_string().starts_with("no/such.parquet: "));
}

#[test]
fn file_that_shrinks_is_an_io_error() {
    let mut on_disk = tempfile::NamedTempFile::new().unwrap();
    on_disk.write_all(&sample(3000).1).unwrap();
    let builders = [backend(), cpu()]
        .map(|backend| ParquetReaderBuilder::try_new(on_disk.path(), backend).unwrap());
    on_disk.as_file().set_len(5000).unwrap();
    for builder in builders {
        assert!(
            matches!(builder.read_all(), Err(Error::Io { place, .. }) if place.file.is_some() && place.column.is_some())
        );
    }
}
