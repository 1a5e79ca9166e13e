//! Every codec against its reference, and the batched call.

use std::io::Read;

use arrow_array::cast::AsArray;
use arrow_array::types::Int32Type;
use arrow_schema::DataType;
use gpudecode::registry::{Registry, ids};
use gpudecode::{CompressedItem, Error, Reason};
use itertools::{Itertools, iproduct};

use crate::support::dice::Dice;
use crate::support::streams::*;
use crate::support::*;

#[test]
fn every_kind_of_data_in_many_blocks() {
    let dice = &mut Dice::new(&[1, 0, 0, 0]);
    for (codec, kind, len) in sampled(iproduct!(CODECS, 0..KINDS_OF_DATA, [4096, 65_537, 300_000]))
    {
        let data = data(&mut dice.random, kind, len);
        assert_kernels_decompress(codec, &compress(dice, codec, &data), len);
    }
}

#[test]
fn the_start_of_a_stream_gives_the_start_of_its_data() {
    let (dice, registry) = (&mut Dice::new(&[3, 0, 0, 0]), Registry::default());
    for (id, kind) in iproduct!([ids::SNAPPY, ids::ZSTD, ids::GZIP], 0..KINDS_OF_DATA) {
        let (codec, data) = (registry.codec(id).unwrap(), data(&mut dice.random, kind, 300_000));
        let mut stream = compress(dice, id, &data);
        for len in [0, 1, 5000, 300_000] {
            assert!(codec.decompress_start(&stream, len) == data[..len], "{id}, {kind}, {len}");
        }
        for cut in (0..20).chain([stream.len() / 2, stream.len() - 1]) {
            let start = codec.decompress_start(&stream[..cut.min(stream.len())], data.len());
            assert!(data.starts_with(&start), "{id}, {kind}, {cut}");
            assert!(cut < 200_000 || start.len() > 100_000, "{id}, {kind}, {cut}");
        }
        for _ in 0..50 {
            let at = dice.random.usize(..stream.len().min(200));
            stream[at] = dice.random.u8(..);
            assert!(codec.decompress_start(&stream, 1000).len() <= 1000);
        }
    }
}

#[test]
fn every_level_of_zstd_and_gzip() {
    let dice = &mut Dice::new(&[2, 0, 0, 0]);
    let data =
        (0..KINDS_OF_DATA).flat_map(|kind| data(&mut dice.random, kind, 20_000)).collect_vec();
    for level in sampled(-3..=22) {
        assert_kernels_decompress(
            ids::ZSTD,
            &zstd::bulk::compress(&data, level).unwrap(),
            data.len(),
        );
    }
    for level in 0..=9 {
        let mut stream = Vec::new();
        std::io::copy(
            &mut flate2::read::GzEncoder::new(&data[..], flate2::Compression::new(level)),
            &mut stream,
        )
        .unwrap();
        assert_kernels_decompress(ids::GZIP, &stream, data.len());
    }
}

#[test]
fn valid_streams_and_damaged_ones() {
    for codec in CODECS {
        assert_mixed(sampled(0..400u32).map(|seed| {
            println!("seed {seed} of {codec}");
            valid_then_damaged(&mut Dice::new(&seed.to_le_bytes()), codec)
        }));
    }
}

#[test]
fn one_long_stream_with_far_and_deep_matches() {
    let dice = &mut Dice::new(&[3, 0, 0, 0]);
    let start = data(&mut dice.random, 3, 70_000);
    let keys = data(&mut dice.random, 1, 300_000);
    let data = [&start[..], &vec![0; 8_100_000], &keys, &start].concat();
    let mut compressor = zstd::bulk::Compressor::new(1).unwrap();
    compressor.long_distance_matching(true).and_then(|()| compressor.window_log(27)).unwrap();
    let stream = compressor.compress(&data).unwrap();
    assert!(stream.len() < 2 * start.len(), "the far match was found");
    assert_kernels_decompress(ids::ZSTD, &stream, data.len());
    assert_kernels_decompress(
        ids::LZ4_RAW,
        &lz4_flex::block::compress(&data[4_200_000..]),
        data.len() - 4_200_000,
    );
}

/// A stored block of Gzip data is full of headers that look like its own.
#[test]
fn long_gzip_with_several_members_and_false_starts() {
    let dice = &mut Dice::new(&[6, 0, 0, 0]);
    let member = |data: &[u8], level| {
        let mut stream = Vec::new();
        flate2::read::GzEncoder::new(data, flate2::Compression::new(level))
            .read_to_end(&mut stream)
            .unwrap();
        stream
    };
    let data = data(&mut dice.random, 7, 400_000);
    let inner = member(&data, 6);
    let mut stream = [&inner[..], &member(&inner, 0), &member(&[], 6), &inner].concat();
    let size = 2 * data.len() + inner.len();
    assert_kernels_decompress(ids::GZIP, &stream, size);
    assert!(refused_or_as_reference(ids::GZIP, &stream, size + 9, true).is_some());
    assert!(refused_or_as_reference(ids::GZIP, &stream, size - 1, false).is_none());
    stream[inner.len() - 1000] ^= 4;
    assert!(refused_or_as_reference(ids::GZIP, &stream, size, false).is_none());
}

