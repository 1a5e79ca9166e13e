// A Zstandard block as the host describes it (src/codecs/zstd/frame.rs), and its bit streams.
#pragma once

#include "../include/bits.cuh"
#include "../include/sequences.cuh"

enum Literals : u32 { RAW, REPEATED, ONE_STREAM, FOUR_STREAMS };

constexpr u32 ANY_SIZE = ~0u;

// Positions count from the stream's first byte. A raw or RLE block is all literals.
struct Block {
  u32 stream;
  u32 starts_frame, frame_size;  // The frame's size must be this at the block's end.
  u32 most_output;
  Literals kind;
  u32 literals_at, literals_end, literals, literals_before;
  u32 tree_at;  // Before `literals_at` if the tree is an earlier block's.
  u32 sequences, sequences_before;
  u32 modes_at[4];  // Of the blocks that describe each of the three tables, then of this one.
  u32 end;
  // `zstd_sections` leaves the bit at which the sequences' stream starts. `zstd_values` leaves the
  // bytes that matches make and the repeat offsets after the block, and `zstd_link` the output and
  // the repeat offsets before it.
  u32 output, repeats[3];
  u32 frame_start;
};
static_assert(sizeof(Block) == 88, "must match the host's layout");

struct Blocks {
  const Listing* listings;
  const u8* const* inputs;
  Block* blocks;
  const u32* chosen;  // The blocks of this launch or, for `zstd_link`, the first of each stream.
  u64 count;
};

// The bits of a stream that is read from its end, without the padding. Negative if that is invalid.
DEVICE int backward_bits(const u8* bytes, u32 size) {
  const u32 last = size ? __ldg(bytes + size - 1) : 0;
  return last ? int(8 * size) + 23 - __clz(last) : -1;
}

// Reads downwards. It looks up to 64 bits below its position.
class BackwardBits {
 public:
  METHOD BackwardBits(const u32* words, int at)
      : at(at), words(words), high(words[at >> 5]), low(words[(at >> 5) - 1]) {}
  // The next bit is the highest.
  METHOD u32 peek() const { return __funnelshift_r(low, high, at); }

  METHOD void skip(u32 count) {
    const bool leaves_word = u32(at & 31) < count;
    at -= count;
    if (leaves_word) high = low, low = words[(at >> 5) - 1];
  }

  METHOD u32 take(u32 count) {
    const u32 bits = __funnelshift_lc(peek(), 0, count);
    skip(count);
    return bits;
  }

  int at;

 private:
  const u32* words;
  u32 high, low;
};
