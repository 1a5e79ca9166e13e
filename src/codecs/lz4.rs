//! LZ4 as a bare block, in Hadoop's framing and as a frame. The tables mirror kernels/lz4.cu.

use std::io;

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;
use twox_hash::XxHash32;

use super::sequences::{self, Listing};
use super::{MAX_STREAM, check_sizes, read_all};
use crate::device::{DevicePtr, Queue, kernels};
use crate::registry::{Codec, Compressed, GpuCodec, Outline};
use crate::{Reason, Result};

kernels!("lz4";
    INDEX = lz4_index(256),
    LINK = lz4_link(256),
    LIST = lz4_list(256),
);

const STRETCH: usize = if cfg!(fuzzing) { 96 } else { 1 << 16 };
const SEGMENT: usize = 64;
const WAYPOINT_BYTES: usize = 12;
const MAX_RATIO: usize = 255;
const OFFSET_BITS: u32 = 16;
/// Their headers lie between the literals of a tile, whose sources must stay within 2^24.
const MOST_BLOCKS: usize = 1 << 20;

const STORED: u32 = 1;
const STARTS_BLOCK: u32 = 2;
const INDEPENDENT: u32 = 4;

/// An outline's notes are these.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Block {
    flags: u32,
    begin: u32,
    end: u32,
    /// Bounds on its output.
    least: u32,
    most: u32,
    /// Unless it is zero, the whole output must be this at the block's end.
    frame_size: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Stretch {
    waypoints: DevicePtr,
    stream: u32,
    flags: u32,
    begin: u32,
    stop: u32,
    end: u32,
    least: u32,
    most: u32,
    frame_size: u32,
    set_by_kernels: [u32; 8],
}

#[derive(Clone, Copy)]
pub(super) enum Lz4 {
    Raw,
    Frame,
    /// Writers have used all three formats under this one name.
    Hadoop,
}

impl Codec for Lz4 {
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Raw => lz4_flex::block::decompress_into(input, output).map_err(io::Error::other),
            Self::Frame => read_all(lz4_flex::frame::FrameDecoder::new(input), output),
            Self::Hadoop => match hadoop_blocks(input, output.len()) {
                Some(blocks) => blocks.iter().try_fold(0, |start, block| {
                    let end = start + block.most as usize;
                    let stored = &input[block.begin as usize..block.end as usize];
                    let is_full =
                        Self::Raw.decompress(stored, &mut output[start..end])? == end - start;
                    is_full.then_some(end).ok_or_else(|| io::Error::other("a block is too short"))
                }),
                None => Self::without_hadoop_framing(input).decompress(input, output),
            },
        }
    }

    fn on_gpu(&self) -> Option<&dyn GpuCodec> {
        Some(self)
    }
}

const FRAME_MAGIC: [u8; 4] = 0x184d_2204u32.to_le_bytes();

impl Lz4 {
    /// No block starts as a frame does, since that would be a match without history.
    fn without_hadoop_framing(input: &[u8]) -> Self {
        if input.starts_with(&FRAME_MAGIC) { Self::Frame } else { Self::Raw }
    }

    fn blocks(self, input: &[u8], output_len: usize) -> Result<Vec<Block>, Reason> {
        let (end, most) = (input.len() as u32, output_len as u32);
        match self {
            Self::Raw => Ok(vec![Block { end, most, ..Block::zeroed() }]),
            Self::Frame => frame_blocks(input, output_len),
            Self::Hadoop => hadoop_blocks(input, output_len)
                .map_or_else(|| Self::without_hadoop_framing(input).blocks(input, output_len), Ok),
        }
    }
}

/// Blocks, each after its decompressed and its stored size, in big-endian.
fn hadoop_blocks(input: &[u8], mut room: usize) -> Option<Vec<Block>> {
    let (mut rest, mut blocks) = (input, Vec::new());
    let position = |rest: &[u8]| u32::try_from(input.len() - rest.len()).ok();
    while !rest.is_empty() {
        let mut word = || Some(u32::from_be_bytes(rest.split_off(..4)?.try_into().ok()?));
        let (size, stored) = (word()?, word()?);
        let begin = position(rest)?;
        (rest, room) = (rest.get(stored as usize..)?, room.checked_sub(size as usize)?);
        blocks.push(Block {
            flags: INDEPENDENT,
            begin,
            end: position(rest)?,
            least: size,
            most: size,
            frame_size: 0,
        });
    }
    Some(blocks)
}

