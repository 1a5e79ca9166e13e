// The prefix codes of a Deflate block (RFC 1951, 3.2), built by a whole CUDA block.
#pragma once

#include "../include/bits.cuh"
#include "../include/warp.cuh"

constexpr u32 INFLATE_THREADS = 256;
constexpr u32 LONGEST_CODE = 15;

enum Meaning : u32 { BYTE, MATCH, END_OF_BLOCK, INVALID };

// From the lowest bit: the length of the code and its extra bits (8), that of the code alone (4),
// its meaning (4) and its least value.
struct Entry {
  u32 packed;

  DEVICE Entry of(Meaning meaning, u32 least = 0, u32 extra = 0) {
    return {least << 16 | meaning << 12 | extra};
  }
  METHOD Entry with_length(u32 length) const { return {packed + (length << 8 | length)}; }

  METHOD u32 size() const { return u8(packed); }
  METHOD u32 length() const { return packed >> 8 & 15; }
  METHOD Meaning meaning() const { return Meaning(packed >> 12 & 15); }
  METHOD u32 value(u32 bits) const {
    return (packed >> 16) + ((bits & ~__funnelshift_l(0, ~0u, packed)) >> length());
  }
};

struct LiteralsAndLengths {
  static constexpr u32 SYMBOLS = 288, TABLE_BITS = 11;

  DEVICE Entry entry(u32 symbol) {
    if (symbol <= 256) return Entry::of(symbol < 256 ? BYTE : END_OF_BLOCK, symbol);
    if (symbol >= 285) return Entry::of(symbol == 285 ? MATCH : INVALID, 258);
    const u32 number = symbol - 257, extra = max(number / 4, 1u) - 1;
    return Entry::of(MATCH, 3 + (number < 4 ? number : (4 + number % 4) << extra), extra);
  }
};

struct Distances {
  static constexpr u32 SYMBOLS = 32, TABLE_BITS = 9;

  DEVICE Entry entry(u32 symbol) {
    if (symbol >= 30) return Entry::of(INVALID);
    const u32 extra = max(symbol / 2, 1u) - 1;
    return Entry::of(MATCH, 1 + (symbol < 2 ? symbol : (2 + symbol % 2) << extra), extra);
  }
};

// A length is a BYTE of that value. A run is a MATCH of that many lengths, plus RUN_OF_ZEROS.
constexpr u32 RUN_OF_ZEROS = 256;

struct CodeLengths {
  static constexpr u32 SYMBOLS = 19, TABLE_BITS = 7;

  DEVICE Entry entry(u32 symbol) {
    if (symbol < 16) return Entry::of(BYTE, symbol);
    if (symbol == 16) return Entry::of(MATCH, 3, 2);
    return symbol == 17 ? Entry::of(MATCH, RUN_OF_ZEROS + 3, 3)
                        : Entry::of(MATCH, RUN_OF_ZEROS + 11, 7);
  }
};

template <class Alphabet>
class PrefixCode {
 public:
  // For the whole block, between barriers. Like zlib, accepts an incomplete code only if it has no
  // symbol, or one of one bit.
  METHOD bool build(const u8* lengths, u32 symbols) {
    auto for_own_lengths = [&](auto visit) {
      for (u32 length = 1 + threadIdx.x / 32; length <= LONGEST_CODE;
           length += INFLATE_THREADS / 32) {
        u32 count = 0;
        for (u32 symbol = lane_id(); symbol - lane_id() < symbols; symbol += 32) {
          const bool matches = symbol < symbols && lengths[symbol] == length;
          const u32 matching = __ballot_sync(ALL_LANES, matches);
          if (matches) visit(length, count + rank_in(matching), symbol);
          count += __popc(matching);
        }
        if (lane_id() == 0) counts[length] = count;
      }
      __syncthreads();
    };
    for_own_lengths([](u32, u32, u32) {});
    if (threadIdx.x < 32) {
      const u32 length = lane_id() % 16, count = length ? counts[length] : 0;
      const u32 limit = warp_scan<16>(count << (LONGEST_CODE - length)), end = warp_scan<16>(count);
      if (lane_id() < 16) limits[length] = limit, ends[length] = end;
    }
    __syncthreads();
    const u32 used = limits[LONGEST_CODE], all = ends[LONGEST_CODE];
    if (used != 1u << LONGEST_CODE && (all > 1 || all != ends[1])) return false;
    for_own_lengths(
        [&](u32 length, u32 rank, u32 symbol) { sorted[ends[length - 1] + rank] = symbol; });
    for (u32 bits = threadIdx.x; bits < 1u << Alphabet::TABLE_BITS; bits += INFLATE_THREADS) {
      const Entry entry = search<1>(bits);
      table[bits] = entry.length() <= Alphabet::TABLE_BITS ? entry : Entry{};
    }
    return true;
  }

  // Unless it is `wanted`, the entry takes no bits.
  METHOD Entry find(u32 bits, bool wanted = true) const {
    const Entry entry = wanted ? table[bits % (1u << Alphabet::TABLE_BITS)] : Entry::of(MATCH);
    return entry.packed ? entry : search<Alphabet::TABLE_BITS + 1>(bits);
  }

