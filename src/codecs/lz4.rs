//! LZ4 frames. The tables and constants mirror kernels/lz4.cu.

use std::cmp::Reverse;
use std::io;

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;
use twox_hash::XxHash32;

use super::{MAX_STREAM, host};
use crate::device::{DevicePtr, Queue, kernels};
use crate::registry::{Codec, Compressed, GpuCodec, TASK_THREADS};
use crate::{Reason, Result};

kernels!("lz4";
    WALK = lz4_walk(32),
    INDEX = lz4_index(TASK_THREADS),
    EXPAND = lz4_expand(512),
);

const SMALLEST_BLOCK: usize = 1 << 16;
const TILE: usize = 4096;
const MAX_RATIO: usize = 255;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    input: DevicePtr,
    output: DevicePtr,
    blocks: DevicePtr,
    tokens: DevicePtr,
    tiles: DevicePtr,
    status: DevicePtr,
    input_size: u32,
    output_size: u32,
    set_by_kernels: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frames {
    frames: DevicePtr,
    slots: DevicePtr,
    frame_count: u32,
    slot_count: u32,
}

pub(super) struct Lz4Frame;

impl Codec for Lz4Frame {
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> io::Result<()> {
        host::lz4_frame(input, output)
    }

    fn on_gpu(&self) -> Option<&dyn GpuCodec> {
        Some(self)
    }
}

/// Whether a frame's header is valid, and asks for no checksum or dictionary.
fn is_plain_header(head: &[u8], output_len: usize) -> Option<bool> {
    const VERSION: u8 = 0x40;
    const INDEPENDENT: u8 = 0x20;
    const HAS_CONTENT_SIZE: u8 = 0x08;
    let rest = head.strip_prefix(&0x184d_2204u32.to_le_bytes())?;
    let &[flags, block_size] = rest.first_chunk()?;
    let (descriptor, after) =
        rest.split_at_checked(if flags & HAS_CONTENT_SIZE == 0 { 2 } else { 10 })?;
    Some(
        flags & !(INDEPENDENT | HAS_CONTENT_SIZE) == VERSION
            && matches!(block_size, 0x40 | 0x50 | 0x60 | 0x70)
            && (descriptor.len() == 2 || descriptor[2..] == (output_len as u64).to_le_bytes())
            && *after.first()? == (XxHash32::oneshot(0, descriptor) >> 8) as u8,
    )
}

// SAFETY: every block and sequence is checked against both sizes before anything is expanded.
unsafe impl GpuCodec for Lz4Frame {
    /// A bad header or an impossible size is left for the host to refuse.
    fn serves(&self, head: &[u8], input_len: usize, output_len: usize) -> Result<(), Reason> {
        if input_len.max(output_len) >= MAX_STREAM || output_len > input_len * MAX_RATIO {
            return Err(Reason::PageTooLarge);
        }
        if is_plain_header(head, output_len) == Some(true) {
            Ok(())
        } else {
            Err(Reason::FrameOptions)
        }
    }

    unsafe fn enqueue(&self, queue: &mut Queue, buffers: &[Compressed]) -> Result<()> {
        let (mut frames, mut slots) = (Vec::with_capacity(buffers.len()), Vec::new());
        // The largest first: a frame of linked blocks is expanded by one CUDA block.
        for buffer in buffers.iter().sorted_by_key(|buffer| Reverse(buffer.output_len)) {
            let blocks = buffer.output_len.div_ceil(SMALLEST_BLOCK);
            slots.extend((0..blocks as u32).map(|block| [frames.len() as u32, block]));
            frames.push(Frame {
                input: buffer.input,
                output: buffer.output,
                blocks: queue.scratch(blocks * size_of::<[u32; 2]>())?,
                tokens: queue.scratch((buffer.input_len + 16) / 2 * size_of::<u32>())?,
                tiles: queue
                    .scratch((buffer.output_len.div_ceil(TILE) + blocks) * size_of::<[u32; 4]>())?,
                status: buffer.status,
                input_size: buffer.input_len as u32,
                output_size: buffer.output_len as u32,
                set_by_kernels: 0,
            });
        }
        let args = Frames {
            frames: queue.table(&frames)?,
            slots: queue.table(&slots)?,
            frame_count: frames.len() as u32,
            slot_count: slots.len() as u32,
        };
        // SAFETY: the tables point to the caller's buffers and to scratch of the sizes required.
        unsafe {
            queue.launch(&WALK, frames.len().div_ceil(WALK.threads as usize), args)?;
            queue.launch_warps(&INDEX, slots.len(), args)?;
            queue.launch(&EXPAND, slots.len(), args)
        }
    }
}
