// Reading and writing bits and unaligned words. Loads go through the read-only cache, so they are
// for memory that an earlier kernel or copy wrote.
#pragma once

#include "base.cuh"

// The lowest `count` bits; all of them from 32 on, and none below zero.
DEVICE u32 low_bits(int count) { return __funnelshift_lc(~0u, 0, max(count, 0)); }

// Bits are addressed as eight times the byte's address, plus the bit.
DEVICE u64 bit_address(const u8* byte) { return u64(byte) * 8; }

DEVICE u32 load_bits(u64 address) {
  const u32* words = (const u32*)(address / 32 * 4);
  return __funnelshift_r(__ldg(words), __ldg(words + 1), u32(address));
}

DEVICE u32 load_u32(const u8* bytes) { return load_bits(bit_address(bytes)); }

DEVICE u64 load_u64(const u8* bytes) {
  const u32* words = (const u32*)(u64(bytes) & ~3ull);
  const u32 shift = u32(u64(bytes)) * 8, middle = __ldg(words + 1);
  return u64(__funnelshift_r(middle, __ldg(words + 2), shift)) << 32 |
         __funnelshift_r(__ldg(words), middle, shift);
}

// Sixteen bytes from any address, of which only those in [from, to) are meaningful. Touches only
// the aligned blocks that hold these.
DEVICE uint4 load_16_bytes(u64 address, u32 from, u32 to) {
  const u32 skew = address % 16;
  const uint4* blocks = (const uint4*)(address - skew);
  const uint4 low = skew + from < 16 ? __ldg(blocks) : uint4{};
  const uint4 high = skew + to > 16 ? __ldg(blocks + 1) : uint4{};
  u32 words[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
  for (u32 i = 0; i < 6; i++) words[i] = skew & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (u32 i = 0; i < 5; i++) words[i] = skew & 4 ? words[i + 1] : words[i];
#pragma unroll
  for (u32 i = 0; i < 4; i++) words[i] = __funnelshift_r(words[i], words[i + 1], 8 * skew);
  return {words[0], words[1], words[2], words[3]};
}

// The first `count` bytes of `head`, then the rest of `tail`.
DEVICE uint4 splice(uint4 head, uint4 tail, u32 count) {
  auto word = [&](u32 first, u32 second, int at) {
    const u32 mask = low_bits(8 * int(count) - at);
    return (first & mask) | (second & ~mask);
  };
  return {word(head.x, tail.x, 0), word(head.y, tail.y, 32), word(head.z, tail.z, 64),
          word(head.w, tail.w, 96)};
}

// Sets the bits of `mask` in a word whose other bits another page may be writing.
DEVICE void store_bits(u32* word, u32 bits, u32 mask) {
  if (mask == ~0u) {
    *word = bits;
  } else if (mask) {
    atomicAnd(word, ~mask);
    atomicOr(word, bits & mask);
  }
}
