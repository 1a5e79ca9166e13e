//! The Arrow IPC reader.

use std::assert_matches;
use std::io::Write;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Int8Type, Int16Type};
use arrow_array::*;
use arrow_buffer::NullBuffer;
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{DictionaryHandling, IpcWriteOptions};
use arrow_schema::{DataType, Field, UnionFields};
use bytes::Bytes;
use gpudecode::{Decompress, Dictionaries, Error, IpcReaderBuilder, OutOfRange, Reason, Route};
use itertools::{Itertools, iproduct};

use crate::reader::sample;
use crate::support::arrays::unchecked_dictionary;
use crate::support::checks::nullable;
use crate::support::*;

fn compressed(codec: Option<CompressionType>) -> IpcWriteOptions {
    IpcWriteOptions::default().try_with_compression(codec).unwrap()
}

fn in_batches(whole: &RecordBatch, rows: usize) -> Vec<RecordBatch> {
    (0..whole.num_rows())
        .step_by(rows)
        .map(|row| whole.slice(row, rows.min(whole.num_rows() - row)))
        .collect()
}

#[test]
fn many_batches_share_launches_and_become_one_array() {
    let whole = sample(20_000).0;
    let codecs = [
        (None, Decompress::None),
        (Some(CompressionType::LZ4_FRAME), Decompress::Gpu),
        (Some(CompressionType::ZSTD), Decompress::Gpu),
    ];
    for ((codec, decompress), as_stream) in iproduct!(codecs, [false, true]) {
        let table = open_ipc(
            &write_ipc(&in_batches(&whole, 1001), compressed(codec), as_stream),
            backend(),
        )
        .read_all()
        .unwrap();
        assert_eq!((table.batches().len(), table.report().columns[1].decompress), (1, decompress));
        assert!(
            (1..=8).contains(&table.report().kernel_launches)
                && table.report().columns.iter().all(|column| column.route == Route::Gpu)
        );
        assert_same(&downloaded(&table), &whole);
    }
}

#[test]
fn every_source_and_stream_with_a_projection() {
    let large = Arc::new(Int64Array::from_iter_values(0..700_000));
    let flags = Arc::new(BooleanArray::from_iter(
        (0..700_000).map(|row| (row % 7 > 0).then_some(row % 3 == 0)),
    ));
    let whole = nullable([large.clone() as _, flags as _, large as _]);
    // The first batch is larger than a staging slot.
    let file = write_ipc(
        &[&[whole.slice(0, 600_001)][..], &in_batches(&whole.slice(600_001, 99_999), 9999)]
            .concat(),
        compressed(None),
        false,
    );
    let mut on_disk = tempfile::NamedTempFile::new().unwrap();
    on_disk.write_all(&file).unwrap();
    let cramped = &cramped(1 << 20).build().unwrap();
    let builders = [
        IpcReaderBuilder::try_new(on_disk.path(), cramped),
        IpcReaderBuilder::try_new(cramped.read_pinned(&file[..], file.len()).unwrap(), cramped),
        IpcReaderBuilder::try_new(file.clone(), backend()),
        IpcReaderBuilder::try_new(on_disk.path(), cpu()),
    ];
    for builder in builders {
        let (builder, expected) =
            (builder.unwrap().with_projection(vec![2, 1]), whole.project(&[2, 1]).unwrap());
        assert_same(&downloaded(&builder.clone().read_all().unwrap()), &expected);
        assert_same(&collect(builder.with_batch_size(50_000).build().unwrap()), &expected);
    }
    assert_matches!(
        open_ipc(&file, backend()).with_projection(vec![3]).plan(),
        Err(Error::InvalidArgument(_))
    );
}

