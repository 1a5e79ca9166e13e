//! The LZ4 kernels against the `lz4_flex` crate.

use std::io::Write;

use fastrand::Rng;
use gpudecode::registry::ids::LZ4_FRAME;
use gpudecode::{Decompress, Reason};
use itertools::iproduct;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use crate::support::arrays::{noise, text};
use crate::support::checks::codec_stream;
use crate::support::trees::lz4_frame;

fn kinds_of_data(random: &mut Rng) -> [Vec<u8>; 5] {
    let decimals = (0..20_000).flat_map(|_| random.i128(..50).to_le_bytes()).collect();
    let stretches = (0..150).flat_map(|_| {
        let len = [3, 14, 15, 269, 270, 5000][random.usize(..6)];
        [noise(random, len), vec![255; len]].concat()
    });
    let stretches = stretches.collect();
    [
        decimals,
        stretches,
        text(random, 300_000).into(),
        vec![0; 600_000],
        [noise(random, 140_000), vec![1; 9]].concat(),
    ]
}

#[test]
fn linked_independent_and_stored_blocks() {
    let modes = [
        (BlockMode::Linked, BlockSize::Max64KB),
        (BlockMode::Independent, BlockSize::Max64KB),
        (BlockMode::Linked, BlockSize::Max256KB),
        (BlockMode::Independent, BlockSize::Max4MB),
    ];
    for (data, (mode, block_size)) in iproduct!(&kinds_of_data(&mut Rng::with_seed(1)), modes) {
        for size in [1, 13, 4095, 4096, 4097, 65_536, 65_537, data.len()] {
            let info = FrameInfo::new()
                .block_mode(mode)
                .block_size(block_size)
                .content_size((size % 2 == 0).then_some(size as u64));
            assert_eq!(
                codec_stream(LZ4_FRAME, &lz4_frame(&data[..size], info), size).unwrap().decompress,
                Decompress::Gpu
            );
        }
    }
}

#[test]
fn checksums_go_to_the_host_and_short_blocks_do_not() {
    let data = text(&mut Rng::with_seed(2), 80_000).into_bytes();
    for info in [FrameInfo::new().content_checksum(true), FrameInfo::new().block_checksums(true)] {
        let mut frame = lz4_frame(&data, info);
        assert_eq!(
            codec_stream(LZ4_FRAME, &frame, data.len()).unwrap().reason,
            Some(Reason::FrameOptions)
        );
        let last = frame.len() - 1;
        frame[last - 4] ^= 1;
        frame[last] ^= 1;
        assert!(codec_stream(LZ4_FRAME, &frame, data.len()).is_none());
    }
    for flush_every in [1000, 40_000] {
        let mut encoder = FrameEncoder::with_frame_info(
            FrameInfo::new().block_size(BlockSize::Max64KB),
            Vec::new(),
        );
        data[..80_000]
            .chunks(flush_every)
            .for_each(|part| encoder.write_all(part).and_then(|()| encoder.flush()).unwrap());
        assert_eq!(
            codec_stream(LZ4_FRAME, &encoder.finish().unwrap(), 80_000).unwrap().decompress,
            Decompress::Gpu
        );
    }
}

#[test]
fn output_that_overflows_within_a_block_or_falls_short() {
    for data in kinds_of_data(&mut Rng::with_seed(3)) {
        let frame = lz4_frame(&data[..100_000], FrameInfo::new().block_size(BlockSize::Max64KB));
        assert!(
            [1, 5000, 65_536, 99_999, 100_001, 140_000]
                .iter()
                .all(|&size| codec_stream(LZ4_FRAME, &frame, size).is_none())
        );
    }
}

#[test]
fn damaged_frames() {
    let random = &mut Rng::with_seed(4);
    let (data, mut accepted) = (kinds_of_data(random), 0);
    for round in 0..400 {
        let size = if round % 41 == 0 { 70_000 } else { 3000 };
        let mut frame =
            lz4_frame(&data[round % 4][..size], FrameInfo::new().block_mode(BlockMode::Linked));
        let at = random.usize(..frame.len());
        if round % 7 == 0 {
            frame.truncate(at)
        } else {
            frame[at] ^= 1 << random.u8(..8)
        }
        accepted += usize::from(codec_stream(LZ4_FRAME, &frame, size).is_some());
    }
    assert!((40..360).contains(&accepted), "{accepted} accepted");
}
