// Huffman-coded literals (RFC 8878, 4.2), a warp per stream.
//
// A prefix code that is read from a wrong position soon falls into step. So each lane takes a part
// of a round's bits, guesses where it is entered, and tries again until that is where the lane
// before came out.
#pragma once

#include "fse.cuh"

constexpr u32 LITERAL_THREADS = 128;
constexpr u32 LONGEST_CODE = 11;

// Bits per lane and round. An odd number of words spreads the lanes over the banks.
constexpr int LONGEST_PART = 31 * 32;
constexpr u32 STAGED_BLOCKS = 32 * LONGEST_PART / 128 + 3;

struct Tree {
  u16 table[1u << LONGEST_CODE];  // By the next `depth` bits: symbol << 8 | length.
  u16 starts[256];
  u8 weights[256];
  u32 symbols, depth;
  u32 size;  // Of its description.
  u32 weight_table[64];
  u32 ranks[LONGEST_CODE + 1];
  Distribution distribution;

  // For one thread. Returns whether the description is valid.
  METHOD bool read(const u8* input, u32 at, u32 end) {
    if (at >= end) return false;
    const u32 header = __ldg(input + at);
    size = 1 + (header < 128 ? header : (header - 126) / 2);
    if (size > end - at) return false;
    if (header < 128) return read_coded_weights(input, at + 1, at + size) && place_symbols();
    symbols = header - 127;
    for (u32 i = 0; i < symbols; i++)
      weights[i] = __ldg(input + at + 1 + i / 2) >> (i % 2 ? 0 : 4) & 15;
    return place_symbols();
  }

  // For the whole block.
  METHOD void fill_table() {
    for (u32 symbol = threadIdx.x / 8; symbol < symbols; symbol += LITERAL_THREADS / 8) {
      const u32 weight = weights[symbol];
      for (u32 i = threadIdx.x % 8; i < (1u << weight) / 2; i += 8)
        table[starts[symbol] + i] = symbol << 8 | (depth + 1 - weight);
    }
  }

 private:
  // Two states take turns until the bits run out.
  METHOD bool read_coded_weights(const u8* input, u32 at, u32 end) {
    if (!distribution.read(input, at, end, LONGEST_CODE + 1, 6)) return false;
    distribution.build(weight_table, [](u32 symbol, u32 bits, u32 base) {
      return symbol | bits << 8 | base << 16;
    });
    const int available = backward_bits(input + at, end - at);
    if (available < 2 * int(distribution.log)) return false;
    // What this reads before the weights are the headers of the frame, the block and its literals.
    const int floor = u64(input + at) % 4 * 8;
    BackwardBits bits((const u32*)(input + at - floor / 8), floor + available);
    u32 state = bits.take(distribution.log), other = bits.take(distribution.log), count = 0;
    while (bits.at >= floor) {
      if (count == 254) return false;
      const u32 entry = weight_table[state];
      weights[count++] = entry;
      state = other, other = (entry >> 16) + bits.take(u8(entry >> 8));
    }
    weights[count] = weight_table[state];
    symbols = count + 1;
    return true;
  }

  // The last symbol's weight is the one that completes the tree.
  METHOD bool place_symbols() {
    u32 total = 0;
    for (u32 weight = 0; weight <= LONGEST_CODE; weight++) ranks[weight] = 0;
    auto add = [&](u32 symbol, u32 weight) {
      starts[symbol] = ranks[weight];
      ranks[weight] += (1u << weight) / 2, total += (1u << weight) / 2;
    };
    for (u32 symbol = 0; symbol < symbols; symbol++) {
      if (weights[symbol] > LONGEST_CODE) return false;
      add(symbol, weights[symbol]);
    }
    depth = 32 - __clz(total);
    const u32 rest = (1u << depth) - total;
    if (total == 0 || depth > LONGEST_CODE || rest & (rest - 1)) return false;
    add(symbols, weights[symbols] = 32 - __clz(rest));
    symbols++;
    if (ranks[1] == 0) return false;
    for (u32 weight = LONGEST_CODE; weight; weight--) ranks[weight] = total -= ranks[weight];
    return true;
  }
};

struct LiteralSpace {
  // Lanes that read on their own would each wait for every other's cache misses.
  uint4 staged[LITERAL_THREADS / 32][STAGED_BLOCKS];
  Tree tree;
};

// Where a lane comes out of its part, and with how many symbols.
struct Crossed {
  int exit;
  u32 symbols;
};

