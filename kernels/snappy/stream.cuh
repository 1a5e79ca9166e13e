// What the index pass leaves for the expansion pass. Mirrors src/codecs/snappy.rs.
#pragma once

#include "../include/chain.cuh"
#include "../include/lz.cuh"

constexpr u32 FRAGMENT = 1u << 16;

constexpr u32 TILE = 1024;  // Output bytes that a block expands at a time.

// SEGMENT input bytes in which at least one token starts. Input positions count from the 16-byte
// boundary at or before the stream's first byte.
struct alignas(16) Segment {
  u32 input, output;  // Position of the segment, and output position of its first token.
  u64 starts;         // One bit per input byte, set where a token starts.
};

struct Stream {
  const u8* input;
  u8* output;  // Written up to the next multiple of 8.
  Segment* segments;
  u32* tiles;  // The segment whose token covers each tile's first byte, then the last segment.
  u32* status;
  u32 input_size, output_size;
  u64 linked;  // Set if a match reaches into an earlier fragment.

  METHOD u32 skew() const { return u64(input) % 16; }
  METHOD const u8* aligned_input() const { return global(input - skew()); }
};
static_assert(sizeof(Stream) == 56, "must match the host's layout");

// Output length of the token with this tag, or zero for a literal whose length follows the tag.
DEVICE u32 short_length(u32 tag) {
  if (tag % 4 == 1) return (tag >> 2 & 7) + 4;
  return tag % 4 == 0 && tag >= 240 ? 0 : (tag >> 2) + 1;
}
