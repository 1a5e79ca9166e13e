//! Parquet's encodings.

mod dictionary;
pub(crate) mod levels;
mod plain;
mod rle;

use std::sync::Arc;

use crate::registry::{Registry, ids};

pub(crate) fn register(registry: &mut Registry) {
    registry.insert_encoding(ids::PLAIN, Arc::new(plain::Plain));
    registry.insert_encoding(ids::DICTIONARY, Arc::new(dictionary::Dictionary));
    registry.insert_encoding(ids::RLE, Arc::new(rle::Rle));
}

/// The size of the checkpoints that kernels/include/runs.cuh leaves for this many values.
pub(crate) fn run_index_bytes(values: usize) -> usize {
    const CHECKPOINT_VALUES: usize = 256;
    values.div_ceil(CHECKPOINT_VALUES) * size_of::<[u32; 2]>()
}
