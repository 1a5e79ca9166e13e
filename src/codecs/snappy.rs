//! Snappy. The tables and constants mirror kernels/snappy.cu and kernels/snappy/stream.cuh.

use std::io;

use bytemuck::{Pod, Zeroable};

use super::{check_sizes, largest_first};
use crate::describe::types::little_endian;
use crate::device::{DevicePtr, Queue, kernels};
use crate::registry::{Codec, Compressed, GpuCodec, Outline};
use crate::{Reason, Result};

kernels!("snappy";
    INDEX = snappy_index(256),
    EXPAND_FRAGMENTS = snappy_expand_fragments(128),
    EXPAND_LINKED = snappy_expand_linked(128),
);

const FRAGMENT: usize = 1 << 16;
const SEGMENT: usize = 64;
const SEGMENT_RECORD: usize = 16;
const TILE: usize = 1024;
/// The densest token makes 64 bytes from three.
const MAX_RATIO: usize = 22;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Stream {
    input: DevicePtr,
    output: DevicePtr,
    segments: DevicePtr,
    tiles: DevicePtr,
    status: DevicePtr,
    input_size: u32,
    output_size: u32,
    linked: u64,
}

pub(super) struct Snappy;

impl Codec for Snappy {
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> io::Result<usize> {
        Ok(snap::raw::Decoder::new().decompress(input, output)?)
    }

    /// The `snap` crate takes only whole streams.
    fn decompress_start(&self, input: &[u8], len: usize) -> Vec<u8> {
        let (mut input, mut start) = (without_size(input), Vec::new());
        while start.len() < len && expand_token(&mut input, &mut start).is_some() {}
        start.truncate(len);
        start
    }

    fn on_gpu(&self) -> Option<&dyn GpuCodec> {
        Some(self)
    }
}

fn without_size(mut input: &[u8]) -> &[u8] {
    while input.split_off_first().is_some_and(|&of_size| of_size >= 128) {}
    input
}

/// The length, and the distance of a copy. A literal's bytes stay in the input.
fn take_token(input: &mut &[u8]) -> Option<(usize, Option<usize>)> {
    let tag = usize::from(*input.split_off_first()?);
    let mut number = |bytes| input.split_off(..bytes).map(little_endian);
    Some(match tag % 4 {
        0 => (if tag < 240 { tag / 4 } else { number(tag / 4 - 59)? } + 1, None),
        1 => (tag / 4 % 8 + 4, Some(tag / 32 * 256 + number(1)?)),
        2 => (tag / 4 + 1, Some(number(2)?)),
        _ => (tag / 4 + 1, Some(number(4)?)),
    })
}

fn expand_token(input: &mut &[u8], output: &mut Vec<u8>) -> Option<()> {
    let (len, distance) = take_token(input)?;
    let Some(distance) = distance else {
        return input.split_off(..len.min(input.len())).map(|literal| output.extend(literal));
    };
    let from = output.len().checked_sub(distance).filter(|_| distance > 0)?;
    (from..from + len).for_each(|at| output.push(output[at]));
    Some(())
}

// SAFETY: the index kernel checks each stream against both its sizes before anything is expanded.
unsafe impl GpuCodec for Snappy {
    fn outline(&self, input: &[u8], output_len: usize) -> Result<Outline, Reason> {
        check_sizes(input.len(), output_len, MAX_RATIO)?;
        Ok(Outline { scratch_bytes: input.len() / SEGMENT * SEGMENT_RECORD, notes: Vec::new() })
    }

    fn is_verbatim(&self, input: &[u8], output_len: usize) -> bool {
        let mut tokens = without_size(input);
        take_token(&mut tokens) == Some((output_len, None))
            && tokens.len() == output_len
            && snap::raw::decompress_len(input).is_ok_and(|len| len == output_len)
    }

    unsafe fn enqueue(&self, queue: &mut Queue, buffers: &[Compressed]) -> Result<()> {
        let mut streams = Vec::with_capacity(buffers.len());
        let mut fragments = Vec::new();
        for index in largest_first(buffers.iter().map(|buffer| buffer.input_len as u32)) {
            let buffer = &buffers[index as usize];
            let starts = (0..buffer.output_len).step_by(FRAGMENT);
            fragments.extend(starts.map(|begin| [streams.len() as u32, begin as u32]));
            streams.push(Stream {
                input: buffer.input,
                output: buffer.output,
                segments: queue.scratch((buffer.input_len / SEGMENT + 2) * SEGMENT_RECORD)?,
                tiles: queue.scratch((buffer.output_len.div_ceil(TILE) + 1) * size_of::<u32>())?,
                status: buffer.status,
                input_size: buffer.input_len as u32,
                output_size: buffer.output_len as u32,
                linked: 0,
            });
        }
        let args = [queue.table(&streams)?, queue.table(&fragments)?];
        // SAFETY: the tables point to the caller's buffers and to scratch of the sizes required.
        unsafe {
            queue.launch(&INDEX, streams.len(), args)?;
            queue.launch(&EXPAND_FRAGMENTS, fragments.len(), args)?;
            queue.launch(&EXPAND_LINKED, streams.len(), args)
        }
    }
}
