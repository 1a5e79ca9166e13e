// Writes a stream's output a tile at a time. Every byte of a tile gets a cell, which holds either
// its value or a pointer to an earlier cell; pointer jumping then resolves all matches together.
#pragma once

#include "stream.cuh"

constexpr u32 PER_THREAD = 8;
constexpr u32 PER_WARP = 32 * PER_THREAD;
constexpr u32 EXPAND_THREADS = TILE / PER_THREAD;
constexpr u32 EXPAND_BLOCKS_PER_SM = 16;

// A token's "shift" maps an output position to its source: minus the offset for a match, and
// input position - output position + LITERAL for a literal. It is never zero.
constexpr int LITERAL = 2 * MAX_STREAM;

// A cell holds an output byte, or POINTER + the byte offset of the cell that it copies.
constexpr u32 POINTER = 256;

struct Expansion {
  alignas(16) int marks[TILE];  // A token's shift where it starts, else zero.
  uint4 cells[EXPAND_THREADS];  // Sixteen bits per output byte.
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

// Permutes marks so that 16-byte reads at a 32-byte stride use every bank.
DEVICE u32 swizzle(u32 i) { return i ^ (i >> 3 & 4); }

DEVICE int4& own_marks(Expansion& shared, u32 half) {
  return *(int4*)(shared.marks + swizzle(threadIdx.x * PER_THREAD + 4 * half));
}

// Marks each token's shift at its first byte in the tile, and at each warp's first byte. Sixteen
// lanes share a segment; a lane's four bytes start at most two tokens. Returns whether a match
// reaches further back than the `history` bytes before the tile.
DEVICE bool mark_tokens(Expansion& shared, const u8* input, const Segment* segments, u32 first,
                        u32 last, u32 tile, u32 history) {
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
      if (inside) shared.marks[swizzle(from)] = shift;
#pragma unroll 1
      for (int p = (from | (PER_WARP - 1)) + 1; p < to; p += PER_WARP) shared.marks[p] = shift;
      stop = start;
    }
  }
  return too_far;
}

// The first state of this thread's cell `i`: its byte if that is in a literal or an earlier tile.
DEVICE u32 first_state(int shift, u32 i, const u8* literals, const u8* earlier) {
  const u32 pointer = POINTER + 2 * (PER_THREAD * threadIdx.x + i + shift);
  const bool known = (shift > 0) | (int(pointer) < int(POINTER));
  return load_byte_if(known, (shift > 0 ? literals : earlier) + shift + i, pointer);
}

DEVICE void publish(Expansion& shared, const u32 (&cell)[PER_THREAD]) {
  shared.cells[threadIdx.x] = {cell[0] + (cell[1] << 16), cell[2] + (cell[3] << 16),
                               cell[4] + (cell[5] << 16), cell[6] + (cell[7] << 16)};
}

// Warps race here on purpose: every state of a cell leads to the same byte, and every hop moves
// backwards. Without the vote, lanes would stay diverged into the next tile.
DEVICE uint2 jump_pointers(Expansion& shared, u32 (&cell)[PER_THREAD]) {
  while (__any_sync(ALL_LANES, (cell[0] | cell[1] | cell[2] | cell[3] | cell[4] | cell[5] |
                                cell[6] | cell[7]) >= POINTER)) {
#pragma unroll
    for (u32 i = 0; i < PER_THREAD; i++)
      if (cell[i] >= POINTER) cell[i] = *(volatile u16*)((u8*)shared.cells + cell[i] - POINTER);
    publish(shared, cell);
  }
  return {cell[0] + (cell[1] << 8) + (cell[2] << 16) + (cell[3] << 24),
          cell[4] + (cell[5] << 8) + (cell[6] << 16) + (cell[7] << 24)};
}

// Turns a tile's marks into this thread's eight bytes at `at`, and clears the marks.
DEVICE void write_tile(Expansion& shared, const u8* input, u8* output, u32 at, u32 end) {
  // Each thread takes its marks, and the nearest mark of the lanes before it.
  const int4 m0 = own_marks(shared, 0), m1 = own_marks(shared, 1);
  const int mine[PER_THREAD] = {m0.x, m0.y, m0.z, m0.w, m1.x, m1.y, m1.z, m1.w};
  int latest = m0.x;
#pragma unroll
  for (u32 i = 1; i < PER_THREAD; i++) latest = mine[i] ? mine[i] : latest;
  if (latest) own_marks(shared, 0) = own_marks(shared, 1) = int4{};
  const u32 marked = __ballot_sync(ALL_LANES, latest);
  int shift = from_lane(latest, 31 - __clz(marked & ((1u << lane_id()) - 1)));
  shift = m0.x ? m0.x : shift;

  // A warp that lies inside one literal (or past the end) copies whole words instead of cells.
  const bool one_literal =
      marked == 0 ||
      (marked == 1 &&
       __all_sync(ALL_LANES, shift > 0 && !(m0.y | m0.z | m0.w | m1.x | m1.y | m1.z | m1.w)));
  u32 cell[PER_THREAD] = {};
  uint2 result = {};
  if (one_literal) {
    if (at < end) {
      const u32 from = at + shift - LITERAL;
      const u32* const words = (const u32*)(input + (from & ~3u));
      result = {__funnelshift_r(words[0], words[1], 8 * from),
                __funnelshift_r(words[1], words[2], 8 * from)};
    }
    shared.cells[threadIdx.x] = {permute(result.x, 0, 0x4140), permute(result.x, 0, 0x4342),
                                 permute(result.y, 0, 0x4140), permute(result.y, 0, 0x4342)};
  } else {
    if (at < end) {
#pragma unroll
      for (u32 i = 0; i < PER_THREAD; i++) {
        if (i && mine[i]) shift = mine[i];
        cell[i] = first_state(shift, i, input + at - LITERAL, output + at);
      }
    }
    publish(shared, cell);
  }
  __syncthreads();
  if (!one_literal) result = jump_pointers(shared, cell);
  if (at < end) *(uint2*)(output + at) = result;
}

// Writes [begin, end) of the output. Returns false if a match reaches before `begin`.
DEVICE bool expand(const Stream& stream, u32 begin, u32 end) {
  __shared__ Expansion shared;
  const u8* const input = stream.aligned_input();
  u8* const output = global(stream.output);
  const Segment* const segments = global(stream.segments);
  const u32* tiles = global(stream.tiles) + begin / TILE;
  own_marks(shared, 0) = own_marks(shared, 1) = int4{};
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
