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
    ParquetReaderBuilder, PushDecoder, Route,
};
use itertools::Itertools;
use parquet::DecodeResult;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowPredicateFn, RowFilter, RowSelection};
use parquet::basic::Encoding;
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder, WriterVersion};

use super::arrays::flat_types;
use super::dice::Dice;
use super::files::random_parquet;
use super::predicates::random_predicate;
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

pub fn parquet_file(dice: &mut Dice) {
    let file = random_parquet(dice);
    let expected = stock(&file);
    assert_same(&by_kernels(open(&file)), &expected);
    if dice.roll(0..4) == 0 {
        let preserved = by_kernels(open(&file).with_dictionaries(Dictionaries::Preserve));
        let plain = preserved.columns().iter().zip(expected.columns());
        let plain = plain.map(|(ours, expected)| cpu().decode(ours).map(|ours| (ours, expected)));
        for (ours, expected) in plain.map(Result::unwrap) {
            let expected = cpu().decode(expected).unwrap().data.to_host().unwrap();
            let ours = ours.data.to_host().unwrap();
            let expected = arrow_cast::cast(&expected, ours.data_type()).unwrap();
            assert_same(&nullable([ours]), &nullable([expected]));
        }
    }
}

/// Any selection, row filter, predicate, offset and limit keep the rows that they should, by every way
/// of reading.
pub fn parquet_selection(dice: &mut Dice) {
    let file = random_parquet(dice);
    let whole = stock(&file);
    let backends = dice.pick(&[[backend(), cpu()], splitting()]);
    let (rows, backend) = (whole.num_rows(), backends[dice.pick(&[0, 0, 0, 1])]);
    let (mut builder, mut kept) = (open_on(&file, backend), vec![true; rows]);
    let mut allows_fallback = !backend.has_gpu();
    if dice.flip() {
        let (stretch, mut is_kept) = (dice.pick(&[2, rows / 9 + 1, rows]), dice.flip());
        kept.fill_with(|| {
            is_kept ^= dice.random.usize(..stretch) == 0;
            is_kept
        });
        builder = builder.with_row_selection(RowSelection::from_filters(&[kept.clone().into()]));
    }
    let mut narrow =
        |passes: Vec<bool>| kept.iter_mut().zip(passes).for_each(|(kept, passes)| *kept &= passes);
    if dice.roll(0..6) == 0 {
        let is_valid = |batch: &RecordBatch| {
            let nulls = batch.column(0).logical_nulls();
            (0..batch.num_rows())
                .map(|row| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)))
                .collect_vec()
        };
        let first = ProjectionMask::roots(builder.parquet_schema(), [0]);
        let filter = ArrowPredicateFn::new(first, move |batch| Ok(is_valid(&batch).into()));
        (builder, allows_fallback) =
            (builder.with_row_filter(RowFilter::new(vec![Box::new(filter)])), true);
        narrow(is_valid(&whole));
    }
    if dice.roll(0..3) > 0 {
        let (predicate, passes) = random_predicate(dice, &whole, 2);
        builder = builder.with_predicate(predicate);
        narrow(passes);
    }
    let [offset, limit] =
        [0, rows].map(|all| if dice.roll(0..3) == 0 { dice.roll(0..rows / 2 + 2) } else { all });
    let indices = kept.iter().positions(|&kept| kept).skip(offset).take(limit).collect_vec();

    let columns = (0..whole.num_columns()).rev().filter(|_| dice.roll(0..4) > 0).collect_vec();
    let on_host = (0..whole.num_columns()).filter(|_| dice.roll(0..8) == 0).collect_vec();
    let names = |columns: &[usize]| columns.iter().map(|column| format!("c{column}")).collect_vec();
    let builder =
        builder.with_columns(names(&columns)).unwrap().with_host_columns(names(&on_host)).unwrap();
    let builder = builder.with_offset(offset).with_limit(limit).with_fallback(allows_fallback);
    let batches: Vec<RecordBatch> = match dice.roll(0..4) {
        0 => builder.with_batch_size(rows / 3 + 1).build().unwrap().try_collect().unwrap(),
        1 => pushed(builder.build_push_decoder().unwrap(), &file),
        _ => builder.read_all().unwrap().to_host().unwrap(),
    };
    let (expected, mut rows) = (whole.project(&columns).unwrap(), indices.iter());
    assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), indices.len());
    for batch in &batches {
        // arrow-rs's own arrays may have nulls that only a grandparent masks, which `take` refuses too.
        for column in batch.columns().iter().filter(|_| backend.has_gpu() && on_host.is_empty()) {
            column.to_data().validate_full().unwrap();
        }
        for (row, &index) in (0..batch.num_rows()).zip(&mut rows) {
            assert_same(&batch.slice(row, 1), &expected.slice(index, 1));
        }
    }
}

pub fn pushed(mut decoder: PushDecoder, file: &Bytes) -> Vec<RecordBatch> {
    let mut batches = Vec::new();
    loop {
        match decoder.try_decode().unwrap() {
            DecodeResult::NeedsData(ranges) => {
                let parts =
                    ranges.iter().map(|range| file.slice(range.start as usize..range.end as usize));
                decoder.push_ranges(ranges.clone(), parts.collect()).unwrap();
            }
            DecodeResult::Data(batch) => batches.push(batch.to_host().unwrap()),
            DecodeResult::Finished => return batches,
        }
    }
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
    let expected = catch_unwind(AssertUnwindSafe(stock))
        .ok()
        .filter(|stock| (1..1 << 20).contains(&stock.num_rows()));
    assert_agrees(&table, expected.as_ref());
    expected.is_some()
}

/// The table is valid, and has these values if they are known.
pub fn assert_agrees(table: &gpudecode::DeviceTable, expected: Option<&RecordBatch>) {
    let batches = table.to_host().unwrap();
    batches
        .iter()
        .flat_map(RecordBatch::columns)
        .for_each(|column| column.to_data().validate_full().unwrap());
    let Some(expected) = expected else { return };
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
    refuses_or_agrees(ours, || stock_ipc(&file))
}

pub fn stock_ipc(file: &Bytes) -> RecordBatch {
    match file.starts_with(b"ARROW1") {
        true => collect(FileReader::try_new(Cursor::new(file), None).unwrap()),
        false => collect(StreamReader::try_new(Cursor::new(file), None).unwrap()),
    }
}
