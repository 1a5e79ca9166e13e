//! Gzip. The tables mirror kernels/gzip.cu.

use std::io;

use bytemuck::{Pod, Zeroable};
use itertools::Itertools;

use super::sequences::{self, Listing};
use super::{check_sizes, largest_first, read_all, read_start};
use crate::device::{DevicePtr, Queue, kernels};
use crate::registry::{Codec, Compressed, GpuCodec, Outline, first_tasks};
use crate::{Reason, Result};

kernels!("gzip";
    FIND = gzip_find(256),
    WALK = gzip_walk(256),
    LINK = gzip_link(32),
    LIST = gzip_list(256),
    SUM = gzip_sum(256),
    CHECK = gzip_check(32),
);

/// About as long as the usual encoders' blocks. The fuzzer's inputs are small.
const STRETCH: usize = if cfg!(fuzzing) { 64 } else { 32 << 10 };
/// Stretches take twice the work, which pays only for a stream that would keep others waiting.
const SHORTEST_FOR_STRETCHES: usize = 3 * STRETCH;
const SUM_BYTES: usize = 1 << 15;
/// The densest match makes 258 bytes from two bits.
const MAX_RATIO: usize = 1032;
const OFFSET_BITS: u32 = 16;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Stream {
    words: DevicePtr,
    begin: u32,
    end: u32,
    first_stretch: u32,
    stretch_bits: u32,
    set_by_kernels: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Stretch {
    stream: u32,
    number: u32,
    start: u32,
    set_by_kernels: [u32; 5],
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Streams {
    listings: DevicePtr,
    streams: DevicePtr,
    stretches: DevicePtr,
    first_tasks: DevicePtr,
    count: u32,
    tasks: u32,
}

pub(super) struct Gzip;

impl Codec for Gzip {
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> io::Result<usize> {
        read_all(flate2::bufread::MultiGzDecoder::new(input), output)
    }

    fn decompress_start(&self, input: &[u8], len: usize) -> Vec<u8> {
        read_start(flate2::bufread::MultiGzDecoder::new(input), len)
    }

    fn on_gpu(&self) -> Option<&dyn GpuCodec> {
        Some(self)
    }
}

/// A match takes two bits and makes three bytes. One more sequence has the last literals.
fn most_sequences(input_len: usize, output_len: usize) -> usize {
    (4 * input_len).min(output_len / 3) + 1
}

// SAFETY: each round's size is checked before it is written, and each match before it is listed.
unsafe impl GpuCodec for Gzip {
    fn outline(&self, input: &[u8], output_len: usize) -> Result<Outline, Reason> {
        check_sizes(input.len(), output_len, MAX_RATIO)?;
        let listed = most_sequences(input.len(), output_len);
        Ok(Outline {
            scratch_bytes: sequences::scratch_bytes(listed, output_len),
            notes: Vec::new(),
        })
    }

    unsafe fn enqueue(&self, queue: &mut Queue, buffers: &[Compressed]) -> Result<()> {
        let order = largest_first(buffers.iter().map(|buffer| buffer.input_len as u32));
        let buffers = order.iter().map(|&index| &buffers[index as usize]).collect_vec();
        let listings = buffers.iter().map(|buffer| {
            let listed = most_sequences(buffer.input_len, buffer.output_len);
            Listing::new(queue, buffer, buffer.output, listed, OFFSET_BITS)
        });
        let listings: Vec<Listing> = listings.try_collect()?;
        let (mut streams, mut stretches) = (Vec::with_capacity(buffers.len()), Vec::new());
        for (stream, buffer) in (0..).zip(&buffers) {
            let skew = buffer.input.0 as usize % 16;
            let (begin, end) = (8 * skew as u32, 8 * (skew + buffer.input_len) as u32);
            let stretch_bits =
                if buffer.input_len < SHORTEST_FOR_STRETCHES { end } else { 8 * STRETCH as u32 };
            streams.push(Stream {
                words: DevicePtr(buffer.input.0 - skew as u64),
                begin,
                end,
                first_stretch: stretches.len() as u32,
                stretch_bits,
                set_by_kernels: 0,
            });
            let stretch = |number| Stretch { stream, number, start: begin, set_by_kernels: [0; 5] };
            stretches.extend((0..end.div_ceil(stretch_bits)).map(stretch));
        }
        let (first_tasks, count, tasks) = first_tasks(
            queue,
            buffers.iter().map(|buffer| buffer.output_len.div_ceil(SUM_BYTES) as u64),
        )?;
        let args = Streams {
            listings: queue.table(&listings)?,
            streams: queue.table(&streams)?,
            stretches: queue.table(&stretches)?,
            first_tasks,
            count,
            tasks,
        };
        // SAFETY: the tables point to the caller's buffers and to scratch of the sizes required.
        unsafe {
            let (by_stream, to_list) = (
                buffers.len().div_ceil(32),
                if stretches.len() > streams.len() { stretches.len() } else { 0 },
            );
            queue.launch(&FIND, to_list, args)?;
            queue.launch(&WALK, stretches.len(), args)?;
            queue.launch(&LINK, by_stream, args)?;
            queue.launch(&LIST, to_list, args)?;
            sequences::expand(queue, &listings, args.listings)?;
            queue.launch_warps(&SUM, tasks as usize, args)?;
            queue.launch(&CHECK, by_stream, args)
        }
    }
}