#[test]
fn dictionary_deltas_and_replacements() {
    let part = |keys: &[i8], values: &[&str]| {
        nullable([unchecked_dictionary(
            &Int8Array::from(keys.to_vec()),
            &StringArray::from(values.to_vec()),
        )])
    };
    let batches = [
        part(&[0, 0], &["a"]),
        part(&[1, 0], &["a", "b"]),
        part(&[], &["a", "b"]),
        part(&[1], &["a", "b"]),
        part(&[0], &["z"]),
    ];
    for (handling, backend) in
        iproduct!([DictionaryHandling::Delta, DictionaryHandling::Resend], [backend(), cpu()])
    {
        let file = write_ipc(
            &batches,
            IpcWriteOptions::default().with_dictionary_handling(handling),
            true,
        );
        let table =
            open_ipc(&file, backend).with_dictionaries(Dictionaries::Decode).read_all().unwrap();
        assert_eq!(
            **downloaded(&table).column(0),
            StringArray::from(vec!["a", "a", "b", "a", "b", "z"])
        );
        let stored = open_ipc(&file, backend).read_all().unwrap().to_host().unwrap();
        assert_eq!(
            (stored.iter().map(RecordBatch::num_rows).collect_vec(), &stored[2]),
            (vec![2, 3, 1], &batches[4])
        );
    }
}

#[test]
fn handed_out_codes_are_zero_under_nulls_and_in_range() {
    let file = |keys: Vec<i8>, entries: i32| {
        let keys = Int8Array::new(keys.into(), Some(NullBuffer::from(&[true, false, true])));
        write_ipc(
            &[nullable([unchecked_dictionary(&keys, &Int32Array::from_iter_values(1..=entries))])],
            compressed(None),
            false,
        )
    };
    for backend in [backend(), cpu()] {
        let read =
            |file: &Bytes| open_ipc(file, backend).with_out_of_range(OutOfRange::Zero).read_all();
        for (last, keys, values) in [(0, [1, 0, 0], vec![1, 2]), (-3, [1, 0, 2], vec![1, 2, 0])] {
            let table = read(&file(vec![1, -100, last], 2)).unwrap();
            let ours = table.to_host().unwrap()[0].column(0).as_dictionary::<Int8Type>().clone();
            assert_eq!(
                (&ours.keys().values()[..], &**ours.values()),
                (&keys[..], &Int32Array::from(values) as _)
            );
            assert_eq!(table.report().out_of_range_codes, usize::from(last < 0));
        }
        assert_matches!(
            open_ipc(&file(vec![1, 0, 2], 2), backend).read_all(),
            Err(Error::Corrupt { .. })
        );
        assert!(
            read(&file(vec![1, 0, -1], 128))
                .unwrap_err()
                .to_string()
                .contains("decode the dictionary")
        );
    }
}

#[test]
fn narrow_run_ends_split_the_table() {
    let runs = RunArray::<Int16Type>::try_new(
        &Int16Array::from(vec![5, 15_000]),
        &StringArray::from(vec![None, Some("x")]),
    );
    let part = nullable([Arc::new(runs.unwrap()) as _]);
    let table = open_ipc(&write_ipc(&vec![part.clone(); 3], compressed(None), true), backend())
        .with_fallback(false)
        .read_all()
        .unwrap();
    let batches = table.to_host().unwrap();
    assert_eq!(
        (batches.len(), batches[0].slice(15_000, 15_000), &batches[1]),
        (2, part.clone(), &part)
    );
}

#[test]
fn unions_are_read_by_arrow_rs_and_uploaded() {
    let fields = UnionFields::try_new([3], [Field::new("n", DataType::Int32, true)]).unwrap();
    let numbers: ArrayRef = Arc::new(Int32Array::from(vec![1, 2, 3]));
    let union =
        UnionArray::try_new(fields, vec![3; 3].into(), None, vec![numbers.clone()]).unwrap();
    let whole = nullable([Arc::new(union) as _, numbers]);
    let table = open_ipc(&write_ipc(&in_batches(&whole, 2), compressed(None), false), backend())
        .read_all()
        .unwrap();
    assert_matches!(
        table.report().columns.iter().map(|column| &column.reason).collect_vec()[..],
        [Some(Reason::Type(_)), None]
    );
    assert_same(&table.batches()[0].slice(1, 2).to_host().unwrap(), &whole.slice(1, 2));
}

