// Executes the literals and matches of any LZ format, a tile of output at a time.
//
// The format marks where its tokens start. Every byte then gets a cell, which holds either its
// value or a pointer to an earlier cell, and pointer jumping resolves all matches together.
#pragma once

#include "warp.cuh"

constexpr u32 MAX_STREAM = 1u << 28;  // The host keeps the sizes of input and output below this.
constexpr u32 PER_THREAD = 8;
constexpr u32 PER_WARP = 32 * PER_THREAD;

// A token's "shift" maps an output position to its source: minus the offset for a match, and
// input position - output position + LITERAL for a literal. It is never zero. Input positions count
// from the 16-byte boundary at or before the input's first byte.
constexpr int LITERAL = 2 * MAX_STREAM;

// A cell holds an output byte, or POINTER + the byte offset of the cell that it copies.
constexpr u32 POINTER = 256;

DEVICE bool check_size(u32* status, u32 produced, u32 expected) {
  if (produced != expected)
    record_fault(status, produced < expected ? Fault(SHORT_OUTPUT | produced) : BAD_COMPRESSION);
  return produced == expected;
}

// Permutes marks so that 16-byte reads at a 32-byte stride use every bank.
DEVICE u32 swizzle(u32 i) { return i ^ (i >> 3 & 4); }

template <u32 THREADS>
struct Expansion {
  alignas(16) int marks[THREADS * PER_THREAD];  // A token's shift where it starts, else zero.
  uint4 cells[THREADS];                         // Sixteen bits per output byte.

  METHOD int4& own_marks(u32 half) {
    return *(int4*)(marks + swizzle(threadIdx.x * PER_THREAD + 4 * half));
  }
  METHOD void clear_marks() { own_marks(0) = own_marks(1) = int4{}; }

  // Marks a token at its first byte in the tile, and at each warp's first byte.
  METHOD void mark(int from, int to, int shift) {
    if (from < to) marks[swizzle(from)] = shift;
#pragma unroll 1
    for (int p = (from | (PER_WARP - 1)) + 1; p < to; p += PER_WARP) marks[p] = shift;
  }
};

// A thread's marks, which it clears, and the nearest mark of the lanes before it.
struct Marks {
  int own[PER_THREAD], shift;
  u32 lanes;  // Those with any mark.

  template <u32 THREADS>
  METHOD explicit Marks(Expansion<THREADS>& shared) {
    const int4 low = shared.own_marks(0), high = shared.own_marks(1);
    const int all[PER_THREAD] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
    int latest = 0;
#pragma unroll
    for (u32 i = 0; i < PER_THREAD; i++) latest = (own[i] = all[i]) ? all[i] : latest;
    if (latest) shared.clear_marks();
    lanes = __ballot_sync(ALL_LANES, latest);
    shift = from_lane(latest, 31 - __clz(lanes & ((1u << lane_id()) - 1)));
    next(0);
  }

  // The shift of byte `i`, for each in turn.
  METHOD int next(u32 i) { return shift = own[i] ? own[i] : shift; }

  // Whether the warp lies inside one literal, or past the end.
  METHOD bool is_one_literal() const {
    const bool is_inside = !(own[1] | own[2] | own[3] | own[4] | own[5] | own[6] | own[7]);
    return lanes == 0 || (lanes == 1 && __all_sync(ALL_LANES, shift > 0 && is_inside));
  }
};

// The first state of this thread's cell `i`: its byte if that is in a literal or an earlier tile.
DEVICE u32 first_state(int shift, u32 i, const u8* literals, const u8* earlier) {
  const u32 pointer = POINTER + 2 * (PER_THREAD * threadIdx.x + i + shift);
  const bool known = (shift > 0) | (int(pointer) < int(POINTER));
  return load_byte_if(known, (shift > 0 ? literals : earlier) + shift + i, pointer);
}

template <u32 THREADS>
DEVICE void publish(Expansion<THREADS>& shared, const u32 (&cell)[PER_THREAD]) {
  shared.cells[threadIdx.x] = {cell[0] + (cell[1] << 16), cell[2] + (cell[3] << 16),
                               cell[4] + (cell[5] << 16), cell[6] + (cell[7] << 16)};
}

template <u32 THREADS>
DEVICE void hop(const Expansion<THREADS>& shared, u32 (&cell)[PER_THREAD], u32 lowest_pointer) {
#pragma unroll
  for (u32 i = 0; i < PER_THREAD; i++)
    if (cell[i] >= lowest_pointer)
      cell[i] = *(const u16*)((const u8*)shared.cells + cell[i] - POINTER);
}

// Publishes the cells once each holds its byte or points into an earlier warp's.
template <u32 THREADS>
DEVICE void jump_within_warp(Expansion<THREADS>& shared, u32 (&cell)[PER_THREAD]) {
  const u32 own = POINTER + 2 * PER_WARP * (threadIdx.x / 32);
  publish(shared, cell);
  while (__any_sync(ALL_LANES, max(max(max(cell[0], cell[1]), max(cell[2], cell[3])),
                                   max(max(cell[4], cell[5]), max(cell[6], cell[7]))) >= own)) {
    __syncwarp();
    hop(shared, cell, own);
    __syncwarp();
    publish(shared, cell);
  }
}

// Each hop leads to an earlier warp. Without the vote, lanes would stay diverged into the next
// tile.
template <u32 THREADS>
DEVICE uint2 follow_across_warps(const Expansion<THREADS>& shared, u32 (&cell)[PER_THREAD]) {
  while (__any_sync(ALL_LANES, (cell[0] | cell[1] | cell[2] | cell[3] | cell[4] | cell[5] |
                                cell[6] | cell[7]) >= POINTER))
    hop(shared, cell, POINTER);
  return {cell[0] + (cell[1] << 8) + (cell[2] << 16) + (cell[3] << 24),
          cell[4] + (cell[5] << 8) + (cell[6] << 16) + (cell[7] << 24)};
}

// Turns a tile's marks into this thread's eight bytes at `at`, and clears the marks.
template <u32 THREADS>
DEVICE void write_tile(Expansion<THREADS>& shared, const u8* input, u8* output, u32 at, u32 end) {
  Marks marks(shared);
  // Such a warp copies whole words instead of cells.
  const bool one_literal = marks.is_one_literal();
  u32 cell[PER_THREAD] = {};
  uint2 result = {};
  if (one_literal) {
    if (at < end) {
      const u32 from = at + marks.shift - LITERAL;
      const u32* const words = (const u32*)(input + (from & ~3u));
      result = {__funnelshift_r(words[0], words[1], 8 * from),
                __funnelshift_r(words[1], words[2], 8 * from)};
    }
    shared.cells[threadIdx.x] = {permute(result.x, 0, 0x4140), permute(result.x, 0, 0x4342),
                                 permute(result.y, 0, 0x4140), permute(result.y, 0, 0x4342)};
  } else {
    if (at < end) {
#pragma unroll
      for (u32 i = 0; i < PER_THREAD; i++)
        cell[i] = first_state(marks.next(i), i, input + at - LITERAL, output + at);
    }
    jump_within_warp(shared, cell);
  }
  __syncthreads();
  if (!one_literal) result = follow_across_warps(shared, cell);
  if (at < end) *(uint2*)(output + at) = result;
}
