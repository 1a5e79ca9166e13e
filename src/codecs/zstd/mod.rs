//! Zstandard. The tables mirror kernels/zstd/block.cuh.

mod frame;

use std::io;

use itertools::Itertools;

use super::sequences::{self, Listing};
use super::{MAX_STREAM, check_sizes, largest_first, read_start};
use crate::device::{Queue, kernels};
use crate::registry::{Codec, Compressed, GpuCodec, Outline};
use crate::{Reason, Result};
use frame::Block;

kernels!("zstd";
    SECTIONS = zstd_sections(128),
    VALUES = zstd_values(256),
    LINK = zstd_link(32),
    LIST = zstd_list(256),
);

const BLOCKS_PER_WARP: usize = 4;
/// Kernels use larger offsets for those that they do not know yet.
const MOST_OUTPUT: usize = MAX_STREAM - (4 << 16) - 4;
/// The densest block makes 128 KiB from four bytes.
const MAX_RATIO: usize = 1 << 15;
const OFFSET_BITS: u32 = 28;

pub(super) struct Zstd;

impl Codec for Zstd {
    fn decompress(&self, input: &[u8], output: &mut [u8]) -> io::Result<usize> {
        zstd::bulk::decompress_to_buffer(input, output)
    }

    fn decompress_start(&self, input: &[u8], len: usize) -> Vec<u8> {
        zstd::Decoder::with_buffer(input).map_or_default(|decoder| read_start(decoder, len))
    }

    fn on_gpu(&self) -> Option<&dyn GpuCodec> {
        Some(self)
    }
}

// SAFETY: the outline keeps each section within the input and sizes the scratch memory. Every
// sequence is checked against its block and the output before anything is expanded.
unsafe impl GpuCodec for Zstd {
    fn outline(&self, input: &[u8], output_len: usize) -> Result<Outline, Reason> {
        check_sizes(input.len(), output_len, MAX_RATIO)?;
        if output_len > MOST_OUTPUT {
            return Err(Reason::PageTooLarge);
        }
        let blocks = frame::blocks(input, output_len)?;
        let (literals, listed) = frame::totals(&blocks);
        Ok(Outline {
            scratch_bytes: literals
                + sequences::scratch_bytes(listed, output_len)
                + size_of_val(&blocks[..]),
            notes: bytemuck::cast_slice(&blocks).to_vec(),
        })
    }

    fn is_verbatim(&self, input: &[u8], output_len: usize) -> bool {
        /// Of a frame and one block.
        const LONGEST_HEADERS: usize = 21;
        input.len() - output_len <= LONGEST_HEADERS
            && frame::blocks(input, output_len).is_ok_and(
                |blocks| matches!(blocks[..], [block] if block.is_the_end(input.len(), output_len)),
            )
    }

    unsafe fn enqueue(&self, queue: &mut Queue, buffers: &[Compressed]) -> Result<()> {
        let (mut listings, mut firsts) = (Vec::with_capacity(buffers.len()), vec![0]);
        let noted: usize = buffers.iter().map(|buffer| size_of_val(buffer.notes)).sum();
        let mut blocks = Vec::with_capacity(noted / size_of::<Block>());
        for (stream, buffer) in (0..).zip(buffers) {
            let own: &[Block] = bytemuck::cast_slice(buffer.notes);
            let (literals, listed) = frame::totals(own);
            let literals = queue.scratch(literals)?;
            listings.push(Listing::new(queue, buffer, literals, listed, OFFSET_BITS)?);
            blocks.extend(own.iter().map(|block| block.of_stream(stream)));
            firsts.push(blocks.len() as u32);
        }
        let with_literals = largest_first(blocks.iter().map(|block| block.literals));
        let with_sequences = largest_first(blocks.iter().map(|block| block.sequences));
        let inputs = buffers.iter().map(|buffer| buffer.input).collect_vec();
        let tables = [queue.table(&listings)?, queue.table(&inputs)?, queue.table(&blocks)?];
        let mut args = |chosen: &[u32], count: usize| -> Result<_> {
            Ok([tables[0].0, tables[1].0, tables[2].0, queue.table(chosen)?.0, count as u64])
        };
        let (for_literals, for_sequences, for_streams) = (
            args(&with_literals, with_literals.len())?,
            args(&with_sequences, with_sequences.len())?,
            args(&firsts, buffers.len())?,
        );
        // SAFETY: the tables point to the caller's buffers and to scratch of the sizes required.
        unsafe {
            let sections = with_sequences.len().div_ceil(BLOCKS_PER_WARP) + with_literals.len();
            queue.launch(&SECTIONS, sections, [for_sequences, for_literals])?;
            queue.launch(&VALUES, with_sequences.len(), for_sequences)?;
            queue.launch(&LINK, buffers.len().div_ceil(LINK.threads as usize), for_streams)?;
            queue.launch(&LIST, blocks.len(), for_streams)?;
            sequences::expand(queue, &listings, tables[0])
        }
    }
}