#[test]
fn bad_offsets_views_and_text_are_refused() {
    let strings = ["aé", "bcd", "a string beyond twelve bytes"];
    let whole = nullable([
        Arc::new(StringArray::from(strings.to_vec())) as _,
        Arc::new(StringViewArray::from(strings.to_vec())) as _,
    ]);
    let file = write_ipc(&[whole.slice(0, 1), whole], compressed(None), true);
    let offsets: &[u8] = &[3, 0, 0, 0, 6, 0, 0, 0, 34];
    let cases: [(&[u8], usize, u8, &str); 10] = [
        (offsets, 0, 7, "c0"),
        (offsets, 0, 2, "c0"),
        (offsets, 3, 128, "c0"),
        (offsets, 9, 1, "c0"),
        (b"\xa9bcd", 1, 0x80, "c0"),
        (b"\x03\0\0\0bcd", 8, 1, "c1"),
        (b"\x03\0\0\0bcd", 5, 0xff, "c1"),
        (b"\x1c\0\0\0a st", 4, b'A', "c1"),
        (b"\x1c\0\0\0a st", 8, 1, "c1"),
        (b"\x1c\0\0\0a st", 13, 1, "c1"),
    ];
    for ((pattern, at, byte, column), backend) in iproduct!(cases, [backend(), cpu()]) {
        let mut damaged = file.to_vec();
        damaged[file.windows(pattern.len()).rposition(|bytes| bytes == pattern).unwrap() + at] =
            byte;
        let result = open_ipc(&damaged.into(), backend).read_all();
        assert!(
            matches!(&result, Err(Error::Corrupt { place, .. }) if (place.column.as_deref(), place.batch) == (Some(column), Some(1))),
            "{pattern:?} {at}: {result:?}"
        );
    }
}

#[test]
fn counts_and_run_ends_that_contradict_the_rest_are_refused() {
    let numbers = Int64Array::from_iter((0..50).map(|row| (row >= 13).then_some(-1)));
    let ends = Int16Array::from(vec![17, 33, 50]);
    let runs = RunArray::<Int16Type>::try_new(&ends, &Int8Array::from(vec![1, 2, 3])).unwrap();
    let file = write_ipc(
        &[nullable([Arc::new(numbers) as _, Arc::new(runs) as _])],
        compressed(None),
        true,
    );
    let cases: [(&[u8], u8); 3] =
        [(&13u64.to_le_bytes(), 12), (&[0xe0, 0xff, 0xff], 0xe1), (&[17, 0, 33, 0], 99)];
    for ((pattern, byte), backend) in iproduct!(cases, [backend(), cpu()]) {
        let mut damaged = file.to_vec();
        damaged[file.windows(pattern.len()).rposition(|bytes| bytes == pattern).unwrap()] = byte;
        let result = open_ipc(&damaged.into(), backend).read_all();
        assert_matches!(result, Err(Error::Corrupt { .. }), "{pattern:?}");
    }
}

#[test]
fn damage_is_found_in_messages_that_no_row_follows() {
    let entries = StringArray::from(vec!["entry"]);
    let empty = nullable([unchecked_dictionary(&Int8Array::from(vec![0; 0]), &entries)]);
    let mut file = write_ipc(&[empty], compressed(None), true).to_vec();
    let at = file.windows(5).position(|bytes| bytes == b"entry").unwrap();
    file[at] = 0xff;
    assert_matches!(open_ipc(&file.into(), backend()).read_all(), Err(Error::Corrupt { .. }));
}

#[test]
fn truncated_files() {
    for as_stream in [false, true] {
        let file =
            write_ipc(&[sample(100).0], compressed(Some(CompressionType::LZ4_FRAME)), as_stream);
        for len in (1..file.len() - 8).step_by(14) {
            let result = IpcReaderBuilder::try_new(file.slice(..len), backend())
                .and_then(IpcReaderBuilder::read_all);
            assert_matches!(result, Err(Error::Corrupt { .. }), "{len}");
        }
    }
}