#[test]
fn checksums_are_verified_by_kernels_or_by_the_host() {
    let dice = &mut Dice::new(&[4, 0, 0, 0]);
    let data = data(&mut dice.random, 0, 70_001);
    let mut compressor = zstd::bulk::Compressor::new(1).unwrap();
    compressor.include_checksum(true).unwrap();
    let mut stream = compressor.compress(&data).unwrap();
    let checked = |codec, stream: &[u8]| {
        refused_or_as_reference(codec, stream, data.len(), false).map(|ours| ours.on_host)
    };
    assert_eq!(checked(ids::ZSTD, &stream), Some(Some(Reason::FrameOptions)));
    *stream.last_mut().unwrap() ^= 1;
    assert_eq!(checked(ids::ZSTD, &stream), None);

    let members =
        [compress(dice, ids::GZIP, &data[..999]), compress(dice, ids::GZIP, &data[999..])];
    let whole = members.concat();
    for checksum_at in [members[0].len() - 8, whole.len() - 8] {
        let mut stream = whole.clone();
        stream[checksum_at] ^= 1;
        let result = backend()
            .decompress(&[CompressedItem::new(ids::GZIP, stream, data.len())])
            .unwrap()
            .remove(0);
        assert!(result.unwrap_err().to_string().contains("checksum"));
    }

    let mut header = vec![0x1f, 0x8b, 8, 2, 0, 0, 0, 0, 0, 255];
    header.extend(&crc32fast::hash(&header).to_le_bytes()[..2]);
    let mut stream = header;
    std::io::copy(
        &mut flate2::read::DeflateEncoder::new(&data[..], Default::default()),
        &mut stream,
    )
    .unwrap();
    stream.extend([crc32fast::hash(&data), data.len() as u32].map(u32::to_le_bytes).concat());
    assert_eq!(checked(ids::GZIP, &stream), Some(None));
    stream[4] ^= 1;
    assert_eq!(checked(ids::GZIP, &stream), None);
}

#[test]
fn each_item_of_a_batch_has_its_own_result() {
    let dice = &mut Dice::new(&[5, 0, 0, 0]);
    let numbers = (0..1000i32).map(|number| number / 3).collect_vec();
    let data: &[u8] = bytemuck::cast_slice(&numbers);
    let packed = backend_builder().with_isolated_buffers(false).build().unwrap();
    for (backend, codec) in
        iproduct!([backend(), &packed, &cramped(1).build().unwrap(), cpu()], CODECS)
    {
        let (stream, nothing) = (compress(dice, codec, data), compress(dice, codec, &[]));
        let item = |stream: &[u8], size| {
            CompressedItem::new(codec, stream.to_vec(), size).with_type(DataType::Int32)
        };
        let items = [
            item(&stream, 4000),
            item(&stream, 3996),
            item(&stream, 4004),
            item(&stream, 4100).with_zero_filled_tail(true),
            item(&stream, 3996).with_zero_filled_tail(true),
            item(&stream[..stream.len() / 2], 4000),
            item(&[], 0),
            item(&nothing, 0),
            item(&nothing, 8).with_zero_filled_tail(true),
            item(&stream, 4001),
            CompressedItem::new("unheard of", stream.clone(), 4000),
            item(&stream, 4000),
        ];
        let results = backend.decompress(&items).unwrap();
        let outcomes = results.iter().map(|result| match result {
            Ok(ours) => Ok(on_host(&ours.array).as_primitive::<Int32Type>().values().to_vec()),
            Err(Error::Corrupt { .. }) => Err("corrupt"),
            Err(Error::InvalidArgument(_)) => Err("invalid"),
            Err(other) => {
                Err(if other.to_string().contains("unheard of") { "unknown" } else { "other" })
            }
        });
        let (whole, corrupt) = (Ok(numbers.clone()), Err("corrupt"));
        let expected = [
            whole.clone(),
            corrupt.clone(),
            corrupt.clone(),
            Ok([&numbers[..], &[0; 25]].concat()),
            corrupt.clone(),
            corrupt,
            Ok(vec![]),
            Ok(vec![]),
            Ok(vec![0, 0]),
            Err("invalid"),
            Err("unknown"),
            whole,
        ];
        for (index, (ours, expected)) in outcomes.zip_eq(expected).enumerate() {
            assert!(ours == expected, "{codec}, item {index}: {:?}", results[index]);
        }
        for index in [0, 3] {
            assert_eq!(
                results[index].as_ref().unwrap().on_host,
                (!backend.has_gpu()).then_some(Reason::NoGpu)
            );
        }
    }
}
