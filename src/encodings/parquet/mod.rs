//! Parquet's encodings.

mod alp;
mod delta;
mod delta_bytes;
mod dictionary;
mod expanding;
pub(crate) mod levels;
pub(crate) mod nesting;
mod plain;
mod rle;
mod split;

use std::sync::Arc;

use crate::registry::{Registry, ids};

pub(crate) fn register(registry: &mut Registry) {
    registry.insert_encoding(ids::PLAIN, Arc::new(plain::Plain));
    registry.insert_encoding(ids::DICTIONARY, Arc::new(dictionary::Dictionary));
    registry.insert_encoding(ids::RLE, Arc::new(rle::Rle));
    for encoding in [delta::ENCODING, split::ENCODING, alp::ENCODING] {
        registry.insert_encoding(encoding.id, Arc::new(encoding));
    }
    for (id, has_prefixes) in [(ids::DELTA_BYTE_ARRAY, true), (ids::DELTA_LENGTH_BYTE_ARRAY, false)]
    {
        registry.insert_encoding(id, Arc::new(delta_bytes::DeltaBytes { has_prefixes }));
    }
}

/// The size of the checkpoints that kernels/include/runs.cuh leaves for this many values.
pub(crate) fn run_index_bytes(values: usize) -> usize {
    const CHECKPOINT_VALUES: usize = 256;
    values.div_ceil(CHECKPOINT_VALUES) * size_of::<[u32; 2]>()
}
