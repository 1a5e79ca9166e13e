//! What the CPU does, and how that is reported.

use std::sync::Arc;

use arrow_array::builder::{Int32Builder, MapBuilder, StringBuilder};
use arrow_array::types::{Int8Type, Int32Type};
use arrow_array::{
    ArrayRef, DictionaryArray, FixedSizeListArray, ListArray, NullArray, RecordBatch, StructArray,
};
use arrow_schema::DataType;
use fastrand::Rng;
use gpudecode::{Decompress, Dictionaries, Error, Reason, Route};
use itertools::{Itertools, iproduct};
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::basic::{Compression, Encoding};
use parquet::file::properties::WriterVersion;

use crate::reader::sample;
use crate::support::arrays::column;
use crate::support::handmade::*;
use crate::support::*;

fn nested(rows: usize) -> RecordBatch {
    let random = &mut Rng::with_seed(1);
    let lists = (0..rows).map(|row| (row % 7 > 0).then(|| (0..row as i32 % 4).map(Some)));
    let pairs = (0..rows as i32).map(|row| Some([Some(row), None]));
    let mut maps = MapBuilder::new(None, StringBuilder::new(), Int32Builder::new());
    for row in 0..rows {
        maps.keys().append_value(row.to_string());
        maps.values().append_value(row as i32);
        maps.append(true).unwrap();
    }
    let columns: [ArrayRef; 6] = [
        column(random, &DataType::Int32, rows, 9, 0.1),
        Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(lists)),
        Arc::new(StructArray::from(sample(rows).0)),
        Arc::new(FixedSizeListArray::from_iter_primitive::<Int32Type, _, _>(pairs, 2)),
        Arc::new(maps.finish()),
        Arc::new(NullArray::new(rows)),
    ];
    let named =
        columns.into_iter().enumerate().map(|(index, array)| (format!("c{index}"), array, true));
    RecordBatch::try_from_iter_with_nullable(named).unwrap()
}

#[test]
fn unserved_columns_are_decoded_by_arrow_rs_and_uploaded() {
    let file = write(&nested(3000), snappy().set_max_row_group_row_count(Some(700)));
    let (table, expected) = (open(&file).read_all().unwrap(), stock(&file));
    let reasons = table.report().columns.iter().map(|column| column.reason.clone()).collect_vec();
    assert_eq!(
        reasons,
        [vec![None], vec![Some(Reason::Nested); 4], vec![Some(Reason::Type(DataType::Null))]]
            .concat()
    );
    assert_eq!(table.report().columns, open(&file).plan().unwrap().columns);
    let [batch] = table.batches() else { panic!("the table is split") };
    assert!(!batch.column_by_name("c1").unwrap().children()[0].buffers()[0].is_on_host());
    assert_same(&downloaded(&table), &expected);
    assert_same(&batch.slice(1003, 501).to_host().unwrap(), &expected.slice(1003, 501));
    assert_same(&collect(open(&file).with_batch_size(999).build().unwrap()), &expected);

    let forbidden = open(&file).with_fallback(false).plan().unwrap_err();
    assert!(
        matches!(forbidden, Error::FallbackForbidden { place, reason: Reason::Nested } if place.column.as_deref() == Some("c1"))
    );
}

#[test]
fn part_of_a_struct() {
    let file = write(&nested(100), snappy());
    let mask = ProjectionMask::leaves(open(&file).parquet_schema(), [0, 3, 5]);
    let stock = ParquetRecordBatchReaderBuilder::try_new(file.clone())
        .unwrap()
        .with_projection(mask.clone());
    assert_same(
        &downloaded(&open(&file).with_projection(mask).read_all().unwrap()),
        &collect(stock.build().unwrap()),
    );
}

#[test]
fn without_a_gpu_everything_is_on_the_host() {
    let file = write(&nested(3000), snappy().set_max_row_group_row_count(Some(700)));
    let table = open_on(&file, cpu()).read_all().unwrap();
    assert!(table.report().columns.iter().all(|column| column.reason == Some(Reason::NoGpu)));
    assert!(table.batches()[0].columns()[0].buffers()[0].is_on_host());
    assert_same(&downloaded(&table), &stock(&file));
}

#[test]
fn other_codecs_are_decompressed_on_the_host_and_decoded_by_kernels() {
    use Compression::*;
    let batch = sample(4000).0;
    let codecs = [BROTLI(Default::default())];
    for (codec, version) in
        iproduct!(codecs, [WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0])
    {
        let properties = snappy()
            .set_compression(codec)
            .set_writer_version(version)
            .set_data_page_row_count_limit(1000);
        let file = write(&batch, properties.set_column_compression("c1".into(), SNAPPY));
        let table = open(&file).read_all().unwrap();
        let routes = table
            .report()
            .columns
            .iter()
            .map(|column| (column.route, column.decompress))
            .collect_vec();
        assert_eq!(
            routes,
            [Decompress::Cpu, Decompress::Gpu, Decompress::Cpu, Decompress::Cpu]
                .map(|place| (Route::Gpu, place))
        );
        assert!(matches!(table.report().columns[0].reason, Some(Reason::Codec(_))));
        assert_same(&downloaded(&table), &batch);
        assert!(matches!(
            open(&file).with_fallback(false).read_all(),
            Err(Error::FallbackForbidden { .. })
        ));
    }
}

