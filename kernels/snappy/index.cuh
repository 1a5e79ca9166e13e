// Finds where every token of a stream starts, in chunks of one segment per thread.
#pragma once

#include "stream.cuh"

constexpr u32 INDEX_THREADS = 256;
constexpr u32 INDEX_WARPS = INDEX_THREADS / 32;

// A segment's row in shared memory. The extra word spreads rows over the banks, and holds the
// length bytes of a literal whose tag ends the segment.
constexpr u32 ROW = SEGMENT + 4;
constexpr u32 LONG_LITERAL = 0x80;
constexpr u32 BIG_LITERAL = 2048;

struct Chunk {
  alignas(16) u8 bytes[INDEX_THREADS * ROW];
  alignas(
      16) u8 exits[INDEX_THREADS * ROW];  // Where a chain entering at each byte leaves its segment.
  u8 entries[INDEX_THREADS];
  u32 leaves[INDEX_THREADS];
  u32 agrees[INDEX_WARPS];  // Per segment: it leaves where the next one guessed.
  u32 live[INDEX_WARPS];    // Per segment: the true chain enters it.
  u32 sums[INDEX_WARPS];
  u32 exit;
  u16 steps[256];  // Per tag: output length << 8 | input size, or LONG_LITERAL.
};

// Reads four bytes as tags at positions at..at+3 and returns where each one's successor starts, or
// LONG_LITERAL | position for a literal whose length follows its tag.
DEVICE u32 successors(u32 tags, u32 at) {
  constexpr u32 ONES = 0x01010101;
  const u32 here = 0x03020100 + at * ONES;
  const u32 is_copy = ((tags | tags >> 1) & ONES) * 255;
  const u32 copy = (tags & 3 * ONES) + (tags & tags >> 1 & ONES) + ONES;
  const u32 literal = (tags >> 2 & 63 * ONES) + 2 * ONES;
  const u32 size = (copy & is_copy) | (literal & ~is_copy);
  const u32 is_long = ((size + 2 * ONES) >> 6 & ONES) * 255;
  return here + ((size & ~is_long) | (LONG_LITERAL * ONES & is_long));
}

struct Literal {
  u32 header, length;
};

// The length is capped so that sums cannot wrap.
DEVICE Literal long_literal(const u8* tag) {
  const u32 extra = (tag[0] >> 2) - 59;
  const u32 word = tag[1] | tag[2] << 8 | tag[3] << 16 | u32(tag[4]) << 24;
  return {1 + extra, min(word & ~0u >> (32 - 8 * extra), MAX_STREAM) + 1};
}

// Loads this thread's segment and, going backwards, works out its exits.
DEVICE void load_segment(Chunk& chunk, const u8* segment, u32 available) {
  u8* const bytes = chunk.bytes + threadIdx.x * ROW;
  u8* const exits = chunk.exits + threadIdx.x * ROW;
  u32 words[SEGMENT / 4];
#pragma unroll
  for (u32 i = 0; i < SEGMENT / 16; i++) {
    const uint4 v = 16 * i < available ? __ldg((const uint4*)segment + i) : uint4{};
    words[4 * i] = v.x, words[4 * i + 1] = v.y, words[4 * i + 2] = v.z, words[4 * i + 3] = v.w;
  }
  *(u32*)(bytes + SEGMENT) = SEGMENT < available ? __ldg((const u32*)(segment + SEGMENT)) : 0;
#pragma unroll
  for (int i = SEGMENT / 4 - 1; i >= 0; i--) {
    ((u32*)bytes)[i] = words[i];
    const u32 next = successors(words[i], 4 * i);
    // A token takes at least two bytes, so two neighbours never depend on each other.
#pragma unroll
    for (int half = 1; half >= 0; half--) {
      u32 a = next >> 16 * half & 255, b = next >> (16 * half + 8) & 255;
      if (a < SEGMENT) a = exits[a];
      if (b < SEGMENT) b = exits[b];
      ((u16*)exits)[2 * i + half] = a | b << 8;
    }
  }
}

// Follows the token chain from chunk position `at` to its first token in a later segment.
DEVICE u32 leave_segment(const Chunk& chunk, u32 at) {
  const u32 row = at / SEGMENT * ROW;
  u32 p = at % SEGMENT;
  do {
    p = chunk.exits[row + p];
    if (p & LONG_LITERAL) {
      p -= LONG_LITERAL;
      const Literal literal = long_literal(chunk.bytes + row + p);
      p += literal.header + literal.length;
    }
  } while (p < SEGMENT);
  return at / SEGMENT * SEGMENT + p;
}

// Guesses each entry by starting two segments early: chains tend to merge within a few tokens.
DEVICE void guess_entries(Chunk& chunk, u32 limit) {
  const u32 t = threadIdx.x;
  u32 entry = 0, leave = ~0u;
  if (t * SEGMENT < limit) {
    for (u32 back = min(t, 2u); back; back--) {
      entry = chunk.exits[(t - back) * ROW + entry];
      entry = entry & LONG_LITERAL ? 0 : entry - SEGMENT;
    }
    leave = leave_segment(chunk, t * SEGMENT + entry);
  }
  const u32 next_guess = (t + 1) * SEGMENT + __shfl_down_sync(ALL_LANES, entry, 1);
  const u32 agree =
      __ballot_sync(ALL_LANES, lane_id() < 31 && leave == next_guess && leave < limit);
  chunk.entries[t] = entry;
  chunk.leaves[t] = leave;
  if (lane_id() == 0) chunk.agrees[t / 32] = agree, chunk.live[t / 32] = 0;
}

