//! What the CPU does, and how that is reported.

use std::assert_matches;
use std::sync::Arc;

use arrow_array::builder::{Int32Builder, MapBuilder, StringBuilder};
use arrow_array::types::Int32Type;
use arrow_array::{ArrayRef, FixedSizeListArray, ListArray, NullArray, RecordBatch, StructArray};
use arrow_schema::{DataType, Field};
use bytes::Bytes;
use fastrand::Rng;
use gpudecode::registry::{Registry, ids};
use gpudecode::{Decompress, Dictionaries, Error, ParquetReaderBuilder, Predicate, Reason, Route};
use itertools::{Itertools, iproduct};
use parquet::arrow::RowNumber;
use parquet::arrow::arrow_reader::ArrowReaderOptions;
use parquet::basic::{Compression, Encoding};
use parquet::encryption::decrypt::FileDecryptionProperties;
use parquet::encryption::encrypt::FileEncryptionProperties;
use parquet::file::properties::WriterVersion;

use crate::reader::sample;
use crate::support::arrays::column;
use crate::support::handmade::*;
use crate::support::*;

pub fn nested(rows: usize) -> RecordBatch {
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
    let properties = snappy().set_column_dictionary_enabled("c0".into(), false);
    let file = write(&nested(3000), properties.set_max_row_group_row_count(Some(700)));
    let mut registry = Registry::default();
    registry.remove_encoding(ids::DICTIONARY);
    let backend = backend_builder().with_registry(registry).build().unwrap();
    let open = |file: &Bytes| open_on(file, &backend);
    let (table, expected) = (open(&file).read_all().unwrap(), stock(&file));
    let reasons = table.report().columns.iter().map(|column| column.reason.clone()).collect_vec();
    let missing = Some(Reason::Encoding(ids::DICTIONARY.to_owned()));
    assert_eq!(reasons, [vec![None], vec![missing; 4], vec![None]].concat());
    assert_eq!(table.report().columns, open(&file).plan().unwrap().columns);
    let [batch] = table.batches() else { panic!("the table is split") };
    assert!(!batch.column_by_name("c1").unwrap().children()[0].buffers()[0].is_on_host());
    assert_same(&downloaded(&table), &expected);
    assert_same(&batch.slice(1003, 501).to_host().unwrap(), &expected.slice(1003, 501));
    assert_same(&collect(open(&file).with_batch_size(999).build().unwrap()), &expected);

    let forbidden = open(&file).with_fallback(false).plan().unwrap_err();
    assert!(
        matches!(forbidden, Error::FallbackForbidden { place, reason: Reason::Encoding(_) } if place.column.as_deref() == Some("c1"))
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
        assert_matches!(table.report().columns[0].reason, Some(Reason::Codec(_)));
        assert_same(&downloaded(&table), &batch);
        assert_matches!(
            open(&file).with_fallback(false).read_all(),
            Err(Error::FallbackForbidden { .. })
        );
    }
}

#[test]
fn encrypted_columns() {
    let (batch, key) = (sample(2000).0, b"0123456789abcdef".to_vec());
    let encryption =
        FileEncryptionProperties::builder(key.clone()).with_column_key("c1", key.clone());
    let file = write(&batch, snappy().with_file_encryption_properties(encryption.build().unwrap()));
    assert!(ParquetReaderBuilder::try_new(file.clone(), backend()).is_err());
    let decryption = FileDecryptionProperties::builder(key.clone()).with_column_key("c1", key);
    let options =
        ArrowReaderOptions::new().with_file_decryption_properties(decryption.build().unwrap());
    let builder = ParquetReaderBuilder::try_new_with_options(file, backend(), options).unwrap();
    let table = builder.with_offset(5).read_all().unwrap();
    let reasons = table.report().columns.iter().map(|column| column.reason.clone()).collect_vec();
    assert_eq!(reasons, [None, Some(Reason::Encrypted), None, None]);
    assert_same(&downloaded(&table), &batch.slice(5, 1995));
}

#[test]
#[expect(deprecated)]
fn pages_that_the_footer_did_not_foretell() {
    let mut registry = Registry::default();
    registry.remove_encoding(ids::BYTE_STREAM_SPLIT);
    let backend = backend_builder().with_registry(registry).build().unwrap();
    let open = |file: &Bytes| open_on(file, &backend);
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
        assert_matches!(
            open(&file).with_fallback(false).read_all(),
            Err(Error::FallbackForbidden { .. })
        );
    }
}

#[test]
fn virtual_columns() {
    let (batch, file) = sample(2500);
    let number = Field::new("number", DataType::Int64, false).with_extension_type(RowNumber);
    let options = ArrowReaderOptions::new().with_virtual_columns(vec![number.into()]).unwrap();
    let builder = ParquetReaderBuilder::try_new_with_options(file, backend(), options).unwrap();
    let builder = builder.with_dictionaries(Dictionaries::Decode).with_row_groups(vec![2, 1]);
    let table = builder.with_predicate(Predicate::is_in("number", [5, 1007])).read_all().unwrap();
    let (ours, report) = (downloaded(&table), table.report());
    assert_same(&ours.project(&[0, 1, 2, 3]).unwrap(), &batch.slice(1007, 1));
    assert_eq!(ours.column(4).as_ref(), &arrow_array::Int64Array::from(vec![1007]));
    assert_eq!(
        (&report.columns[0].reason, &report.columns[4].reason),
        (&None, &Some(Reason::Virtual))
    );
}