#[test]
fn encodings_without_kernels() {
    let batch = sample(2000).0;
    let file = write(
        &batch,
        snappy().set_writer_version(WriterVersion::PARQUET_2_0).set_dictionary_enabled(false),
    );
    let table = open(&file).read_all().unwrap();
    assert_eq!(
        table.report().columns[0].reason,
        Some(Reason::Encoding("parquet.delta_binary_packed".into()))
    );
    assert_eq!(table.report().columns[2].route, Route::Gpu);
    assert_same(&downloaded(&table), &batch);
}

#[test]
#[expect(deprecated)]
fn pages_that_the_footer_did_not_foretell() {
    let split = Handmade::new("required int32 a").page(2, Encoding::PLAIN, plain_i32(0..2)).page(
        2,
        Encoding::BYTE_STREAM_SPLIT,
        (0..8).collect(),
    );
    let mut old_levels = Handmade::new("optional int32 a");
    old_levels.level_encoding = Encoding::BIT_PACKED;
    let cases = [
        (split, Reason::Encoding("parquet.byte_stream_split".into())),
        (
            old_levels.page(8, Encoding::PLAIN, [vec![0x81], plain_i32(0..2)].concat()),
            Reason::LevelEncoding,
        ),
        (
            Handmade::new("required fixed_len_byte_array(2) a").page(
                2,
                Encoding::PLAIN,
                [prefixed(b"ab"), prefixed(b"cd")].concat(),
            ),
            Reason::IrregularSize,
        ),
    ];
    for (file, reason) in cases {
        let file = file.finish();
        assert_eq!(open(&file).plan().unwrap().columns[0].route, Route::Gpu);
        let table = open(&file).read_all().unwrap();
        assert_eq!(
            (table.report().columns[0].route, &table.report().columns[0].reason),
            (Route::Cpu, &Some(reason))
        );
        assert_same(&downloaded(&table), &stock(&file));
        assert!(matches!(
            open(&file).with_fallback(false).read_all(),
            Err(Error::FallbackForbidden { .. })
        ));
    }
}

#[test]
fn dictionaries_stored_decoded_and_preserved() {
    let strings = column(&mut Rng::with_seed(2), &DataType::Utf8, 2000, 30, 0.2);
    let keyed_type = DataType::Dictionary(Box::new(DataType::Int32), Box::new(DataType::Utf8));
    let keyed = arrow_cast::cast(&strings, &keyed_type).unwrap();
    let file = write(
        &batch([keyed.clone(), strings.clone()]),
        snappy().set_max_row_group_row_count(Some(900)),
    );
    let read =
        |dictionaries| downloaded(&open(&file).with_dictionaries(dictionaries).read_all().unwrap());
    assert_same(&read(Dictionaries::Stored), &batch([keyed.clone(), strings.clone()]));
    assert_same(&read(Dictionaries::Preserve), &batch([keyed.clone(), keyed]));
    assert_same(
        &by_kernels(open(&file).with_dictionaries(Dictionaries::Decode)),
        &batch([strings.clone(), strings]),
    );
}

#[test]
fn narrow_keys_that_cannot_span_the_row_groups() {
    let part = |group: usize| {
        let words = (0..100).map(|row| format!("{group}-{row}")).collect_vec();
        batch([Arc::new(words.iter().map(String::as_str).collect::<DictionaryArray<Int8Type>>())
            as ArrayRef])
    };
    let mut writer =
        parquet::arrow::ArrowWriter::try_new(Vec::new(), part(0).schema(), None).unwrap();
    for group in 0..9 {
        writer.write(&part(group)).unwrap();
        writer.flush().unwrap();
    }
    let table = open(&writer.into_inner().unwrap().into()).read_all().unwrap();
    let plain = |batch: &RecordBatch| {
        crate::support::batch([arrow_cast::cast(batch.column(0), &DataType::Utf8).unwrap()])
    };
    let joined = |batches: Vec<RecordBatch>| {
        arrow_select::concat::concat_batches(
            &plain(&part(0)).schema(),
            &batches.iter().map(plain).collect_vec(),
        )
        .unwrap()
    };
    assert_same(&joined(table.to_host().unwrap()), &joined((0..9).map(part).collect()));
}