// One thread follows the true chain, taking each run of agreeing guesses in one step.
DEVICE void follow_chain(Chunk& chunk, u32 at, u32 limit) {
  while (at < limit) {
    const u32 s = at / SEGMENT;
    const u32 run = __ffs(~(chunk.agrees[s / 32] >> s % 32)) - 1;
    if (chunk.entries[s] == at % SEGMENT) {
      chunk.live[s / 32] |= ((2u << run) - 1) << s % 32;
      at = chunk.leaves[s + run];
    } else {
      chunk.live[s / 32] |= 1u << s % 32;
      chunk.entries[s] = at % SEGMENT;
      at = leave_segment(chunk, at);
    }
  }
  chunk.exit = at;
}

struct Tokens {
  u64 starts;
  u32 length;
  bool overrun;
};

// Parses this thread's segment from its true entry.
DEVICE Tokens parse_segment(const Chunk& chunk, u32 available) {
  const u8* const bytes = chunk.bytes + threadIdx.x * ROW;
  const u32 stop = min(available, SEGMENT);
  Tokens tokens = {};
  u32 p = chunk.entries[threadIdx.x];
  do {
    u32 state = p;  // Output length << 8 | position.
    do {
      tokens.starts |= 1ull << p;
      state += chunk.steps[bytes[p]];
      p = state & 255;
    } while (p < stop);
    tokens.length += state >> 8;
    if (p & LONG_LITERAL) {
      p -= LONG_LITERAL;
      const Literal literal = long_literal(bytes + p);
      tokens.length += literal.length;
      p += literal.header + literal.length;
    }
  } while (p < stop);
  tokens.overrun = p > available;
  return tokens;
}

// Moves `at` past the varint with which a stream opens, and checks it.
DEVICE bool declares_size(const u8* input, u32& at, u32 end, u32 size) {
  u32 byte = 128;
  u64 declared = 0;
  for (u32 shift = 0; shift < 35 && byte >= 128 && at < end; shift += 7) {
    byte = input[at++];
    declared |= u64(byte & 127) << shift;
  }
  return byte < 128 && declared == size;
}

// Also checks that the tokens end with the input and produce exactly the output's size.
DEVICE void index_stream(const Stream stream) {
  __shared__ Chunk chunk;
  const u32 t = threadIdx.x, lane = lane_id(), warp = t / 32;
  const u8* const input = stream.aligned_input();
  const u32 end = stream.skew() + stream.input_size;
  Segment* const segments = global(stream.segments);
  u32* const tiles = global(stream.tiles);

  for (u32 tag = t; tag < 256; tag += INDEX_THREADS) {
    const u32 kind = tag & 3, n = short_length(tag);
    chunk.steps[tag] = n == 0 ? LONG_LITERAL : n << 8 | (kind ? 0x5320 >> 4 * kind & 7 : n + 1);
  }

  u32 at = stream.skew(), produced = 0, records = 0;
  bool bad = !declares_size(input, at, end, stream.output_size);
  while (!bad && at < end) {
    // A big literal is recorded at once, without reading its bytes.
    const Literal literal = short_length(input[at]) ? Literal{} : long_literal(input + at);
    if (literal.length >= BIG_LITERAL) {
      const u32 next = at + literal.header + literal.length, stop = produced + literal.length;
      if ((bad = next > end || stop > stream.output_size)) break;
      if (t == 0) segments[records] = {at & ~15u, produced, 1ull << at % 16};
      for (u32 tile = (produced + TILE - 1) / TILE + t; tile * TILE < stop; tile += INDEX_THREADS)
        tiles[tile] = records;
      at = next, produced = stop, records++;
      continue;
    }

    const u32 base = at & ~15u, mine = base + t * SEGMENT;
    const u32 limit = min(end - base, INDEX_THREADS * SEGMENT);
    if (mine < end) load_segment(chunk, input + mine, end - mine);
    __syncthreads();
    guess_entries(chunk, limit);
    __syncthreads();
    if (t == 0) follow_chain(chunk, at - base, limit);
    __syncthreads();
    const Tokens tokens =
        chunk.live[warp] >> lane & 1 ? parse_segment(chunk, end - mine) : Tokens{};
    at = base + chunk.exit;

    // Place the segments with a scan, and append their records.
    const u32 through = warp_scan(tokens.length);
    if (lane == 31) chunk.sums[warp] = through;
    bad = __syncthreads_or(tokens.overrun);
    u32 output = through - tokens.length, record = rank_in(chunk.live[warp]);
#pragma unroll
    for (u32 w = 0; w < INDEX_WARPS; w++) {
      if (w == warp) output += produced, record += records;
      produced += chunk.sums[w], records += __popc(chunk.live[w]);
    }
    bad |= produced > stream.output_size;
    if (!bad && tokens.starts) {
      segments[record] = {mine, output, tokens.starts};
      for (u32 tile = (output + TILE - 1) / TILE; tile * TILE < output + tokens.length; tile++)
        tiles[tile] = record;
    }
  }
  if (t == 0) {
    if (bad || produced != stream.output_size) record_fault(stream.status, BAD_COMPRESSION);
    tiles[(stream.output_size + TILE - 1) / TILE] = records - 1;
  }
}
