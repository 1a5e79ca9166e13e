// Marks a Snappy stream's tokens a tile at a time, for lz.cuh to turn into bytes.
#pragma once

#include "../include/lz.cuh"
#include "stream.cuh"

constexpr u32 EXPAND_THREADS = TILE / PER_THREAD;
constexpr u32 EXPAND_BLOCKS_PER_SM = 16;

struct SnappyExpansion : Expansion<EXPAND_THREADS> {
  u32 recipes[256];
};

// How to decode a tag. Bits 0-15: a byte-permute selector that builds the operand (an offset, or a
// long literal's length - 1) from the four bytes after the tag and from this word. Bits 16-23:
// short_length. Bits 24-30: a two-byte match's high offset bits, or a literal's header size.
// Bit 31: literal. Selector 0xe is the sign of the length byte, that is, zero.
DEVICE u32 recipe(u32 tag) {
  const u32 kind = tag % 4, length = short_length(tag);
  const u32 operand = kind ? 1 << (kind - 1) : length ? 0 : (tag >> 2) - 59;
  const u32 mask = (1 << 4 * operand) - 1;
  if (kind == 1) return tag >> 5 << 24 | length << 16 | 0xee70;
  return (kind ? 0 : 0x81 + operand) << 24 | length << 16 | (0x3210 & mask) | (0xeeee & ~mask);
}

// Sixteen lanes share a segment; a lane's four bytes start at most two tokens. Returns whether a
// match reaches further back than the `history` bytes before the tile.
DEVICE bool mark_tokens(SnappyExpansion& shared, const u8* input, const Segment* segments,
                        u32 first, u32 last, u32 tile, u32 history) {
  bool too_far = false;
  for (u32 pair = first + threadIdx.x / 32 * 2; pair <= last; pair += EXPAND_THREADS / 16) {
    const u32 s = pair + lane_id() / 16, part = lane_id() % 16;
    const uint4 segment = __ldg((const uint4*)(segments + min(s, last)));
    const u32 starts = s > last ? 0 : (part < 8 ? segment.z : segment.w) >> 4 * part % 32 & 15;
    const u32 at = segment.x + 4 * part;
    u32 low = 0, high = 0;
    if (starts) low = __ldg((const u32*)(input + at)), high = __ldg((const u32*)(input + at + 4));

    u32 how[2], operand[2], length[2], skip[2] = {starts >> 1 & 1, 2 + (starts >> 3)};
#pragma unroll
    for (u32 k = 0; k < 2; k++) {
      how[k] = shared.recipes[permute(low, 0, 0x4440 + skip[k])];
      operand[k] = permute(permute(low, high, 0x4321 + 0x1111 * skip[k]), how[k], how[k]);
      length[k] = permute(how[k], 0, 0x4442);
      if (length[k] == 0) length[k] = operand[k] + 1;
      if (!(starts & 3 << 2 * k)) length[k] = 0;
    }

    int stop = segment.y + warp_scan<16>(length[0] + length[1]) - tile;
#pragma unroll
    for (int k = 1; k >= 0; k--) {
      const int start = stop - length[k], from = max(start, 0), to = min(stop, int(TILE));
      const bool literal = int(how[k]) < 0, inside = from < to;
      const u32 payload = at + skip[k] + (how[k] >> 24) - 0x80;
      const int shift = literal ? payload - start + (LITERAL - tile) : -operand[k];
      too_far |= inside & !literal & (operand[k] - 1 >= from + history);
      shared.mark(from, to, shift);
      stop = start;
    }
  }
  return too_far;
}

// Writes [begin, end) of the output. Returns false if a match reaches before `begin`.
DEVICE bool expand(const Stream& stream, u32 begin, u32 end) {
  __shared__ SnappyExpansion shared;
  const u8* const input = stream.aligned_input();
  u8* const output = global(stream.output);
  const Segment* const segments = global(stream.segments);
  const u32* tiles = global(stream.tiles) + begin / TILE;
  shared.clear_marks();
  for (u32 tag = threadIdx.x; tag < 256; tag += EXPAND_THREADS) shared.recipes[tag] = recipe(tag);
  __syncthreads();

  u32 first = tiles[0], last = tiles[1];
  for (u32 tile = begin; tile < end; tile += TILE, tiles++) {
    const u32 after = tile + TILE < end ? tiles[2] : last;
    if (__syncthreads_or(mark_tokens(shared, input, segments, first, last, tile, tile - begin)))
      return false;
    first = last, last = after;
    if (first + threadIdx.x <= last)
      prefetch(input + segments[first + threadIdx.x].input + SEGMENT);
    write_tile(shared, input, output, tile + threadIdx.x * PER_THREAD, end);
  }
  return true;
}