DEVICE Crossed cross(const Tree& tree, const u32* words, int entry, int stop) {
  if (entry <= stop) return {entry, 0};
  const u32 unused = 32 - tree.depth;
  BackwardBits bits(words, entry);
  u32 symbols = 0;
  for (; bits.at > stop + int(LONGEST_CODE); symbols += 2) {
    const u32 window = bits.peek(), first = u8(tree.table[window >> unused]);
    bits.skip(first + u8(tree.table[window << first >> unused]));
  }
  for (; bits.at > stop; symbols++) bits.skip(u8(tree.table[bits.peek() >> unused]));
  return {bits.at, symbols};
}

DEVICE void write_symbols(const Tree& tree, BackwardBits bits, u8* target, u32 count) {
  const u32 unused = 32 - tree.depth;
  auto one = [&] {
    const u32 entry = tree.table[bits.peek() >> unused];
    bits.skip(u8(entry));
    return entry >> 8;
  };
  auto two = [&] {
    const u32 window = bits.peek(), first = tree.table[window >> unused];
    const u32 second = tree.table[window << u8(first) >> unused];
    bits.skip(u8(first + second));
    return permute(first, second, 0x51);
  };
  auto four = [&] {
    const u32 low = two();
    return permute(low, two(), 0x5410);
  };
  for (; count && u64(target) % 8; count--) *target++ = one();
  for (; count >= 8; count -= 8, target += 8) *(uint2*)target = {four(), four()};
  for (; count; count--) *target++ = one();
}

// Returns whether the stream holds exactly `count` symbols.
DEVICE bool decode_stream(LiteralSpace& space, const u8* bytes, u32 size, u8* target, u32 count) {
  const Tree& tree = space.tree;
  uint4* const staged = space.staged[threadIdx.x / 32];
  const uint4* const blocks = (const uint4*)(bytes - u64(bytes) % 16);
  const int floor = u64(bytes) % 16 * 8, available = backward_bits(bytes, size);
  if (available < 0) return false;
  int top = floor + available;
  while (top > floor) {
    // Codes of one length never fall into step, so guesses are a multiple of it apart.
    const int lead = 32 * tree.depth,
              part = min((top - floor) / lead + 1, LONGEST_PART / int(tree.depth)) * tree.depth;
    const int lowest = (max(top - 32 * part, floor) >> 7) - 1;
    __syncwarp();
    for (int block = max(lowest, 0) + lane_id(); block <= top >> 7; block += 32)
      staged[block - lowest] = __ldg(blocks + block);
    __syncwarp();
    const u32* const words = (const u32*)staged - 4 * lowest;

    const int start = max(top - int(lane_id()) * part, floor), stop = max(start - part, floor);
    int entry = start > floor ? cross(tree, words, min(start + lead, top), start).exit : floor;
    Crossed crossed = cross(tree, words, entry, stop);
    for (;;) {
      const int below = __shfl_up_sync(ALL_LANES, crossed.exit, 1);
      const bool is_wrong = lane_id() && start > floor && entry != below;
      if (!__any_sync(ALL_LANES, is_wrong)) break;
      if (is_wrong) crossed = cross(tree, words, entry = below, stop);
    }
    const u32 through = warp_scan(crossed.symbols), total = from_lane(through, 31);
    if (total > count || __any_sync(ALL_LANES, crossed.exit < floor)) return false;
    if (crossed.symbols)
      write_symbols(tree, {words, entry}, target + through - crossed.symbols, crossed.symbols);
    target += total, count -= total, top = from_lane(crossed.exit, 31);
  }
  return count == 0;
}

// For the whole block. Returns false in some thread if the literals are invalid.
DEVICE bool decode_literals(LiteralSpace& space, const Block& block, const u8* input, u8* target) {
  Tree& tree = space.tree;
  if (__syncthreads_or(threadIdx.x == 0 && !tree.read(input, block.tree_at, block.literals_end)))
    return false;
  for (u32 symbol = threadIdx.x; symbol < tree.symbols; symbol += LITERAL_THREADS)
    tree.starts[symbol] += tree.ranks[tree.weights[symbol]];
  __syncthreads();
  tree.fill_table();
  __syncthreads();

  const u32 warp = threadIdx.x / 32, end = block.literals_end;
  const u32 at = block.literals_at + (block.tree_at == block.literals_at ? tree.size : 0);
  if (block.kind == ONE_STREAM)
    return warp || decode_stream(space, input + at, end - at, target, block.literals);
  constexpr u32 JUMP_TABLE = 6;
  if (end - at < JUMP_TABLE) return false;
  const u64 sizes = load_u64(input + at);
  u32 begin = at + JUMP_TABLE;
  for (u32 i = 0; i < warp; i++) begin += u16(sizes >> 16 * i);
  const u32 stop = warp < 3 ? begin + u16(sizes >> 16 * warp) : end,
            share = (block.literals + 3) / 4;
  return begin < stop && stop <= end &&
         decode_stream(space, input + begin, stop - begin, target + warp * share,
                       warp < 3 ? share : block.literals - 3 * share);
}
