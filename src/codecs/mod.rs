//! The built-in codecs.

mod brotli;
mod gzip;
mod lz4;
mod sequences;
mod snappy;
mod zstd;

use std::io::{self, Read};
use std::sync::Arc;

use crate::Reason;
use crate::registry::{Registry, ids};

use lz4::Lz4;

/// The size of input and output that kernels/include/lz.cuh stays below.
const MAX_STREAM: usize = 1 << 28;

/// An impossible size is left for the host to refuse, so that it takes no device memory.
fn check_sizes(input_len: usize, output_len: usize, max_ratio: usize) -> Result<(), Reason> {
    let fits = input_len.max(output_len) < MAX_STREAM && output_len <= input_len * max_ratio;
    if fits { Ok(()) } else { Err(Reason::PageTooLarge) }
}

/// The indices of the sizes that are not zero, about the largest first, since those set a launch's
/// latency. A full sort would take a good part of the time that the host has for a wave.
fn largest_first(sizes: impl Iterator<Item = u32> + Clone) -> Vec<u32> {
    // A float's exponent and first two digits.
    let class = |size: u32| {
        ((u32::MAX as f32).to_bits() >> 21) as usize - ((size as f32).to_bits() >> 21) as usize
    };
    let sizes = (0..).zip(sizes).filter(|&(_, size)| size > 0);
    let mut starts = [0; 4 * 32 + 2];
    sizes.clone().for_each(|(_, size)| starts[class(size) + 1] += 1);
    (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
    let mut order = vec![0; starts[starts.len() - 1]];
    for (index, size) in sizes {
        order[starts[class(size)]] = index;
        starts[class(size)] += 1;
    }
    order
}

/// Reading on to the end also makes the decoder verify its checksum.
fn read_all(mut decoder: impl Read, output: &mut [u8]) -> io::Result<usize> {
    let (mut written, mut beyond) = (0, [0]);
    loop {
        let is_full = written == output.len();
        match decoder.read(if is_full { &mut beyond } else { &mut output[written..] })? {
            0 => return Ok(written),
            _ if is_full => return Err(io::Error::other("the data is longer than declared")),
            read => written += read,
        }
    }
}

fn read_start(decoder: impl Read, len: usize) -> Vec<u8> {
    let mut start = Vec::new();
    // What came before an error is kept.
    let _ = decoder.take(len as u64).read_to_end(&mut start);
    start
}

pub(crate) fn register(registry: &mut Registry) {
    registry.insert_codec(ids::SNAPPY, Arc::new(snappy::Snappy));
    registry.insert_codec(ids::LZ4_FRAME, Arc::new(Lz4::Frame));
    registry.insert_codec(ids::GZIP, Arc::new(gzip::Gzip));
    registry.insert_codec(ids::BROTLI, Arc::new(brotli::Brotli));
    registry.insert_codec(ids::LZ4_HADOOP, Arc::new(Lz4::Hadoop));
    registry.insert_codec(ids::LZ4_RAW, Arc::new(Lz4::Raw));
    registry.insert_codec(ids::ZSTD, Arc::new(zstd::Zstd));
}
