//! LZ4 frames against the `lz4_flex` crate.

use std::io::Write;

use fastrand::Rng;
use gpudecode::Reason;
use gpudecode::registry::ids::{LZ4_FRAME, LZ4_HADOOP};
use itertools::iproduct;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use crate::support::sampled;
use crate::support::streams::{assert_kernels_decompress, data, refused_or_as_reference};

fn frame(data: &[u8], info: FrameInfo) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn linked_independent_and_stored_blocks() {
    let modes = [
        (BlockMode::Linked, BlockSize::Max64KB),
        (BlockMode::Independent, BlockSize::Max64KB),
        (BlockMode::Linked, BlockSize::Max256KB),
        (BlockMode::Independent, BlockSize::Max4MB),
    ];
    let random = &mut Rng::with_seed(1);
    for (kind, (mode, block_size), size) in
        sampled(iproduct!(0..6, modes, [1, 13, 4095, 4097, 65_536, 140_009]))
    {
        let info = FrameInfo::new()
            .block_mode(mode)
            .block_size(block_size)
            .content_size((size % 2 == 0).then_some(size as u64));
        assert_kernels_decompress(LZ4_FRAME, &frame(&data(random, kind, size), info), size);
    }
}

#[test]
fn old_writers_frames_and_bare_blocks_under_hadoops_name() {
    let data = data(&mut Rng::with_seed(2), 0, 9000);
    for stream in [frame(&data, FrameInfo::new()), lz4_flex::block::compress(&data)] {
        assert_kernels_decompress(LZ4_HADOOP, &stream, data.len());
    }
}

#[test]
fn checksums_go_to_the_host() {
    let data = data(&mut Rng::with_seed(2), 0, 80_000);
    let on_host = |frame: &[u8]| {
        refused_or_as_reference(LZ4_FRAME, frame, data.len(), false).map(|ours| ours.on_host)
    };
    for info in [FrameInfo::new().content_checksum(true), FrameInfo::new().block_checksums(true)] {
        let mut frame = frame(&data, info);
        assert_eq!(on_host(&frame), Some(Some(Reason::FrameOptions)));
        let last = frame.len() - 1;
        frame[last - 4] ^= 1;
        frame[last] ^= 1;
        assert_eq!(on_host(&frame), None);
    }
}

#[test]
fn output_that_overflows_within_a_block_or_falls_short() {
    for kind in 0..6 {
        let frame = frame(
            &data(&mut Rng::with_seed(3), kind, 100_000),
            FrameInfo::new().block_size(BlockSize::Max64KB),
        );
        for size in [1, 5000, 65_536, 99_999, 100_001, 140_000] {
            assert!(refused_or_as_reference(LZ4_FRAME, &frame, size, false).is_none());
        }
    }
}

#[test]
fn a_frame_that_declares_its_size_must_have_it() {
    const HEADER: usize = 15;
    for size in [0, 1000, 140_000] {
        let sized = |size: usize| {
            let info = FrameInfo::new().block_size(BlockSize::Max64KB);
            frame(&data(&mut Rng::with_seed(4), 0, size), info.content_size(Some(size as u64)))
        };
        let (right, longer) = (sized(size), sized(size + 1));
        let padded = refused_or_as_reference(LZ4_FRAME, &right, size + 9, true);
        assert_eq!(padded.map(|ours| ours.on_host), Some(None));
        for (header, blocks) in [(&right, &longer), (&longer, &right)] {
            let wrong = [&header[..HEADER], &blocks[HEADER..]].concat();
            for room in [size + 1, size + 9] {
                assert!(refused_or_as_reference(LZ4_FRAME, &wrong, room, true).is_none());
            }
        }
    }
}
