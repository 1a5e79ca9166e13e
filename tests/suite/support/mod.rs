pub mod arrays;
pub mod checks;
pub mod dice;
pub mod files;
pub mod handmade;
pub mod observed;
pub mod predicates;
pub mod streams;
pub mod trees;

use std::sync::LazyLock;

use arrow_array::{ArrayRef, RecordBatch, RecordBatchReader, RecordBatchWriter};
use arrow_ipc::writer::{FileWriter, IpcWriteOptions, StreamWriter};
use arrow_select::concat::concat_batches;
use bytes::Bytes;
use gpudecode::{
    Backend, BackendBuilder, DeviceArray, DeviceTable, Error, IpcReaderBuilder, Limits,
    ParquetReaderBuilder, Place, Route, Routing,
};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::Compression;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};

pub fn device() -> String {
    let fuzzes_on_gpu = || cfg!(fuzzing) && gpudecode::gpus().is_ok_and(|gpus| !gpus.is_empty());
    std::env::var("GPUDECODE_TEST_DEVICE")
        .unwrap_or_else(|_| if fuzzes_on_gpu() { "cuda" } else { "emulator" }.into())
}

/// All cases, or one in every `GPUDECODE_STRIDE`: a GPU's sanitizers are too slow for thousands.
pub fn sampled<T>(cases: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
    let stride = std::env::var("GPUDECODE_STRIDE").map_or(1, |text| text.parse().unwrap());
    cases.into_iter().step_by(stride)
}

/// The cases must have come out both ways, and neither rarely.
#[track_caller]
pub fn assert_mixed(outcomes: impl IntoIterator<Item = bool>) {
    let outcomes = Vec::from_iter(outcomes);
    let percent = 100 * outcomes.iter().filter(|&&outcome| outcome).count() / outcomes.len();
    assert!((10..90).contains(&percent), "{percent}% are true");
}

/// Under the fuzzer, damaged sizes must be refused before they exhaust its memory.
fn limits() -> Limits {
    let mut limits = Limits::default();
    if cfg!(fuzzing) {
        limits.buffer_bytes = 16 << 20;
    }
    limits
}

pub fn backend_builder() -> BackendBuilder {
    Backend::builder()
        .with_limits(limits())
        .with_device(device().parse().unwrap())
        .with_isolated_buffers(true)
}

pub fn backend() -> &'static Backend {
    static BACKEND: LazyLock<Backend> = LazyLock::new(|| backend_builder().build().unwrap());
    assert!(BACKEND.has_gpu(), "the tests need a GPU or the emulator");
    &BACKEND
}

/// A backend so short of memory that every piece is a wave of its own.
pub fn cramped(working_bytes: usize) -> BackendBuilder {
    let mut limits = Limits::default();
    (limits.working_bytes, limits.staging_bytes) = (working_bytes, 0);
    backend_builder().with_limits(limits)
}

pub fn cpu() -> &'static Backend {
    static CPU: LazyLock<Backend> = LazyLock::new(|| {
        Backend::builder()
            .with_device(gpudecode::Device::Cpu)
            .with_limits(limits())
            .build()
            .unwrap()
    });
    &CPU
}

/// A backend whose streams cut every row group of more than a few rows, and one like it for the CPU.
pub fn splitting() -> [&'static Backend; 2] {
    static BOTH: LazyLock<[Backend; 2]> = LazyLock::new(|| {
        let mut limits = limits();
        limits.streaming_bytes = 1000;
        [backend_builder(), Backend::builder().with_device(gpudecode::Device::Cpu)]
            .map(|builder| builder.with_limits(limits).build().unwrap())
    });
    BOTH.each_ref()
}

pub fn with_limits(limits: &str) -> BackendBuilder {
    backend_builder().with_limits(limits.parse().unwrap())
}

pub fn snappy() -> WriterPropertiesBuilder {
    WriterProperties::builder().set_compression(Compression::SNAPPY)
}

pub fn batch(columns: impl IntoIterator<Item = ArrayRef>) -> RecordBatch {
    RecordBatch::try_from_iter(
        columns.into_iter().enumerate().map(|(index, array)| (format!("c{index}"), array)),
    )
    .unwrap()
}

pub fn write(batch: &RecordBatch, properties: WriterPropertiesBuilder) -> Bytes {
    let mut writer =
        ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
    writer.write(batch).unwrap();
    writer.into_inner().unwrap().into()
}

