// Finds where every token of a stream starts, in chunks of one segment per thread.
#pragma once

#include "../include/block.cuh"
#include "stream.cuh"

struct Chunk : Chain {
  // A row's extra word holds the length bytes of a literal whose tag ends the segment.
  alignas(16) u8 bytes[CHAIN_THREADS * ROW];
  u16 steps[256];  // Per tag: output length << 8 | input size, or LONG_TOKEN.
};

// Reads four bytes as tags at positions at..at+3 and returns where each one's successor starts, or
// LONG_TOKEN | position for a literal whose length follows its tag.
DEVICE u32 successors(u32 tags, u32 at) {
  constexpr u32 ONES = 0x01010101;
  const u32 here = 0x03020100 + at * ONES;
  const u32 is_copy = ((tags | tags >> 1) & ONES) * 255;
  const u32 copy = (tags & 3 * ONES) + (tags & tags >> 1 & ONES) + ONES;
  const u32 literal = (tags >> 2 & 63 * ONES) + 2 * ONES;
  const u32 size = (copy & is_copy) | (literal & ~is_copy);
  const u32 is_long = ((size + 2 * ONES) >> 6 & ONES) * 255;
  return here + ((size & ~is_long) | (LONG_TOKEN * ONES & is_long));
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

DEVICE void load_segment(Chunk& chunk, const u8* segment, u32 available) {
  const SegmentWords words(segment, available);
#pragma unroll
  for (u32 i = 0; i < ROW / 4; i++) ((u32*)(chunk.bytes + threadIdx.x * ROW))[i] = words.at[i];
  chunk.find_exits([&](u32 i) { return successors(words.at[i], 4 * i); });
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
    if (p & LONG_TOKEN) {
      p -= LONG_TOKEN;
      const Literal literal = long_literal(bytes + p);
      tokens.length += literal.length;
      p += literal.header + literal.length;
    }
  } while (p < stop);
  tokens.overrun = p > available;
  return tokens;
}

// Moves `at` past the varint with which a stream opens.
DEVICE u32 declared_size(const u8* input, u32& at, u32 end) {
  u32 byte = 128;
  u64 declared = 0;
  for (u32 shift = 0; shift < 35 && byte >= 128 && at < end; shift += 7) {
    byte = input[at++];
    declared |= u64(byte & 127) << shift;
  }
  return byte < 128 && declared < MAX_STREAM ? declared : MAX_STREAM;
}

// Also checks that the tokens end with the input and produce exactly the output's size.
DEVICE void index_stream(const Stream stream) {
  __shared__ Chunk chunk;
  const u32 t = threadIdx.x;
  const u8* const input = stream.aligned_input();
  const u32 end = stream.skew() + stream.input_size;
  Segment* const segments = global(stream.segments);
  u32* const tiles = global(stream.tiles);

  for (u32 tag = t; tag < 256; tag += CHAIN_THREADS) {
    const u32 kind = tag & 3, n = short_length(tag);
    chunk.steps[tag] = n == 0 ? LONG_TOKEN : n << 8 | (kind ? 0x5320 >> 4 * kind & 7 : n + 1);
  }

  u32 at = stream.skew(), produced = 0, records = 0;
  if (!check_size(stream.status, declared_size(input, at, end), stream.output_size)) return;
  bool bad = false;
  while (!bad && at < end) {
    // A big literal is recorded at once, without reading its bytes.
    const Literal literal = short_length(input[at]) ? Literal{} : long_literal(input + at);
    if (literal.length >= BIG_TOKEN) {
      const u32 next = at + literal.header + literal.length, stop = produced + literal.length;
      if ((bad = next > end || stop > stream.output_size)) break;
      if (t == 0) segments[records] = {at & ~15u, produced, 1ull << at % 16};
      for (u32 tile = (produced + TILE - 1) / TILE + t; tile * TILE < stop; tile += CHAIN_THREADS)
        tiles[tile] = records;
      at = next, produced = stop, records++;
      continue;
    }

    const u32 base = at & ~15u, mine = base + t * SEGMENT;
    const u32 limit = min(end - base, CHUNK);
    if (mine < end) load_segment(chunk, input + mine, end - mine);
    const bool is_live = chunk.follow(at - base, limit, [&](u32 tag) {
      const Literal literal = long_literal(chunk.bytes + tag / SEGMENT * ROW + tag % SEGMENT);
      return literal.header + literal.length;
    });
    const Tokens tokens = is_live ? parse_segment(chunk, end - mine) : Tokens{};
    at = base + chunk.exit;

    const auto [before, total] = block_sums<CHAIN_THREADS>(tokens.length, is_live);
    const u32 output = produced + before.x, record = records + before.y;
    produced += total.x, records += total.y;
    bad = __syncthreads_or(tokens.overrun);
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
