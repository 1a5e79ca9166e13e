//! Properties that both the seeded tests and the fuzz targets check.

use std::io::Cursor;
use std::panic::{AssertUnwindSafe, catch_unwind};

use arrow_array::{ArrayRef, RecordBatch};

use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_ipc::writer::IpcWriteOptions;
use arrow_ipc::{CompressionType, MetadataVersion};
use arrow_schema::DataType;
use bytes::Bytes;

use gpudecode::{
    Backend, DecodeOptions, Dictionaries, Encoded, Error, IpcReaderBuilder, OutOfRange,
    ParquetReaderBuilder, Route,
};
use itertools::Itertools;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};

use super::arrays::{column, flat_types};
use super::dice::Dice;
use super::trees::{Shapes, arrow, tree};
use super::*;

pub const VERSIONS: [WriterVersion; 2] = [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0];

/// V2 pages would otherwise use the delta encodings. Booleans use RLE there.
pub fn settings(
    batch: &RecordBatch,
    version: WriterVersion,
    dictionary: bool,
) -> WriterPropertiesBuilder {
    let mut properties =
        WriterProperties::builder().set_writer_version(version).set_dictionary_enabled(dictionary);
    for field in
        batch.schema().fields().iter().filter(|field| *field.data_type() != DataType::Boolean)
    {
        properties = properties.set_column_encoding(field.name().as_str().into(), Encoding::PLAIN);
    }
    properties
}

/// Kernels give the CPU's values, nulls and count, under both settings, with no fallback.
pub fn encoded_tree(dice: &mut Dice) {
    let (data_type, rows) = (dice.pick(&flat_types()), dice.rows());
    let tree = match dice.roll(0..3) {
        0 => arrow(dice, rows, Shapes { depth: 3, strays: true, flat: false }).into(),
        _ => tree(dice, &data_type, rows, 3),
    };
    let expected = cpu().decode(&tree).unwrap();
    let input = if dice.flip() { backend().upload_encoded(&tree).unwrap() } else { tree };
    let setting = dice.pick(&[OutOfRange::Zero, OutOfRange::Zero, OutOfRange::Error]);
    let ours = backend().decode_with(
        &input,
        DecodeOptions::default().with_fallback(false).with_out_of_range(setting),
    );
    let count = expected.report.out_of_range_codes;
    if setting == OutOfRange::Error && count > 0 {
        return assert!(
            matches!(ours, Err(Error::Corrupt { problem, .. }) if problem.starts_with(&format!("{count} dictionary")))
        );
    }
    let ours = ours.unwrap();
    assert_eq!((ours.report.out_of_range_codes, ours.report.columns[0].route), (count, Route::Gpu));
    assert!(ours.report.kernel_launches > 0 || rows == 0 || matches!(input, Encoded::Array(_)));
    assert_same(&nullable([on_host(&ours.data)]), &nullable([on_host(&expected.data)]));
}