/// The blocks of one frame without checksums or a dictionary.
fn frame_blocks(input: &[u8], output_len: usize) -> Result<Vec<Block>, Reason> {
    const VERSION: u8 = 0x40;
    const HAS_INDEPENDENT_BLOCKS: u8 = 0x20;
    const HAS_CONTENT_SIZE: u8 = 0x08;
    const IS_STORED: u32 = 1 << 31;
    let mut rest = input.strip_prefix(&FRAME_MAGIC).ok_or(Reason::IrregularFrame)?;
    let &[options, block_size] = rest.first_chunk().ok_or(Reason::IrregularFrame)?;
    if options & !(HAS_INDEPENDENT_BLOCKS | HAS_CONTENT_SIZE) != VERSION {
        return Err(Reason::FrameOptions);
    }
    let flags = if options & HAS_INDEPENDENT_BLOCKS == 0 { 0 } else { INDEPENDENT };
    let most = 1 << (16 + 2 * (block_size >> 4 & 3));
    let mut walk = || {
        let descriptor = rest.split_off(..if options & HAS_CONTENT_SIZE == 0 { 2 } else { 10 })?;
        let declared = descriptor[2..].try_into().ok().map(u64::from_le_bytes);
        let is_valid = matches!(block_size, 0x40 | 0x50 | 0x60 | 0x70)
            && declared.is_none_or(|size| size <= output_len as u64)
            && *rest.split_off_first()? == (XxHash32::oneshot(0, descriptor) >> 8) as u8;
        let mut blocks = is_valid.then(Vec::new)?;
        loop {
            let header = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
            if header == 0 {
                break;
            }
            let (begin, size) = ((input.len() - rest.len()) as u32, header & !IS_STORED);
            rest = rest.get(size as usize..).filter(|_| size <= most)?;
            let flags = if header & IS_STORED == 0 { flags } else { flags | STORED };
            // lz4_flex takes a block without output for the frame's end.
            blocks.push(Block { flags, begin, end: begin + size, least: 1, most, frame_size: 0 });
        }
        match (blocks.last_mut(), declared) {
            (Some(last), Some(size @ 1..)) => last.frame_size = size as u32,
            (None, Some(0)) | (_, None) => {}
            _ => return None,
        }
        rest.is_empty().then_some(blocks)
    };
    walk().ok_or(Reason::IrregularFrame)
}

/// A sequence takes three bytes and makes four, but for each block's last.
fn most_sequences(input_len: usize, output_len: usize, blocks: usize) -> usize {
    (input_len / 3).min(output_len / 4) + blocks
}

// SAFETY: every sequence is checked against its block and the output before anything is expanded.
unsafe impl GpuCodec for Lz4 {
    fn outline(&self, input: &[u8], output_len: usize) -> Result<Outline, Reason> {
        check_sizes(input.len(), output_len, MAX_RATIO)?;
        let blocks = self.blocks(input, output_len)?;
        if blocks.len() > MOST_BLOCKS || blocks.iter().any(|block| block.begin == block.end) {
            return Err(Reason::IrregularFrame);
        }
        let listed = most_sequences(input.len(), output_len, blocks.len());
        Ok(Outline {
            scratch_bytes: sequences::scratch_bytes(listed, output_len)
                + input.len() / SEGMENT * WAYPOINT_BYTES
                + blocks.len() * 2 * size_of::<Stretch>(),
            notes: bytemuck::cast_slice(&blocks).to_vec(),
        })
    }

    /// A block of nothing but literals.
    fn is_verbatim(&self, input: &[u8], output_len: usize) -> bool {
        let (Self::Raw, [0xf0, run @ .., last]) = (self, &input[..input.len() - output_len]) else {
            return false;
        };
        *last < 255
            && 15 + 255 * run.len() + usize::from(*last) == output_len
            && run.iter().all(|&byte| byte == 255)
    }

    unsafe fn enqueue(&self, queue: &mut Queue, buffers: &[Compressed]) -> Result<()> {
        let (mut listings, mut stretches, mut firsts) =
            (Vec::with_capacity(buffers.len()), Vec::with_capacity(2 * buffers.len()), vec![0]);
        for buffer in buffers {
            let (blocks, skew): (&[Block], _) =
                (bytemuck::cast_slice(buffer.notes), buffer.input.0 % 16);
            for block in blocks {
                cut(queue, block, skew as u32, listings.len() as u32, &mut stretches)?;
            }
            firsts.push(stretches.len() as u32);
            let listed = most_sequences(buffer.input_len, buffer.output_len, blocks.len());
            let input = DevicePtr(buffer.input.0 - skew);
            let listing =
                listings.push_mut(Listing::new(queue, buffer, input, listed, OFFSET_BITS)?);
            // If they turn out not to be full, the kernels take this back.
            if let Some(block) = blocks.first().filter(|block| block.flags & INDEPENDENT != 0) {
                listing.fragment = block.most.next_power_of_two().clamp(1 << 16, MAX_STREAM as u32);
            }
        }
        let table = queue.table(&listings)?;
        let args = [table.0, queue.table(&stretches)?.0, queue.table(&firsts)?.0, 0];
        // SAFETY: the tables point to the caller's buffers and to scratch of the sizes required.
        unsafe {
            queue.launch(&INDEX, stretches.len(), args)?;
            if stretches.iter().any(|stretch| stretch.flags & STARTS_BLOCK == 0) {
                queue.launch(&INDEX, stretches.len(), [args[0], args[1], args[2], 1])?;
            }
            queue.launch(&LINK, listings.len(), args)?;
            queue.launch(&LIST, stretches.len(), args)?;
            sequences::expand(queue, &listings, table)
        }
    }
}

fn cut(
    queue: &mut Queue,
    block: &Block,
    skew: u32,
    stream: u32,
    stretches: &mut Vec<Stretch>,
) -> Result<()> {
    let (begin, end) = (block.begin + skew, block.end + skew);
    let step = if block.flags & STORED == 0 { STRETCH } else { MAX_STREAM };
    for (from, stop) in (begin..end).step_by(step).chain([end]).tuple_windows() {
        stretches.push(Stretch {
            waypoints: queue.scratch(((stop - from) as usize / SEGMENT + 3) * WAYPOINT_BYTES)?,
            stream,
            flags: if from == begin { block.flags | STARTS_BLOCK } else { block.flags },
            begin: from,
            stop,
            end,
            least: block.least,
            most: block.most,
            frame_size: block.frame_size,
            set_by_kernels: [0; 8],
        });
    }
    Ok(())
}
