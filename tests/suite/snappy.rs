//! The Snappy kernels against the `snap` crate, on streams that its encoder would not write.

use arrow_array::cast::AsArray;
use bytes::Bytes;
use fastrand::Rng;
use gpudecode::Decompress;
use parquet::basic::{Compression, Encoding};

use crate::support::arrays::{noise, text};
use crate::support::handmade::{Handmade, varint};
use crate::support::*;

fn file(stream: &[u8], size: usize) -> Bytes {
    let mut file = Handmade::new("required fixed_len_byte_array(1) a");
    file.codec = Compression::SNAPPY;
    file.compressed_page(size, Encoding::PLAIN, stream.to_vec(), size).finish()
}

/// Kernels give the reference's bytes, or refuse what it refuses. Returns which.
fn agrees_with_reference(stream: &[u8], size: usize) -> bool {
    let mut expected = vec![0; size];
    let builder = open(&file(stream, size));
    if !snap::raw::Decoder::new()
        .decompress(stream, &mut expected)
        .is_ok_and(|written| written == size)
    {
        assert_eq!(corruption(builder).0.page, Some(0));
        return false;
    }
    assert_eq!(builder.plan().unwrap().columns[0].decompress, Decompress::Gpu);
    assert!(by_kernels(builder).column(0).as_fixed_size_binary().value_data() == expected);
    true
}

/// Tokens of every kind and length encoding, with matches up to `reach` bytes back.
fn random_stream(random: &mut Rng, at_least: usize, reach: usize) -> (Vec<u8>, usize) {
    let (mut tokens, mut size) = (Vec::new(), 0);
    while size < at_least {
        let offset = random.usize(1..=size.clamp(1, reach));
        let kind = if size == 0 { 0 } else { random.u8(..4) };
        let len = match kind {
            0 => {
                let most = if random.u8(..100) == 0 { 6000 } else { [4, 70][random.usize(..2)] };
                random.usize(1..most)
            }
            1 => random.usize(4..12),
            _ => random.usize(1..=64),
        };
        match kind {
            0 if len <= 60 && random.u8(..8) > 0 => tokens.push((len as u8 - 1) << 2),
            0 => {
                let extra = random.usize(if len > 256 { 2 } else { 1 }..=4);
                tokens.push((59 + extra as u8) << 2);
                tokens.extend(&(len - 1).to_le_bytes()[..extra]);
            }
            1 if offset < 2048 => {
                tokens.extend([(offset >> 8 << 5 | (len - 4) << 2 | 1) as u8, offset as u8])
            }
            _ => {
                let bytes = if kind == 3 || offset > 65_535 { 4 } else { 2 };
                tokens.push((len as u8 - 1) << 2 | (1 + bytes / 2));
                tokens.extend(&offset.to_le_bytes()[..bytes.into()]);
            }
        }
        if kind == 0 {
            tokens.extend(noise(random, len));
        }
        size += len;
    }
    ([varint(size), tokens].concat(), size)
}

#[test]
fn the_usual_encoder_on_all_kinds_of_data() {
    let random = &mut Rng::with_seed(1);
    let sorted_keys = (0..30_000u64).flat_map(|key| (key / 3).to_le_bytes()).collect();
    let mixed =
        [noise(random, 70_000), vec![7; 3000], noise(random, 2047), text(random, 9000).into()]
            .concat();
    for data in
        [text(random, 150_000).into(), vec![0; 200_000], noise(random, 140_000), sorted_keys, mixed]
    {
        for size in [1, 60, 61, 257, 1023, 1024, 1025, 65_536, 65_537, data.len()] {
            assert!(agrees_with_reference(
                &snap::raw::Encoder::new().compress_vec(&data[..size]).unwrap(),
                size
            ));
        }
    }
}

#[test]
fn every_token_kind_and_matches_across_fragments() {
    let random = &mut Rng::with_seed(2);
    for (at_least, reach) in itertools::iproduct!([1, 900, 20_000, 200_000], [1, 7, 1500, 1 << 20])
    {
        let (stream, size) = random_stream(random, at_least, reach);
        assert!(agrees_with_reference(&stream, size));
    }
}

#[test]
fn damaged_streams() {
    let random = &mut Rng::with_seed(3);
    assert_mixed(sampled(0..300).map(|round| {
        let (mut stream, mut size) =
            random_stream(random, if round % 30 == 0 { 80_000 } else { 2500 }, 3000);
        let at = random.usize(..stream.len());
        match round % 6 {
            0 => stream.truncate(at),
            1 => stream.insert(at, random.u8(..)),
            2 => size += 1,
            _ => stream[at] ^= 1 << random.u8(..8),
        }
        agrees_with_reference(&stream, size)
    }));
}

#[test]
fn matches_before_the_start_and_impossible_sizes() {
    let streams: [(&[u8], usize); 5] = [
        (&[5, 0, b'a', 1, 0], 5),
        (&[5, 0, b'a', 1, 2], 5),
        (&[5, 0, b'a', 15, 255, 255, 255, 255], 5),
        (&[5, 252, 255, 255, 255, 255, b'a'], 5),
        (&[128, 128, 64, 0, b'a'], 1 << 20),
    ];
    assert!(streams.iter().all(|&(stream, size)| !agrees_with_reference(stream, size)));
}
