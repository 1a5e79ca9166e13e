// Turns a block's symbols and extra bits into lengths and offsets (RFC 8878, 3.1.1.4 and 3.1.1.5).
#pragma once

#include "../include/block.cuh"
#include "states.cuh"

constexpr u32 VALUE_THREADS = 256;

// Neither a block nor a thread knows the repeat offsets before it. Number `i` of them less `n`
// stands as UNKNOWN + (i << 16) + 0xffff - n. The host keeps the output's size below this.
constexpr u32 UNKNOWN = MAX_STREAM - (4u << 16);

DEVICE constexpr u32 unknown_repeat(u32 i) { return UNKNOWN + (i << 16) + 0xffff; }

// What some sequences add up to.
struct Progress {
  u32 literals, matches;
  u32 repeats[3];

  DEVICE Progress none() {
    return {0, 0, {unknown_repeat(0), unknown_repeat(1), unknown_repeat(2)}};
  }

  // An offset of a later sequence, in terms of what is unknown here.
  METHOD u32 resolve(u32 offset) const {
    const u32 repeat = offset >= unknown_repeat(1) + 1 ? repeats[2]
                       : offset > unknown_repeat(0)    ? repeats[1]
                                                       : repeats[0];
    return offset < UNKNOWN ? offset : repeat - min(repeat, u32(u16(~offset)));
  }

  METHOD Progress then(const Progress& more) const {
    return {literals + more.literals,
            matches + more.matches,
            {resolve(more.repeats[0]), resolve(more.repeats[1]), resolve(more.repeats[2])}};
  }
};

// A sequence until `zstd_list` replaces it. The ends count from the block's start.
struct Decoded {
  u64 literals_end : 18, matches_end : 18, offset : 28;
};

// Sets `is_bad` if the offset is impossible. `floor` becomes the position after the extra bits.
DEVICE Progress read_values(const u32* words, Symbols symbols, u32& floor, bool& is_bad) {
  const u32 match_range = LENGTHS.of[1][symbols.of(MATCH_LENGTH)];
  const u32 literal_range = LENGTHS.of[0][symbols.of(LITERAL_LENGTH)];
  const u32 offset_bits = symbols.of(OFFSET), length_bits = match_range % 32 + literal_range % 32;
  is_bad |= int(symbols.position - offset_bits - length_bits) < int(floor);
  if (is_bad) return Progress::none();
  floor = symbols.position - offset_bits - length_bits;
  const u32 lengths = load_bits(words, floor);
  const u32 literals = literal_range / 32 + (lengths & low_bits(literal_range % 32));
  const u32 match = match_range / 32 + (lengths >> literal_range % 32 & low_bits(match_range % 32));
  const u32 value =
      1u << offset_bits | (load_bits(words, floor + length_bits) & low_bits(offset_bits));
  is_bad |= value >= UNKNOWN;

  // Three stands for the first repeat offset less one.
  const u32 repeat = value > 3 ? 4 : value - (literals > 0);
  const u32 offset = value > 3     ? value - 3
                     : repeat == 3 ? unknown_repeat(0) - 1
                                   : unknown_repeat(repeat);
  return {
      literals, match, {offset, unknown_repeat(repeat == 0), unknown_repeat(repeat < 2 ? 2 : 1)}};
}

// For a whole CUDA block. Replaces the symbols, and returns false if the sequences are invalid.
DEVICE bool decode_values(Block& block, const u8* input, u64* sequences) {
  const u32* const words = (const u32*)(input - u64(input) % 16);
  const u32 count = block.sequences, start = block.output;
  const u32 most_literals = block.literals, most_matches = block.most_output - most_literals;
  Progress done = Progress::none();
  for (u32 number = threadIdx.x; number - threadIdx.x < count; number += VALUE_THREADS) {
    bool is_bad = false;
    u32 floor = start;
    const Progress own = number < count
                             ? read_values(words, ((Symbols*)sequences)[number], floor, is_bad)
                             : Progress::none();
    const auto [before, total] = block_scan<VALUE_THREADS>(
        own, Progress::none(), [](const Progress& a, const Progress& b) { return a.then(b); });
    const Progress through = done.then(before).then(own);
    if (number < count)
      ((Decoded*)sequences)[number] = {through.literals, through.matches, through.repeats[0]};
    done = done.then(total);
    if (__syncthreads_or(is_bad || (number + 1 == count && floor != start) ||
                         done.literals > most_literals || done.matches > most_matches))
      return false;
  }
  if (threadIdx.x == 0) {
    block.output = done.matches;
    for (u32 i = 0; i < 3; i++) block.repeats[i] = done.repeats[i];
  }
  return true;
}
