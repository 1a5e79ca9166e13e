//! What the formats of codecs allow.

use crate::registry::ids;

pub(crate) const IMPOSSIBLE_SIZE: &str =
    "the declared size is more than the codec can make of these bytes";

/// Whether `stored` bytes can decompress to `size`.
pub(crate) fn can_expand(codec: &str, stored: usize, size: usize) -> bool {
    let most_per_byte = match codec {
        // A copy of 64 bytes takes three.
        ids::SNAPPY => 22,
        // Each byte of a length adds 255.
        ids::LZ4_RAW | ids::LZ4_FRAME | ids::LZ4_HADOOP => 255,
        // A match of 258 bytes takes two bits.
        ids::GZIP => 1032,
        // A block of 128 KiB takes four bytes.
        ids::ZSTD => 32 << 10,
        _ => usize::MAX,
    };
    size <= stored.saturating_mul(most_per_byte)
}