pub fn nullable(columns: impl IntoIterator<Item = ArrayRef>) -> RecordBatch {
    let named =
        columns.into_iter().enumerate().map(|(index, array)| (format!("c{index}"), array, true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

fn random_parquet(dice: &mut Dice) -> Bytes {
    let rows = dice.rows().max(1);
    let columns = (0..dice.roll(1..3)).map(|_| {
        let (data_type, distinct, nulls) =
            (dice.pick(&flat_types()), dice.pick(&[1, 2, 9, 70, 300]), dice.null_share());
        column(&mut dice.random, &data_type, rows, distinct, nulls)
    });
    let batch = batch(columns.collect_vec());
    let properties = settings(&batch, dice.pick(&VERSIONS), dice.roll(0..4) > 0)
        .set_compression(dice.pick(&[
            Compression::UNCOMPRESSED,
            Compression::SNAPPY,
            Compression::ZSTD(Default::default()),
            Compression::GZIP(Default::default()),
            Compression::LZ4,
            Compression::LZ4_RAW,
        ]))
        .set_max_row_group_row_count(Some(rows.div_ceil(dice.roll(1..3))))
        .set_write_batch_size(rows / 7 + dice.roll(1..99))
        .set_data_page_row_count_limit(rows.div_ceil(dice.roll(1..4)))
        .set_dictionary_page_size_limit(1 << dice.roll(4..16))
        .set_write_page_header_statistics(dice.flip())
        .set_coerce_types(dice.flip());
    write(&batch, properties)
}

pub fn parquet_file(dice: &mut Dice) {
    assert_kernels_match_stock(&random_parquet(dice));
}

/// A file whose batches are slices of one, and that batch.
fn random_ipc(dice: &mut Dice, strays: bool) -> (Bytes, RecordBatch) {
    let rows = dice.rows();
    let whole = nullable(
        (0..dice.roll(1..3))
            .map(|_| arrow(dice, rows, Shapes { depth: 2, strays, flat: false }))
            .collect_vec(),
    );
    let cuts = (0..dice.roll(0..3)).map(|_| dice.roll(0..rows + 1)).chain([0, rows]).sorted();
    let batches = cuts.tuple_windows().map(|(from, to)| whole.slice(from, to - from)).collect_vec();
    let options =
        IpcWriteOptions::try_new(dice.pick(&[8, 64]), false, MetadataVersion::V5).unwrap();
    let options = options
        .try_with_compression(dice.pick(&[
            None,
            Some(CompressionType::LZ4_FRAME),
            Some(CompressionType::ZSTD),
        ]))
        .unwrap();
    (write_ipc(&batches, options, dice.flip()), whole)
}

pub fn ipc_file(dice: &mut Dice) {
    let (dictionaries, strays) =
        (dice.pick(&[Dictionaries::Stored, Dictionaries::Decode]), dice.flip());
    let (file, whole) = random_ipc(dice, strays);
    let expected = cpu().decode(&whole).unwrap().data.to_host().unwrap();
    let read = |backend: &Backend| {
        open_ipc(&file, backend)
            .with_dictionaries(dictionaries)
            .with_out_of_range(OutOfRange::Zero)
            .read_all()
            .unwrap()
    };
    let (ours, by_cpu) = (read(backend()), read(cpu()));
    let (report, mut row) = (ours.report(), 0);
    assert_eq!(
        (report.rows, report.out_of_range_codes),
        (whole.num_rows(), by_cpu.report().out_of_range_codes)
    );
    let needs_zero_entry = dictionaries == Dictionaries::Stored && report.out_of_range_codes > 0;
    assert!(needs_zero_entry || report.columns.iter().all(|column| column.route == Route::Gpu));
    assert!(report.kernel_launches > 0 || report.rows == 0);
    for batch in ours.batches() {
        let stored = nullable(batch.columns().iter().map(on_host));
        assert!(dictionaries == Dictionaries::Decode || stored.schema() == whole.schema());
        let plain = cpu()
            .decode_with(&stored, DecodeOptions::default().with_out_of_range(OutOfRange::Error))
            .unwrap();
        assert_same(&plain.data.to_host().unwrap(), &expected.slice(row, batch.num_rows()));
        row += batch.num_rows();
    }
}

fn damaged(dice: &mut Dice, file: &[u8]) -> Bytes {
    let mut file = file.to_vec();
    for _ in 0..dice.roll(1..3) {
        let (at, bit) = (dice.roll(0..file.len()), 1 << dice.roll(0..8));
        file[at] = dice.pick(&[file[at] ^ bit, file[at] ^ bit, file[at].wrapping_add(1), 0, 255]);
    }
    file.into()
}

/// Whether damage went unnoticed and was compared. The stock readers also refuse damage to what no
/// row uses, such as statistics or a dictionary entry.
fn refuses_or_agrees(
    ours: gpudecode::Result<gpudecode::DeviceTable>,
    stock: impl FnOnce() -> RecordBatch,
) -> bool {
    let table = match ours {
        Err(Error::Device(fault)) => panic!("{fault}"),
        Err(_) => return false,
        Ok(table) => table,
    };
    let batches = table.to_host().unwrap();
    batches
        .iter()
        .flat_map(RecordBatch::columns)
        .for_each(|column| column.to_data().validate_full().unwrap());
    let Some(expected) = catch_unwind(AssertUnwindSafe(stock))
        .ok()
        .filter(|stock| (1..1 << 20).contains(&stock.num_rows()))
    else {
        return false;
    };
    assert_eq!(table.num_rows(), expected.num_rows());
    let plain = |batch: &RecordBatch| cpu().decode(batch).and_then(|plain| plain.data.to_host());
    batches.iter().fold(0, |row, batch| {
        if let (Ok(ours), Ok(expected)) =
            (plain(batch), plain(&expected.slice(row, batch.num_rows())))
        {
            assert_same(&ours, &expected);
        }
        row + batch.num_rows()
    });
    true
}

pub fn damaged_parquet(dice: &mut Dice) -> bool {
    let file = random_parquet(dice);
    let file = damaged(dice, &file);
    let ours = ParquetReaderBuilder::try_new(file.clone(), backend())
        .and_then(|builder| builder.with_fallback(false).read_all());
    refuses_or_agrees(ours, || stock(&file))
}

pub fn damaged_ipc(dice: &mut Dice) -> bool {
    let file = random_ipc(dice, false).0;
    let file = damaged(dice, &file);
    let ours =
        IpcReaderBuilder::try_new(file.clone(), backend()).and_then(IpcReaderBuilder::read_all);
    refuses_or_agrees(ours, || match file.starts_with(b"ARROW1") {
        true => collect(FileReader::try_new(Cursor::new(&file), None).unwrap()),
        false => collect(StreamReader::try_new(Cursor::new(&file), None).unwrap()),
    })
}
