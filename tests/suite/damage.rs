//! Bad input gives an error that names the place, and the backend works on afterwards.

use bytes::Bytes;

use gpudecode::{Error, ParquetReaderBuilder};
use parquet::basic::Encoding::*;

use crate::reader::sample;
use crate::support::handmade::*;
use crate::support::*;

#[test]
fn truncated_files() {
    let (_, file) = sample(300);
    let footer = file.len()
        - 8
        - u32::from_le_bytes(file[file.len() - 8..][..4].try_into().unwrap()) as usize;
    let without_end = (0..file.len()).step_by(97).map(|len| file.slice(..len));
    let without_pages = (4..open(&file).metadata().row_group(0).compressed_size() as usize)
        .step_by(37)
        .map(|len| Bytes::from([&file[..len], &file[footer..]].concat()));
    for damaged in without_end.chain(without_pages) {
        for backend in [backend(), cpu()] {
            let result = ParquetReaderBuilder::try_new(damaged.clone(), backend)
                .and_then(ParquetReaderBuilder::read_all);
            assert!(
                matches!(result, Err(Error::Corrupt { .. })),
                "{} bytes: {result:?}",
                damaged.len()
            );
        }
    }
}

#[test]
fn errors_name_column_row_group_and_page() {
    let (_, file) = sample(3000);
    let mut damaged = file.to_vec();
    damaged[open(&file).metadata().row_group(2).column(1).data_page_offset() as usize] = 0xff;
    let damaged = Bytes::from(damaged);
    for backend in [backend(), cpu()] {
        let error = open_on(&damaged, backend).read_all().unwrap_err().to_string();
        assert!(
            error.starts_with("input, column \"c1\", row group 2, page 1: corrupt data: "),
            "{error}"
        );
    }

    let one_row_group_at_a_time = cramped(60_000).build().unwrap();
    let reader = open_on(&damaged, &one_row_group_at_a_time).build_on_device().unwrap();
    assert_eq!(reader.map(|batch| batch.is_ok()).collect::<Vec<_>>(), [true, true, false]);
}

#[test]
fn chunks_that_contradict_themselves() {
    let numbers = || Handmade::new("required int32 a");
    let codes = [vec![1], repeated_run(4, 0, 1)].concat();
    let with_rows = |rows| {
        let mut file = numbers().page(4, PLAIN, plain_i32(0..4));
        file.rows = rows;
        file
    };
    let cases = [
        (with_rows(0), "no rows"),
        (with_rows(3), "more rows"),
        (with_rows(5), "fewer rows"),
        (numbers().page(4, PLAIN, plain_i32(0..3)), "fewer values"),
        (Handmade::new("required boolean a").page(9, PLAIN, vec![1]), "fewer values"),
        (
            numbers().dictionary(i32::MAX as usize, plain_i32(0..3)).page(
                4,
                RLE_DICTIONARY,
                codes.clone(),
            ),
            "fewer values",
        ),
        (numbers().page(4, RLE_DICTIONARY, codes.clone()), "has none"),
        (
            numbers().dictionary(0, vec![]).dictionary(1, plain_i32([1])).page(
                4,
                RLE_DICTIONARY,
                codes,
            ),
            "second dictionary",
        ),
    ];
    for (file, expected) in cases {
        let (_, problem) = corruption(open(&file.finish()));
        assert!(problem.contains(expected), "{problem}");
    }
}

#[test]
fn page_checksums_are_verified() {
    let body = plain_i32(0..4);
    let file = Handmade::new("required int32 a").page(4, PLAIN, body.clone()).finish().to_vec();
    // arrow-rs writes no checksum, so one takes the place of the last six bytes of a longer page.
    let with_checksum = |checksum: u32| {
        let padded = Handmade::new("required int32 a")
            .page(4, PLAIN, [body.clone(), vec![0; 6]].concat())
            .finish();
        let zigzag = (checksum << 1 ^ (checksum as i32 >> 31) as u32) as usize;
        let header_end = file.windows(16).position(|bytes| bytes == body).unwrap();
        let header =
            [&file[..10], &[0x15], &varint(zigzag), &[file[10] - 0x10], &file[11..header_end]]
                .concat();
        Bytes::from([&header, &body, &padded[header_end + 22..]].concat())
    };
    let checksum = crc32fast::hash(&body);
    assert_kernels_match_stock(&with_checksum(checksum));
    for backend in [backend(), cpu()] {
        assert!(corruption(open_on(&with_checksum(checksum ^ 1), backend)).1.contains("checksum"));
    }
}

#[test]
fn footer_with_a_mistyped_field_and_a_dictionary_at_zero() {
    let file = Handmade::new("required int32 a").page(3, PLAIN, plain_i32(0..3)).finish();
    // After the data page's offset of 4: a dictionary's offset of 0, and a list where a length belongs.
    let at = file.windows(2).rposition(|bytes| bytes == [0x26, 8]).unwrap() + 2;
    let fields = [0x26, 0, 0x49, 0x15, 2];
    let mut odd = [&file[..at], &fields, &file[at..]].concat();
    let length = odd.len() - 8;
    odd[length] += fields.len() as u8;
    let odd = bytes::Bytes::from(odd);
    assert!(
        parquet::arrow::arrow_reader::ArrowReaderMetadata::load(&odd, Default::default()).is_err()
    );
    assert_same(&by_kernels(open(&odd)), &stock(&file));
    assert_same(&downloaded(&open_on(&odd, cpu()).read_all().unwrap()), &stock(&file));
}
