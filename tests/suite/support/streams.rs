//! Compressed streams from the reference compressors, and what the reference crates make of any.

use std::io::{Read, Write};

use arrow_array::cast::AsArray;
use arrow_array::types::UInt8Type;
use fastrand::Rng;
use flate2::GzBuilder;
use gpudecode::registry::ids;
use gpudecode::{CompressedItem, Decompressed, Error};
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use zstd::zstd_safe::CParameter;

use super::arrays::{noise, text};
use super::dice::Dice;
use super::{backend, on_host};

pub const CODECS: [&str; 6] =
    [ids::SNAPPY, ids::ZSTD, ids::GZIP, ids::LZ4_RAW, ids::LZ4_HADOOP, ids::LZ4_FRAME];

pub const KINDS_OF_DATA: usize = 9;

pub fn data(random: &mut Rng, kind: usize, len: usize) -> Vec<u8> {
    let (mut data, mut key) = (Vec::new(), 0u64);
    while data.len() < len {
        match kind {
            0 => data.extend(text(random, len).bytes()),
            1 => {
                key += random.u64(..4);
                data.extend(key.to_le_bytes());
            }
            2 => data.resize(len, 0),
            3 => data = noise(random, len),
            4 => data.extend(random.i128(..50).to_le_bytes()),
            // Lengths around those at which formats take another byte.
            5 => {
                let run = [3, 14, 15, 269, 270, 5000][random.usize(..6)];
                data.extend([noise(random, run), vec![255; run]].concat());
            }
            // Codes of one length, and of many.
            6 => data.push(random.u8(..32)),
            7 => data.push((random.f32().powi(6) * 255.0) as u8),
            _ => {
                let from = random.usize(..=data.len());
                data.extend_from_within(from..data.len().min(from + random.usize(..40)));
                data.push(random.u8(..));
            }
        }
    }
    data.truncate(len);
    data
}

/// Flushing ends a block, so later ones reuse tables and reach into earlier ones.
fn write_parts<W: Write>(dice: &mut Dice, mut writer: W, data: &[u8]) -> W {
    let parts = dice.pick(&[1, 1, 2, 7]);
    for (index, part) in data.chunks(data.len().div_ceil(parts).max(1)).enumerate() {
        if index > 0 {
            writer.flush().unwrap();
        }
        writer.write_all(part).unwrap();
    }
    writer
}

fn zstd_frame(dice: &mut Dice, data: &[u8]) -> Vec<u8> {
    let mut encoder =
        zstd::Encoder::new(Vec::new(), dice.pick(&[1, 3, -5, 2, 5, 7, 9, 13, 16, 19, 22])).unwrap();
    let enough = data.len().max(1024).next_power_of_two().ilog2();
    for parameter in [
        CParameter::WindowLog(dice.pick(&[enough, enough, 10, 17])),
        CParameter::HashLog(14),
        CParameter::ChainLog(14),
    ] {
        encoder.set_parameter(parameter).unwrap();
    }
    encoder.set_pledged_src_size(dice.flip().then_some(data.len() as u64)).unwrap();
    let skippable = [&0x184d_2a53u32.to_le_bytes()[..], &[2, 0, 0, 0, 7, 7]].concat();
    [write_parts(dice, encoder, data).finish().unwrap(), skippable.repeat(dice.roll(0..4) / 3)]
        .concat()
}

fn gzip_member(dice: &mut Dice, data: &[u8]) -> Vec<u8> {
    let header = match dice.roll(0..4) {
        3 => GzBuilder::new().filename("name").comment("").extra([0, 1, 2]),
        _ => GzBuilder::new(),
    };
    let encoder = header.write(Vec::new(), flate2::Compression::new(dice.roll(0..10) as u32));
    write_parts(dice, encoder, data).finish().unwrap()
}

fn hadoop_block(data: &[u8]) -> Vec<u8> {
    let block = lz4_flex::block::compress(data);
    [&(data.len() as u32).to_be_bytes()[..], &(block.len() as u32).to_be_bytes(), &block].concat()
}

/// With any settings that the kernels serve.
pub fn compress(dice: &mut Dice, codec: &str, data: &[u8]) -> Vec<u8> {
    let cut = if dice.roll(0..4) == 3 { dice.roll(0..data.len() + 1) } else { data.len() };
    let parts = [&data[..cut], &data[cut..]].into_iter().take(if cut < data.len() { 2 } else { 1 });
    match codec {
        ids::SNAPPY => snap::raw::Encoder::new().compress_vec(data).unwrap(),
        ids::ZSTD => parts.flat_map(|part| zstd_frame(dice, part)).collect(),
        ids::GZIP => parts.flat_map(|part| gzip_member(dice, part)).collect(),
        ids::LZ4_RAW => lz4_flex::block::compress(data),
        ids::LZ4_HADOOP => parts.flat_map(hadoop_block).collect(),
        _ => {
            let info = FrameInfo::new()
                .block_mode(dice.pick(&[BlockMode::Linked, BlockMode::Independent]))
                .block_size(dice.pick(&[BlockSize::Max64KB, BlockSize::Max256KB]));
            write_parts(dice, FrameEncoder::with_frame_info(info, Vec::new()), data)
                .finish()
                .unwrap()
        }
    }
}

