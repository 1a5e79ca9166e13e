// Follows a chain of tokens, each of which tells where the next one starts, through a chunk of
// input with one segment per thread.
//
// Each thread works out where a chain that enters its segment at any byte would leave it. Guesses
// at the true entries then let one thread cross many segments in a step.
#pragma once

#include "warp.cuh"

constexpr u32 SEGMENT = 64;
constexpr u32 CHAIN_THREADS = 256;
constexpr u32 CHAIN_WARPS = CHAIN_THREADS / 32;
constexpr u32 CHUNK = CHAIN_THREADS * SEGMENT;

// A segment's row in shared memory. The extra word spreads rows over the banks.
constexpr u32 ROW = SEGMENT + 4;

// With a token's own position, in place of a successor that is too far away or too costly to find.
constexpr u32 LONG_TOKEN = 0x80;

// A token of this size is taken at once, without reading the chunk that it starts.
constexpr u32 BIG_TOKEN = 2048;

// A segment's bytes, and the four after them. What is not available is arbitrary.
struct SegmentWords {
  u32 at[SEGMENT / 4 + 1];

  METHOD SegmentWords(const u8* segment, u32 available) {
#pragma unroll
    for (u32 i = 0; i < SEGMENT / 16; i++) {
      const uint4 v = 16 * i < available ? __ldg((const uint4*)segment + i) : uint4{};
      at[4 * i] = v.x, at[4 * i + 1] = v.y, at[4 * i + 2] = v.z, at[4 * i + 3] = v.w;
    }
    at[SEGMENT / 4] = SEGMENT < available ? __ldg((const u32*)(segment + SEGMENT)) : 0;
  }
};

struct Chain {
  alignas(16) u8 exits[CHAIN_THREADS * ROW];
  u8 entries[CHAIN_THREADS];
  u32 leaves[CHAIN_THREADS];
  u32 agrees[CHAIN_WARPS];  // Per segment: it leaves where the next one guessed.
  u32 live[CHAIN_WARPS];    // Per segment: the true chain enters it.
  u32 exit;

  // `successors(i)` reads the four bytes of the segment's word `i` as tokens, and gives a byte for
  // each: where the next token starts, or LONG_TOKEN.
  template <class Successors>
  METHOD void find_exits(Successors successors) {
    u8* const row = exits + threadIdx.x * ROW;
#pragma unroll
    for (int i = SEGMENT / 4 - 1; i >= 0; i--) {
      const u32 next = successors(i);
      // A token takes at least two bytes, so two neighbours never depend on each other.
#pragma unroll
      for (int half = 1; half >= 0; half--) {
        u32 a = next >> 16 * half & 255, b = next >> (16 * half + 8) & 255;
        if (a < SEGMENT) a = row[a];
        if (b < SEGMENT) b = row[b];
        ((u16*)row)[2 * i + half] = a | b << 8;
      }
    }
  }

  // Follows the chain from `at` to `limit`, and returns whether it enters this thread's segment,
  // which it does at `entries[threadIdx.x]`. `size_of(position)` measures a long token. The whole
  // block calls this, after the segments before `limit` have found their exits.
  template <class Size>
  METHOD bool follow(u32 at, u32 limit, Size size_of) {
    __syncthreads();
    guess_entries(limit, size_of);
    __syncthreads();
    if (threadIdx.x == 0) correct_guesses(at, limit, size_of);
    __syncthreads();
    return live[threadIdx.x / 32] >> lane_id() & 1;
  }

 private:
  // From position `at` to the first token in a later segment.
  template <class Size>
  METHOD u32 leave_segment(u32 at, Size size_of) const {
    const u32 row = at / SEGMENT * ROW, first = at / SEGMENT * SEGMENT;
    u32 p = at % SEGMENT;
    do {
      p = exits[row + p];
      if (p & LONG_TOKEN) p += size_of(first + p - LONG_TOKEN) - LONG_TOKEN;
    } while (p < SEGMENT);
    return first + p;
  }

  // Starts two segments early: chains tend to merge within a few tokens.
  template <class Size>
  METHOD void guess_entries(u32 limit, Size size_of) {
    const u32 t = threadIdx.x;
    u32 entry = 0, leave = ~0u;
    if (t * SEGMENT < limit) {
      for (u32 back = min(t, 2u); back; back--) {
        entry = exits[(t - back) * ROW + entry];
        entry = entry & LONG_TOKEN ? 0 : entry - SEGMENT;
      }
      leave = leave_segment(t * SEGMENT + entry, size_of);
    }
    const u32 next_guess = (t + 1) * SEGMENT + __shfl_down_sync(ALL_LANES, entry, 1);
    const u32 agree =
        __ballot_sync(ALL_LANES, lane_id() < 31 && leave == next_guess && leave < limit);
    entries[t] = entry;
    leaves[t] = leave;
    if (lane_id() == 0) agrees[t / 32] = agree, live[t / 32] = 0;
  }

  // Takes each run of agreeing guesses in one step.
  template <class Size>
  METHOD void correct_guesses(u32 at, u32 limit, Size size_of) {
    while (at < limit) {
      const u32 s = at / SEGMENT;
      const u32 run = __ffs(~(agrees[s / 32] >> s % 32)) - 1;
      if (entries[s] == at % SEGMENT) {
        live[s / 32] |= ((2u << run) - 1) << s % 32;
        at = leaves[s + run];
      } else {
        live[s / 32] |= 1u << s % 32;
        entries[s] = at % SEGMENT;
        at = leave_segment(at, size_of);
      }
    }
    exit = at;
  }
};
