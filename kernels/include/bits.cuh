// Reading and writing bits and unaligned words. Loads go through the read-only cache, so they are
// for memory that an earlier kernel or copy wrote.
#pragma once

#include "base.cuh"

// The lowest `count` bits; all of them from 32 on, and none below zero.
DEVICE u32 low_bits(int count) { return __funnelshift_lc(~0u, 0, max(count, 0)); }

// Bits are addressed as eight times the byte's address, plus the bit.
DEVICE u64 bit_address(const u8* byte) { return u64(byte) * 8; }

DEVICE u32 load_bits(const u32* words, u32 bit) {
  return __funnelshift_r(__ldg(words + bit / 32), __ldg(words + bit / 32 + 1), bit);
}

DEVICE u32 load_bits(u64 address) {
  return load_bits((const u32*)(address / 32 * 4), address % 32);
}

DEVICE u32 load_u32(const u8* bytes) { return load_bits(bit_address(bytes)); }

DEVICE bool load_bit(u64 address) { return __ldg((const u8*)(address / 8)) >> address % 8 & 1; }

// A warp that reads a range bit by bit would otherwise wait for memory at every step.
DEVICE void prefetch_bits(u64 address, u32 count) {
  constexpr u32 LINE = 128;
  for (u32 at = threadIdx.x % 32 * LINE; 8 * at < count; at += 32 * LINE)
    prefetch((const u8*)(address / 8) + at);
}

// Up to 64 bits.
DEVICE u64 load_field(u64 address, u32 width) {
  const u32 high = width > 32 ? load_bits(address + 32) & low_bits(width - 32) : 0;
  return u64(high) << 32 | (load_bits(address) & low_bits(width));
}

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

// Stores bytes [from, to) of an aligned block.
DEVICE void store_16_bytes(u8* block, uint4 bytes, u32 from, u32 to) {
  if (to - from == 16) {
    *(uint4*)block = bytes;
    return;
  }
  const u32 words[4] = {bytes.x, bytes.y, bytes.z, bytes.w};
#pragma unroll
  for (u32 i = 0; i < 16; i++)
    if (i >= from && i < to) block[i] = words[i / 4] >> i % 4 * 8;
}

// For a whole block. `make(at, from, to)` gives the 16 bytes from `at` on, of which those in
// [from, to) are needed.
template <class Make>
DEVICE void write_by_block(u8* target, int size, Make make) {
  for (int at = 16 * threadIdx.x - int(u64(target) % 16); max(at, 0) < size;
       at += 16 * blockDim.x) {
    const u32 from = max(-at, 0), to = min(size - at, 16);
    store_16_bytes(target + at, make(at, from, to), from, to);
  }
}

DEVICE void copy_by_block(u8* target, const u8* source, int size) {
  write_by_block(target, size, [=](int at, u32 from, u32 to) {
    return load_16_bytes(u64(source) + at, from, to);
  });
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

// Entry `index` of unaligned, signed integers of 2, 4 or 8 bytes.
DEVICE i64 load_signed(const u8* integers, u64 index, u32 width) {
  const u8* const bytes = integers + index * width;
  return width == 8   ? i64(load_u64(bytes))
         : width == 4 ? int(load_u32(bytes))
                      : short(load_u32(bytes));
}
