// The form in which LZ4, Zstandard and Deflate leave a stream for sequences.cu to expand.
#pragma once

#include "lz.cuh"

constexpr u32 TILE_BITS = 12;
constexpr u32 TILE = 1u << TILE_BITS;  // Output bytes that a block expands at a time.

// Literals from `source`, then a match. Either may be empty.
struct Sequence {
  u32 literals, match, offset, source;
};

// The sequence that covers a tile's first byte, from that byte on.
struct TileStart {
  u32 next;  // The number of the following sequence.
  u32 literals, source, offset;
  u32 lowest_source;  // Of the later sequences in the tile.
};

// Mirrors src/codecs/sequences.rs.
struct Listing {
  const u8* literals;  // Aligned to 16 bytes.
  u8* output;          // Written up to the next multiple of 8.
  // From the lowest bit: the position in the tile, the literals up to a tile's worth, the offset,
  // and as much of the source as fits.
  u64* sequences;
  TileStart* tiles;
  u32* status;
  u32 size;
  u32 fragment;  // No match reaches across a multiple of this.
  u32 offset_bits, unused;

  // The sequence has been checked, and starts at `start` in the output.
  METHOD void add(u32 number, u32 start, const Sequence& sequence, u32 lowest_later_source) const {
    const auto [literals, match, offset, source] = sequence;
    global(sequences)[number] = (start % TILE | min(literals, TILE - 1) << TILE_BITS) |
                                (offset | u64(source) << offset_bits) << 2 * TILE_BITS;
    for (u32 skipped = -start % TILE; skipped < literals + match; skipped += TILE) {
      global(tiles)[(start + skipped) / TILE] = {number + 1, literals - min(skipped, literals),
                                                 source + skipped, offset, lowest_later_source};
    }
  }

  // Returns whether the sequences fill the output.
  METHOD bool finish(u32 count, u32 produced) const {
    tiles[(size + TILE - 1) / TILE] = {count, 0, 0, 0, 0};
    return check_size(status, produced, size);
  }
};
static_assert(sizeof(Listing) == 56 && sizeof(TileStart) == 20, "must match the host's layout");