pub fn write_ipc(batches: &[RecordBatch], options: IpcWriteOptions, as_stream: bool) -> Bytes {
    fn write(mut writer: impl RecordBatchWriter, batches: &[RecordBatch]) {
        batches.iter().for_each(|batch| writer.write(batch).unwrap());
        writer.close().unwrap();
    }
    let (schema, mut file) = (batches[0].schema(), Vec::new());
    match as_stream {
        true => {
            write(StreamWriter::try_new_with_options(&mut file, &schema, options).unwrap(), batches)
        }
        false => {
            write(FileWriter::try_new_with_options(&mut file, &schema, options).unwrap(), batches)
        }
    }
    file.into()
}

pub fn open_ipc(file: &Bytes, backend: &Backend) -> IpcReaderBuilder {
    IpcReaderBuilder::try_new(file.clone(), backend).unwrap().with_routing(Routing::Gpu)
}

/// The array on the host, fully validated.
pub fn on_host(array: &DeviceArray) -> ArrayRef {
    let host = array.to_host().unwrap();
    host.to_data().validate_full().unwrap();
    assert!(array.null_count().is_none_or(|nulls| nulls == host.null_count()));
    host
}

pub fn collect(reader: impl RecordBatchReader) -> RecordBatch {
    let schema = reader.schema();
    concat_batches(&schema, &reader.collect::<Result<Vec<_>, _>>().unwrap()).unwrap()
}

pub fn stock(file: &Bytes) -> RecordBatch {
    let builder = ParquetRecordBatchReaderBuilder::try_new(file.clone()).unwrap();
    collect(builder.with_batch_size(1 << 16).build().unwrap())
}

pub fn open(file: &Bytes) -> ParquetReaderBuilder {
    open_on(file, backend())
}

pub fn open_on(file: &Bytes, backend: &Backend) -> ParquetReaderBuilder {
    ParquetReaderBuilder::try_new(file.clone(), backend).unwrap().with_routing(Routing::Gpu)
}

/// The table on the host, fully validated.
pub fn downloaded(table: &DeviceTable) -> RecordBatch {
    let batches = table.to_host().unwrap();
    for column in batches.iter().flat_map(RecordBatch::columns) {
        column.to_data().validate_full().unwrap();
    }
    concat_batches(table.schema(), &batches).unwrap()
}

/// Reads with kernels alone, into one array per column.
pub fn by_kernels(builder: ParquetReaderBuilder) -> RecordBatch {
    let table = builder.with_fallback(false).read_all().unwrap();
    let has_values = table
        .schema()
        .flattened_fields()
        .iter()
        .any(|field| !field.data_type().is_nested() && !field.data_type().is_null());
    assert!(table.report().kernel_launches > 0 || !has_values);
    assert!(table.report().columns.iter().all(|column| column.route == Route::Gpu));
    let ([batch], host) = (table.batches(), downloaded(&table)) else {
        panic!("the table is split")
    };
    for (on_device, on_host) in batch.columns().iter().zip(host.columns()) {
        assert_eq!(on_device.null_count(), Some(on_host.null_count()));
        assert!(on_device.buffers().iter().all(|buffer| !buffer.is_on_host()));
    }
    host
}

/// Unlike `assert_eq!`, prints only the first difference.
#[track_caller]
pub fn assert_same(ours: &RecordBatch, expected: &RecordBatch) {
    assert_eq!(
        (ours.schema().fields(), ours.num_rows()),
        (expected.schema().fields(), expected.num_rows())
    );
    for (column, (ours, expected)) in ours.columns().iter().zip(expected.columns()).enumerate() {
        let rows = if ours == expected { 0 } else { ours.len() };
        for row in 0..rows {
            assert_eq!(&ours.slice(row, 1), &expected.slice(row, 1), "column {column}, row {row}");
        }
    }
}

#[track_caller]
pub fn assert_kernels_match_stock(file: &Bytes) {
    assert_same(&by_kernels(open(file)), &stock(file));
}

/// The place and problem of the corruption that a read must find.
#[track_caller]
pub fn corruption(builder: ParquetReaderBuilder) -> (Place, String) {
    match builder.read_all() {
        Err(Error::Corrupt { place, problem }) => (place, problem),
        other => panic!("expected corruption, got {other:?}"),
    }
}
