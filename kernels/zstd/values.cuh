// Turns a block's symbols and extra bits into lengths and offsets (RFC 8878, 3.1.1.4 and 3.1.1.5).
#pragma once

#include "../include/block.cuh"
#include "states.cuh"

constexpr u32 VALUE_THREADS = 256;
constexpr u32 VALUES_PER_THREAD = 4;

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

// Returns the position below the sequence's extra bits, which must not be below `start`.
DEVICE u32 add_sequence(Progress& progress, const u32* words, Symbols symbols, int start,
                        bool& is_bad) {
  const u32 match_range = LENGTHS.of[1][symbols.of(MATCH_LENGTH)];
  const u32 literal_range = LENGTHS.of[0][symbols.of(LITERAL_LENGTH)];
  const u32 offset_bits = symbols.of(OFFSET), length_bits = match_range % 32 + literal_range % 32;
  const int below = symbols.position - offset_bits - length_bits, floor = max(below, start);
  const u32 lengths = load_bits(words, floor);
  const u32 literals = literal_range / 32 + (lengths & low_bits(literal_range % 32));
  const u32 value =
      1u << offset_bits | (load_bits(words, floor + length_bits) & low_bits(offset_bits));
  is_bad |= below < start || value >= UNKNOWN;
  progress.literals += literals;
  progress.matches +=
      match_range / 32 + (lengths >> literal_range % 32 & low_bits(match_range % 32));

  // The number of a repeat offset, where three stands for the first less one.
  const u32 choice = value > 3 ? value : value - (literals > 0);
  u32(&repeats)[3] = progress.repeats;
  const u32 other = choice == 1 ? repeats[1] : choice == 2 ? repeats[2] : value - 3;
  const u32 offset = choice == 0 ? repeats[0] : choice == 3 ? max(repeats[0], 1u) - 1 : other;
  repeats[2] = choice >= 2 ? repeats[1] : repeats[2];
  repeats[1] = choice >= 1 ? repeats[0] : repeats[1];
  repeats[0] = offset;
  return floor;
}

// For a whole CUDA block. Replaces the symbols, and returns false if the sequences are invalid.
DEVICE bool decode_values(Block& block, const u8* input, u64* sequences) {
  const u32* const words = (const u32*)(input - u64(input) % 16);
  const u32 count = block.sequences, start = block.output;
  const u32 most_literals = block.literals, most_matches = block.most_output - most_literals;
  Progress done = Progress::none();
  for (u32 first = 0; first < count; first += VALUE_THREADS * VALUES_PER_THREAD) {
    const u32 mine = first + threadIdx.x * VALUES_PER_THREAD;
    Progress own = Progress::none();
    u32 literals[VALUES_PER_THREAD], matches[VALUES_PER_THREAD], offsets[VALUES_PER_THREAD];
    bool is_bad = false;
#pragma unroll
    for (u32 i = 0; i < VALUES_PER_THREAD; i++) {
      const Symbols symbols = ((const Symbols*)sequences)[min(mine + i, count - 1)];
      Progress next = own;
      const u32 floor = add_sequence(next, words, symbols, start, is_bad);
      if (mine + i < count) own = next;
      is_bad |= mine + i + 1 == count && floor != start;
      literals[i] = own.literals, matches[i] = own.matches, offsets[i] = own.repeats[0];
    }
    const auto [before, total] = block_scan<VALUE_THREADS>(
        own, Progress::none(), [](const Progress& a, const Progress& b) { return a.then(b); });
    const Progress earlier = done.then(before);
#pragma unroll
    for (u32 i = 0; i < VALUES_PER_THREAD; i++) {
      if (mine + i < count)
        ((Decoded*)sequences)[mine + i] = {earlier.literals + literals[i],
                                           earlier.matches + matches[i],
                                           earlier.resolve(offsets[i])};
    }
    done = done.then(total);
    if (__syncthreads_or(is_bad || done.literals > most_literals || done.matches > most_matches))
      return false;
  }
  if (threadIdx.x == 0) {
    block.output = done.matches;
    for (u32 i = 0; i < 3; i++) block.repeats[i] = done.repeats[i];
  }
  return true;
}