 private:
  template <u32 SHORTEST>
  METHOD Entry search(u32 bits) const {
    const u32 code = __brev(bits) >> (32 - LONGEST_CODE);
    if (code >= limits[LONGEST_CODE]) return Entry::of(INVALID).with_length(1);
    u32 length = SHORTEST;
#pragma unroll
    for (u32 shorter = SHORTEST; shorter < LONGEST_CODE; shorter++)
      length += code >= limits[shorter];
    const u32 rank = (code - limits[length - 1]) >> (LONGEST_CODE - length);
    return Alphabet::entry(sorted[ends[length - 1] + rank]).with_length(length);
  }

  Entry table[1u << Alphabet::TABLE_BITS];  // Zero for a longer code.
  // Per length: the end of its codes, padded to the longest, and of its symbols among the sorted.
  u32 limits[LONGEST_CODE + 1], ends[LONGEST_CODE + 1], counts[LONGEST_CODE + 1];
  u16 sorted[Alphabet::SYMBOLS];
};

static __device__ const u8 LENGTH_ORDER[] = {16, 17, 18, 0, 8,  7, 9,  6, 10, 5,
                                             11, 4,  12, 3, 13, 2, 14, 1, 15};

// How a block describes its codes: by their lengths, which are themselves coded.
struct Description {
  u32 literals, distances, code_lengths;
  u32 first;  // The position of the first code length.

  METHOD Description(const u32* words, u32 at) : first(at + 14) {
    const u32 counts = load_bits(words, at);
    literals = 257 + counts % 32, distances = 1 + counts / 32 % 32,
    code_lengths = 4 + counts / 1024 % 16;
  }

  METHOD u32 lengths_at() const { return first + 3 * code_lengths; }

  // Of the symbol `LENGTH_ORDER[i]`.
  METHOD u32 code_length(const u32* words, u32 i) const {
    return i < code_lengths ? load_bits(words, first + 3 * i) % 8 : 0;
  }

  // Calls `visit(first, stop, length)` for each run of symbols while that returns true. Returns the
  // position after the lengths, or zero if they are invalid.
  template <class Find, class Visit>
  METHOD u32 read_lengths(const u32* words, u32 end, Find find, Visit visit) const {
    u32 at = lengths_at();
    bool is_valid = true;
    // One way out, so that lanes which try different places stay together.
    for (u32 done = 0, length = 0; is_valid & (done < literals + distances);) {
      const u32 bits = load_bits(words, at);
      const Entry entry = find(bits);
      const bool is_run = entry.meaning() == MATCH;
      const u32 value = entry.value(bits), stop = done + (is_run ? value % RUN_OF_ZEROS : 1);
      const bool repeats = is_run & (value < RUN_OF_ZEROS);
      at += entry.size(), length = repeats ? length : is_run ? 0 : value;
      is_valid = (entry.meaning() != INVALID) & (at <= end) & (stop <= literals + distances) &
                 (!repeats | (done > 0));
      is_valid &= visit(done, min(stop, literals + distances), length);
      done = stop;
    }
    return is_valid ? at : 0;
  }
};

// Its methods are for the whole block, and end with a barrier.
struct BlockCodes {
  PrefixCode<LiteralsAndLengths> literals;
  PrefixCode<Distances> distances;

  METHOD void build_fixed() {
    for (u32 i = threadIdx.x; i < sizeof lengths; i += INFLATE_THREADS)
      lengths[i] = i < 144 ? 8 : i < 256 ? 9 : i < 280 ? 7 : i < 288 ? 8 : 5;
    __syncthreads();
    build(288, 32);
  }

  // Moves `at` past the description of the codes, and returns whether that is valid.
  METHOD bool read(const u32* words, u32& at, u32 end) {
    const Description description(words, at);
    if (description.lengths_at() > end || description.literals > 286 || description.distances > 30)
      return false;
    if (threadIdx.x < CodeLengths::SYMBOLS)
      lengths[LENGTH_ORDER[threadIdx.x]] = description.code_length(words, threadIdx.x);
    __syncthreads();
    if (!length_code.build(lengths, CodeLengths::SYMBOLS)) return false;
    __syncthreads();
    if (threadIdx.x == 0) {
      described_until = description.read_lengths(
          words, end, [&](u32 bits) { return length_code.find(bits); },
          [&](u32 symbol, u32 stop, u32 length) {
#pragma unroll 1
            for (; symbol < stop; symbol++) lengths[symbol] = length;
            return true;
          });
    }
    __syncthreads();
    at = described_until;
    return at && build(description.literals, description.distances);
  }

 private:
  METHOD bool build(u32 literal_count, u32 distance_count) {
    const bool is_valid = literals.build(lengths, literal_count) &&
                          distances.build(lengths + literal_count, distance_count);
    __syncthreads();
    return is_valid;
  }

  PrefixCode<CodeLengths> length_code;
  u8 lengths[LiteralsAndLengths::SYMBOLS + Distances::SYMBOLS];
  u32 described_until;
};
