//! The built-in codecs.

mod host;
mod lz4;
mod sequences;
mod snappy;

use std::sync::Arc;

use crate::Reason;
use crate::registry::{Registry, ids};
use host::HostCodec;
use lz4::Lz4;

/// The size of input and output that kernels/include/lz.cuh stays below.
const MAX_STREAM: usize = 1 << 28;

/// An impossible size is left for the host to refuse, so that it takes no device memory.
fn check_sizes(input_len: usize, output_len: usize, max_ratio: usize) -> Result<(), Reason> {
    let fits = input_len.max(output_len) < MAX_STREAM && output_len <= input_len * max_ratio;
    if fits { Ok(()) } else { Err(Reason::PageTooLarge) }
}

pub(crate) fn register(registry: &mut Registry) {
    registry.insert_codec(ids::SNAPPY, Arc::new(snappy::Snappy));
    registry.insert_codec(ids::LZ4_FRAME, Arc::new(Lz4::Frame));
    registry.insert_codec(ids::GZIP, Arc::new(HostCodec(host::gzip)));
    registry.insert_codec(ids::BROTLI, Arc::new(host::Brotli));
    registry.insert_codec(ids::LZ4_HADOOP, Arc::new(Lz4::Hadoop));
    registry.insert_codec(ids::LZ4_RAW, Arc::new(Lz4::Raw));
    registry.insert_codec(ids::ZSTD, Arc::new(HostCodec(host::zstd)));
}
