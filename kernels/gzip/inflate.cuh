// Lists the sequences of Deflate blocks, with one CUDA block. Literals go straight to their place
// in the output.
//
// Prefix codes that are read from a wrong position soon fall into step. So each thread takes a part
// of the input, guesses where it is entered, and tries again until that is where the thread before
// came out.
#pragma once

#include "../include/block.cuh"
#include "../include/sequences.cuh"
#include "codes.cuh"

// Bits per thread and round. An odd number of words spreads the threads over the banks.
constexpr u32 SHORTEST_PART = 7 * 32, LONGEST_PART = 25 * 32;
constexpr u32 LEAD = 384;
constexpr u32 STAGED_BLOCKS = INFLATE_THREADS * LONGEST_PART / 128 + 3;

struct Produced {
  u32 bytes, matches;
  u32 literals;  // Since the last match.

  METHOD Produced then(Produced more) const {
    return {bytes + more.bytes, matches + more.matches,
            (more.matches ? 0 : literals) + more.literals};
  }
};

// Where a thread comes out of its part, and the meaning of the last code that it read.
struct Exit {
  u32 at;
  Meaning meaning;

  METHOD bool ends_block() const { return meaning >= END_OF_BLOCK; }
};

// Lists the literals since the last match, and another match.
DEVICE void add_sequence(const Listing& listing, Produced before, u32 match, u32 offset) {
  const u32 start = before.bytes - before.literals;
  listing.add(before.matches, start, {before.literals, match, offset, start}, before.bytes + match);
}

// All threads hold the same state, and call the methods together.
class Inflater {
 public:
  u32 at;             // In bits from `words`.
  const bool writes;  // If not, it only counts.
  Produced produced = {};
  u32 member_start = 0;

  METHOD Inflater(const Listing& listing, const u32* words, u32 at, u32 end, bool writes)
      : at(at), writes(writes), listing(listing), words(words), end(end) {}

  // Returns false if the block is invalid, or makes too much.
  METHOD bool inflate_block(bool& is_final) {
    __shared__ BlockCodes codes;
    enum Kind : u32 { STORED, FIXED, DESCRIBED };
    if (at + 3 > end) return false;
    const u32 header = load_bits(words, at), kind = header / 2 % 4;
    at += 3, is_final = header % 2;
    if (kind == STORED) return copy_stored();
    if (kind == FIXED && !has_fixed_codes) codes.build_fixed();
    if (kind > DESCRIBED || (kind == DESCRIBED && !codes.read(words, at, end))) return false;
    has_fixed_codes = kind == FIXED;
    Meaning last = BYTE;
    while (last < END_OF_BLOCK) last = decode_round(codes);
    return last == END_OF_BLOCK;
  }

 private:
  METHOD bool copy_stored() {
    at = (at + 7) / 8 * 8 + 32;
    if (at > end) return false;
    const u32 header = load_bits(words, at - 32), size = u16(header);
    if (u16(~header >> 16) != size || 8 * size > end - at || size > listing.size - produced.bytes)
      return false;
    if (writes)
      copy_by_block(global(listing.output) + produced.bytes, (const u8*)words + at / 8, size);
    produced = produced.then({size, 0, size}), at += 8 * size;
    return true;
  }

  // Follows the codes from `entry` to `stop`, and adds them to `sum`.
  template <bool WRITES>
  METHOD Exit cross(const BlockCodes& codes, const u32* staged, u32 entry, u32 stop,
                    Produced& sum) const {
    Exit exit = {entry, entry < stop ? BYTE : INVALID};
    // One way out and no branch for matches, so that the lanes stay together.
    while (exit.at < stop && !exit.ends_block()) {
      const u32* const window = staged + exit.at / 32;
      const u32 bits = __funnelshift_r(window[0], window[1], exit.at);
      const Entry code = codes.literals.find(bits);
      const bool is_byte = code.meaning() == BYTE, is_match = code.meaning() == MATCH;
      const u32 rest =
          __funnelshift_r(bits, __funnelshift_r(window[1], window[2], exit.at), code.packed);
      const Entry distance = codes.distances.find(rest, is_match);
      const u32 value = code.value(bits), offset = distance.value(rest);
      const bool is_bad =
          distance.meaning() == INVALID || (WRITES && offset > sum.bytes - member_start);
      exit = {exit.at + code.size() + distance.size(), is_bad ? INVALID : code.meaning()};
      if (WRITES && is_byte) global(listing.output)[sum.bytes] = value;
      if (WRITES && is_match) add_sequence(listing, sum, value, offset);
      sum = sum.then({is_match ? value : is_byte, is_match, is_byte});
    }
    return {exit.at, exit.at > end ? INVALID : exit.meaning};
  }

  // Returns the meaning of the last code.
  METHOD Meaning decode_round(const BlockCodes& codes) {
    __shared__ Exit exits[INFLATE_THREADS];
    __shared__ u32 endings[INFLATE_THREADS / 32];
    const u32 t = threadIdx.x;
    const u32 part =
        min(max((((end - at) / INFLATE_THREADS / 32 + 1) | 1) * 32, SHORTEST_PART), LONGEST_PART);
    // Threads that read on their own would each wait for every other's cache misses.
    __shared__ uint4 blocks[STAGED_BLOCKS];
    const u32 first = at / 128, needed = min((at + INFLATE_THREADS * part) / 128 + 1, end / 128);
    for (u32 block = first + t; block <= needed; block += INFLATE_THREADS)
      blocks[block - first] = __ldg((const uint4*)words + block);
    const u32* const staged = (const u32*)blocks - 4 * first;
    __syncthreads();
    const u32 stop = min(at + (t + 1) * part, end);
    u32 entry = at + t * part, last = 0;
    Produced own, unused = {};
    // A guess from a little earlier has mostly fallen into step, and is cheaper than a second try.
    const Exit guess =
        cross<false>(codes, staged, t ? entry - min(part, LEAD) : entry, min(entry, end), unused);
    if (!guess.ends_block()) entry = guess.at;
    for (bool is_wrong = true;;) {
      if (is_wrong) exits[t] = cross<false>(codes, staged, entry, stop, own = {});
      const u32 ending = __ballot_sync(ALL_LANES, exits[t].ends_block());
      if (lane_id() == 0) endings[t / 32] = ending;
      __syncthreads();
      // An end that a wrong guess has found must not stop the guesses after it.
      is_wrong = t && !exits[t - 1].ends_block() && exits[t - 1].at != entry;
      if (is_wrong) entry = exits[t - 1].at;
      last = INFLATE_THREADS - 1;
#pragma unroll
      for (int warp = INFLATE_THREADS / 32 - 1; warp >= 0; warp--)
        if (endings[warp]) last = 32 * warp + __ffs(endings[warp]) - 1;
      if (!__syncthreads_or(is_wrong && t <= last)) break;
    }

    const Exit exit = exits[last];
    const auto [before, total] = block_scan<INFLATE_THREADS>(
        t <= last ? own : Produced{}, Produced{}, [](Produced a, Produced b) { return a.then(b); });
    if (exit.meaning == INVALID || total.bytes > listing.size - produced.bytes) return INVALID;
    own = produced.then(before);
    produced = produced.then(total), at = exit.at;
    const bool is_bad =
        writes && t <= last && cross<true>(codes, staged, entry, stop, own).meaning == INVALID;
    return __syncthreads_or(is_bad) ? INVALID : exit.meaning;
  }

  const Listing listing;
  const u32* words;
  u32 end;
  bool has_fixed_codes = false;
};
