//! The built-in codecs.

mod host;
mod lz4;
mod snappy;

use std::sync::Arc;

use crate::registry::{Registry, ids};
use host::HostCodec;

/// The size of input and output that kernels/include/lz.cuh stays below.
const MAX_STREAM: usize = 1 << 28;

pub(crate) fn register(registry: &mut Registry) {
    registry.insert_codec(ids::SNAPPY, Arc::new(snappy::Snappy));
    registry.insert_codec(ids::LZ4_FRAME, Arc::new(lz4::Lz4Frame));
    registry.insert_codec(ids::GZIP, Arc::new(HostCodec(host::gzip)));
    registry.insert_codec(ids::BROTLI, Arc::new(HostCodec(host::brotli)));
    registry.insert_codec(ids::LZ4_HADOOP, Arc::new(HostCodec(host::lz4_hadoop)));
    registry.insert_codec(ids::LZ4_RAW, Arc::new(HostCodec(host::lz4_raw)));
    registry.insert_codec(ids::ZSTD, Arc::new(HostCodec(host::zstd)));
}
