//! Input past a limit, or that claims more than it can hold, is refused before memory is taken for it.

use std::assert_matches;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, NullArray, StructArray};
use arrow_ipc::CompressionType;
use arrow_ipc::writer::IpcWriteOptions;
use arrow_schema::Field;
use bytes::Bytes;
use gpudecode::{AnyReaderBuilder, Device, Error, Limits};
use parquet::basic::Compression;
use parquet::basic::Encoding::*;

use crate::reader::sample;
use crate::support::handmade::*;
use crate::support::*;

/// Parquet of nothing but a schema: groups within each other, around one leaf.
fn deep_schema(groups: usize) -> Bytes {
    let (group, leaf) =
        ([0x35, 0, 0x18, 1, b'g', 0x15, 2, 0], [0x15, 2, 0x25, 0, 0x18, 1, b'a', 0]);
    let head = [&[0x15, 2, 0x19, 0xfc][..], &varint(groups + 2)].concat();
    let footer =
        [head, group.repeat(groups + 1), leaf.to_vec(), vec![0x16, 0, 0x19, 0x0c, 0]].concat();
    [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat().into()
}

fn replaced(file: &Bytes, old: i64, new: i64) -> Bytes {
    let mut file = file.to_vec();
    for word in file.as_chunks_mut().0.iter_mut().filter(|word| **word == old.to_le_bytes()) {
        *word = new.to_le_bytes();
    }
    file.into()
}

/// Small files that claim gigabytes or more, each with a part of the message for it.
pub fn impossible_claims() -> Vec<(Bytes, &'static str)> {
    const MOST: usize = i32::MAX as usize;
    let with_rows = |mut file: Handmade, rows| {
        file.rows = rows;
        file.finish()
    };
    let numbers = || Handmade::new("required int32 a");
    let compressed = |codec| {
        let mut file = numbers().compressed_page(4, PLAIN, vec![0; 40], MOST);
        file.codec = codec;
        (file.finish(), "more than the codec can make")
    };
    // Blocks of 2^40 values in one miniblock, which take no bits.
    let deltas = |count| [varint(1 << 40), vec![1], varint(count), vec![0; 3]].concat();
    let strings = |encoding, body| {
        let mut file = Handmade::new("required binary a").page(2, encoding, body);
        file.listed_encoding = encoding;
        (file.finish(), "corrupt")
    };
    // Of a long page, the start is checked first. That may end before the claim.
    let long_strings = |first: Vec<u8>| {
        let body = [first, deltas(1 << 40), vec![0; 50_000]].concat();
        let stream = snap::raw::Encoder::new().compress_vec(&body).unwrap();
        let mut file = Handmade::new("required binary a");
        (file.codec, file.listed_encoding) = (Compression::SNAPPY, DELTA_BYTE_ARRAY);
        (file.compressed_page(2, DELTA_BYTE_ARRAY, stream, body.len()).finish(), "corrupt")
    };
    let padded_deltas = [varint(1 << 14), vec![1, 2, 0, 0, 1], vec![0; 1 << 11]].concat();
    let nulls = prefixed(&repeated_run(1000, 0, 1));
    let options =
        IpcWriteOptions::default().try_with_compression(Some(CompressionType::ZSTD)).unwrap();
    let ipc = |column: ArrayRef| write_ipc(&[checks::nullable([column])], options.clone(), true);
    vec![
        (with_rows(numbers().page(4, PLAIN, plain_i32(0..4)), 1 << 35), "fewer rows"),
        (with_rows(numbers().page(4, PLAIN, plain_i32(0..4)), 1 << 50), "`buffer_bytes`"),
        (numbers().page(MOST, PLAIN, plain_i32(0..4)).finish(), "fewer values"),
        (
            numbers()
                .dictionary(MOST, plain_i32(0..4))
                .page(1, RLE_DICTIONARY, vec![0, 2])
                .finish(),
            "fewer values",
        ),
        (
            Handmade::new("optional fixed_len_byte_array(2000000000) a")
                .page(1000, PLAIN, nulls)
                .finish(),
            "`buffer_bytes`",
        ),
        compressed(Compression::SNAPPY),
        compressed(Compression::LZ4_RAW),
        compressed(Compression::GZIP(Default::default())),
        compressed(Compression::ZSTD(Default::default())),
        strings(DELTA_LENGTH_BYTE_ARRAY, deltas(1 << 40)),
        strings(DELTA_BYTE_ARRAY, [deltas(2), deltas(1 << 40)].concat()),
        long_strings(deltas(2)),
        long_strings(padded_deltas),
        (deep_schema(100_000), "`nesting_depth`"),
        (
            replaced(&ipc(Arc::new(Int64Array::from(vec![0; 1111]))), 8888, 1 << 37),
            "more than the codec can make",
        ),
        (replaced(&ipc(Arc::new(NullArray::new(1111))), 1111, 1 << 60), "`buffer_bytes`"),
    ]
}

/// Small files that only decoding, or a lack of memory, can refuse.
#[cfg(not(feature = "emulator-asan"))]
pub fn possible_claims() -> Vec<Bytes> {
    const MOST: usize = i32::MAX as usize;
    let zeros = prefixed(&repeated_run(MOST, 0, 1));
    let one_row = prefixed(&[repeated_run(1, 0, 1), repeated_run(MOST - 1, 1, 1)].concat());
    let mut list = Handmade::new("repeated int64 a").page(
        MOST,
        PLAIN,
        [one_row, prefixed(&repeated_run(MOST, 1, 1))].concat(),
    );
    list.rows = 1;
    let mut brotli = Handmade::new("required int32 a").compressed_page(4, PLAIN, vec![0; 40], MOST);
    brotli.codec = Compression::BROTLI(Default::default());
    let codes = [vec![0], repeated_run(MOST, 0, 0)].concat();
    // Each string is the last one and another byte.
    let series = |first: u8, step: u8| {
        [varint(1 << 20), vec![1], varint(200_000), vec![2 * first, 2 * step, 0]].concat()
    };
    let body = [series(0, 1), series(1, 0), vec![b'a'; 200_000]].concat();
    let prefixes = Handmade::new("required binary a").page(200_000, DELTA_BYTE_ARRAY, body);
    let files = [
        Handmade::new("optional int64 a").page(MOST, PLAIN, zeros),
        Handmade::new("required binary a").dictionary(1, prefixed(&[b'a'; 100])).page(
            MOST,
            RLE_DICTIONARY,
            codes,
        ),
        list,
        brotli,
        repeats_of(1, 1 << 20, 100_000),
        repeats_of(1, 4000, 10_000_000),
        prefixes,
    ];
    let nulls: ArrayRef = Arc::new(arrow_array::FixedSizeBinaryArray::new_null(1 << 20, 100));
    files
        .map(Handmade::finish)
        .into_iter()
        .chain([write(&batch(vec![nulls; 64]), snappy())])
        .collect()
}

/// All rows have one code. Code 0 is a short string, and code 1 has `len` bytes.
#[cfg(not(feature = "emulator-asan"))]
pub fn repeats_of(code: u32, len: usize, rows: usize) -> Handmade {
    let mut file = Handmade::new("required binary a");
    file.listed_encoding = RLE_DICTIONARY;
    let file = file.dictionary(2, [prefixed(b"a"), prefixed(&vec![b'b'; len])].concat());
    // Each page fits on its own.
    (0..100).fold(file, |file, _| {
        file.page(rows / 100, RLE_DICTIONARY, [vec![1], repeated_run(rows / 100, code, 1)].concat())
    })
}

#[test]
fn impossible_claims_are_refused_with_their_place() {
    for (index, (file, expected)) in impossible_claims().into_iter().enumerate() {
        for backend in [backend(), cpu()] {
            let builder = || AnyReaderBuilder::try_new(file.clone(), backend);
            let whole = builder().and_then(AnyReaderBuilder::read_all).map(drop);
            let stream = builder().and_then(|builder| {
                builder.build_on_device()?.try_for_each(|batch| batch.map(drop))
            });
            for error in [whole, stream].map(|result| result.unwrap_err().to_string()) {
                let is_short = error.starts_with("out of memory") && expected == "fewer values";
                assert!(
                    is_short || (error.starts_with("input") && error.contains(expected)),
                    "{index}, {backend:?}: {error}"
                );
            }
        }
    }
}

#[test]
fn each_limit_can_be_set() {
    let (flat, parquet) = sample(2000);
    let nested = batch([Arc::new(StructArray::from(flat.clone())) as ArrayRef]);
    let files = [
        write(&nested, snappy()),
        write_ipc(std::slice::from_ref(&nested), Default::default(), false),
        write_ipc(&[nested], Default::default(), true),
    ];
    let cases = [
        ("footer_bytes", 100, 10_000, &files[..]),
        ("columns", 3, 4, &files),
        ("nesting_depth", 1, 2, &files),
        ("buffer_bytes", 1999, 1 << 20, &files),
        ("page_bytes", 100, 1 << 20, &[parquet]),
    ];
    for (limit, too_low, enough, files) in cases {
        for (file, device) in itertools::iproduct!(files, [device().parse().unwrap(), Device::Cpu])
        {
            let read = |value: usize| {
                let backend =
                    with_limits(&format!("{limit}={value}")).with_device(device).build()?;
                AnyReaderBuilder::try_new(file.clone(), &backend)?.read_all()
            };
            assert!(
                matches!(read(too_low), Err(Error::TooLarge { problem, .. }) if problem.contains(limit)),
                "{limit}"
            );
            assert_eq!(read(enough).unwrap().num_rows(), 2000);
        }
    }
    for wrong in ["columns", "columns=-1", "rows=1", "columns=1;page_bytes=2"] {
        assert_matches!(wrong.parse::<Limits>(), Err(Error::InvalidArgument(_)));
    }
}

#[test]
fn the_deepest_schema_that_is_allowed_fits_on_the_stack() {
    let depth = Limits::default().nesting_depth;
    assert_eq!(open(&deep_schema(depth - 1)).read_all().unwrap().num_rows(), 0);
    assert!(AnyReaderBuilder::try_new(deep_schema(depth), backend()).is_err());

    let deep =
        (1..depth).fold(Arc::new(Int64Array::from(vec![Some(1), None])) as ArrayRef, |inner, _| {
            let field = Field::new("g", inner.data_type().clone(), true);
            Arc::new(StructArray::new([Arc::new(field)].into(), vec![inner], None))
        });
    let (deep, mut file) = (batch([deep]), Vec::new());
    let options =
        parquet::arrow::arrow_writer::ArrowWriterOptions::new().with_skip_arrow_metadata(true);
    let mut writer =
        parquet::arrow::ArrowWriter::try_new_with_options(&mut file, deep.schema(), options)
            .unwrap();
    writer.write(&deep).and_then(|()| writer.close()).unwrap();
    let file = Bytes::from(file);
    assert_same(&by_kernels(open(&file)), &deep);
    assert_same(&downloaded(&open_on(&file, cpu()).read_all().unwrap()), &deep);
}
