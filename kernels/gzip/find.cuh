// Looks for a place where a Deflate block that describes its own codes seems to start. Such a
// description is so redundant that other bits almost never pass for one. What is found here affects
// the speed, never the result.
#pragma once

#include "codes.cuh"

constexpr u32 NOWHERE = ~0u;

// Whether the three codes that are described at `at` are complete. For one thread.
DEVICE bool describes_codes(const u32* words, u32 at, u32 end) {
  constexpr u32 WHOLE = 1u << LONGEST_CODE;
  const Description description(words, at);
  // A byte per length: how many symbols are shorter, and where its codes of seven bits start.
  u64 counts = 0, lengths = 0;
  for (u32 i = 0; i < CodeLengths::SYMBOLS; i++) {
    const u64 length = description.code_length(words, i);
    lengths |= length << 3 * LENGTH_ORDER[i], counts += u64(length > 0) << 8 * length;
  }
  const u64 shorter = counts * 0x0101010101010100;
  u8 sorted[CodeLengths::SYMBOLS + 1];
  u64 placed = shorter, starts = 0;
  for (u32 symbol = 0; symbol < CodeLengths::SYMBOLS; symbol++) {
    const u32 length = lengths >> 3 * symbol & 7;
    sorted[length ? u8(placed >> 8 * length) : CodeLengths::SYMBOLS] = symbol;
    placed += u64(length > 0) << 8 * length;
    if (length && length < 7) starts += (0x0101010101010100ull << 8 * length) * (128 >> length);
  }
  auto find = [&](u32 bits) {
    const u32 code = __brev(bits) >> 25;
    u32 length = 1;
#pragma unroll
    for (u32 longer = 2; longer < 8; longer++) length += code >= u8(starts >> 8 * longer);
    const u32 rank = (code - u8(starts >> 8 * length)) >> (7 - length);
    return CodeLengths::entry(sorted[u8(shorter >> 8 * length) + rank]).with_length(length);
  };
  u32 literals = 0, distances = 0;
  auto add = [&](u32 first, u32 stop, u32 length) {
    const u32 share = length ? WHOLE >> length : 0,
              middle = min(max(first, description.literals), stop);
    literals += share * (middle - first), distances += share * (stop - middle);
    return (literals <= WHOLE) & (distances <= WHOLE);
  };
  return description.read_lengths(words, end, find, add) && literals == WHOLE &&
         distances % (WHOLE / 2) == 0;
}

// The first such block in [begin, stop), which are multiples of 32. For a whole CUDA block.
DEVICE u32 find_block(const u32* words, u32 begin, u32 stop, u32 end) {
  constexpr u32 MOST_CANDIDATES = 2048;
  __shared__ u8 shares[512];  // Of three code lengths, in 128ths.
  __shared__ u32 candidates[MOST_CANDIDATES], count, first;
  for (u32 i = threadIdx.x; i < 512; i += blockDim.x)
    shares[i] = (128 >> i % 8) % 128 + (128 >> i / 8 % 8) % 128 + (128 >> i / 64) % 128;
  if (threadIdx.x == 0) count = 0, first = NOWHERE;
  __syncthreads();

  for (u32 at = begin + 32 * threadIdx.x; at < stop && at + 128 <= end; at += 32 * blockDim.x) {
    const u32* const own = words + at / 32;
    const u32 window[5] = {__ldg(own), __ldg(own + 1), __ldg(own + 2), __ldg(own + 3),
                           __ldg(own + 4)};
    auto bit = [&](u32 i) { return __funnelshift_r(window[0], window[1], i); };
    // For 32 positions at once: the kind of block, and two counts below 30.
    const u32 too_many =
        (bit(4) & bit(5) & bit(6) & bit(7)) | (bit(9) & bit(10) & bit(11) & bit(12));
    for (u32 passed = ~bit(1) & bit(2) & ~too_many; passed; passed &= passed - 1) {
      const u32 skew = __ffs(passed) - 1;
      auto word = [&](u32 i) { return __funnelshift_r(window[i], window[i + 1], skew); };
      const u64 all =
          u64(__funnelshift_r(word(1), word(2), 17)) << 32 | __funnelshift_r(word(0), word(1), 17);
      const u64 lengths = all & ~(~0ull << 3 * (4 + (word(0) >> 13) % 16));
      u32 total = 0;
#pragma unroll
      for (u32 i = 0; i < 57; i += 9) total += shares[(lengths >> i) % 512];
      if (total != 128) continue;
      const u32 number = atomicAdd(&count, 1u);
      if (number < MOST_CANDIDATES) candidates[number] = at + skew;
    }
  }
  __syncthreads();
  for (u32 i = threadIdx.x; i < min(count, MOST_CANDIDATES); i += blockDim.x)
    if (describes_codes(words, candidates[i] + 3, end)) atomicMin(&first, candidates[i]);
  __syncthreads();
  return first;
}