/// Hadoop's framing has no reference crate, so this follows the one in arrow-rs.
fn hadoop_output(mut stream: &[u8], output: &mut [u8]) -> Option<usize> {
    let mut written = 0;
    while !stream.is_empty() {
        let mut size =
            || Some(u32::from_be_bytes(stream.split_off(..4)?.try_into().ok()?) as usize);
        let (size, stored) = (size()?, size()?);
        let target = output.get_mut(written..written + size)?;
        written += lz4_flex::block::decompress_into(stream.split_off(..stored)?, target)
            .ok()
            .filter(|&made| made == size)?;
    }
    Some(written)
}

/// What the reference crate makes of a stream, if that is valid and at most `most` bytes.
pub fn reference_output(codec: &str, stream: &[u8], most: usize) -> Option<Vec<u8>> {
    let read = |decoder: &mut dyn Read| {
        let mut output = Vec::new();
        decoder
            .take(most as u64 + 1)
            .read_to_end(&mut output)
            .ok()
            .filter(|&len| len <= most)
            .map(|_| output)
    };
    let into = |decode: &dyn Fn(&mut [u8]) -> Option<usize>| {
        let mut output = vec![0; most];
        decode(&mut output).map(|len| output[..len].to_vec())
    };
    match codec {
        _ if stream.is_empty() => Some(Vec::new()),
        ids::SNAPPY => into(&|output| snap::raw::Decoder::new().decompress(stream, output).ok()),
        ids::ZSTD => into(&|output| zstd::bulk::decompress_to_buffer(stream, output).ok()),
        ids::GZIP => read(&mut flate2::bufread::MultiGzDecoder::new(stream)),
        ids::LZ4_RAW => into(&|output| lz4_flex::block::decompress_into(stream, output).ok()),
        ids::LZ4_HADOOP => into(&|output| hadoop_output(stream, output))
            .or_else(|| reference_output(ids::LZ4_RAW, stream, most))
            .or_else(|| reference_output(ids::LZ4_FRAME, stream, most)),
        _ => read(&mut lz4_flex::frame::FrameDecoder::new(stream)),
    }
}

pub fn bytes_of(decompressed: &Decompressed) -> Vec<u8> {
    on_host(&decompressed.array).as_primitive::<UInt8Type>().values().to_vec()
}

/// A codec gives the reference's bytes, padded if that is asked for, or an error.
pub fn refused_or_as_reference(
    codec: &str,
    stream: &[u8],
    size: usize,
    pads: bool,
) -> Option<Decompressed> {
    let item = CompressedItem::new(codec, stream.to_vec(), size).with_zero_filled_tail(pads);
    let ours = match backend().decompress(&[item]).unwrap().remove(0) {
        Err(Error::Corrupt { .. }) => return None,
        ours => ours.unwrap(),
    };
    let mut expected = reference_output(codec, stream, size).expect("the reference refuses it");
    if pads {
        expected.resize(size, 0);
    }
    assert!(bytes_of(&ours) == expected, "{codec} differs from its reference");
    Some(ours)
}

#[track_caller]
pub fn assert_kernels_decompress(codec: &str, stream: &[u8], size: usize) {
    let ours = refused_or_as_reference(codec, stream, size, false);
    assert_eq!(ours.map(|ours| ours.on_host), Some(None), "{codec}, {size} bytes");
}

/// Kernels decompress a valid stream. Damaged, it gives an error or the reference's result; returns
/// whether it gave the latter.
pub fn valid_then_damaged(dice: &mut Dice, codec: &str) -> bool {
    let (kind, len) = (
        dice.roll(0..KINDS_OF_DATA),
        dice.pick(&[0..30, 0..300, 0..300, 0..3000, 4090..4100, 0..20_000]),
    );
    let len = dice.roll(len);
    let data = data(&mut dice.random, kind, len);
    let mut stream = compress(dice, codec, &data);
    assert_kernels_decompress(codec, &stream, len);
    for _ in 0..dice.roll(0..3) {
        // Most structure is near the start.
        let within = dice.pick(&[stream.len(), stream.len().min(64)]);
        let at = dice.roll(0..within);
        match dice.roll(0..10) {
            8 => stream.truncate(at + 1),
            9 => stream[at] = dice.roll(0..256) as u8,
            bit => stream[at] ^= 1 << bit,
        }
    }
    let size = dice.pick(&[len, len, len, len + 1, len.saturating_sub(1), 2 * len + 300]);
    refused_or_as_reference(codec, &stream, size, dice.flip()).is_some()
}
