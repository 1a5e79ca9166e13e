// Polynomials modulo that of CRC-32, with the lowest power in the highest bit. A message's
// remainder is the sum of those of its parts, each times x to the power of the bits after it.
#pragma once

#include "../include/bits.cuh"
#include "../include/warp.cuh"

constexpr u32 POLYNOMIAL_ONE = 1u << 31;

// Remainders are of the output padded with zeros to a multiple of this.
constexpr u32 CRC_ROW = 128;

DEVICE constexpr u32 multiply(u32 a, u32 b) {
  u32 product = 0;
  for (u32 i = 0; i < 32; i++, a <<= 1) {
    product ^= a >> 31 ? b : 0;
    b = b >> 1 ^ (b & 1 ? 0xedb88320 : 0);
  }
  return product;
}

struct Powers {
  u32 of_bytes[32] = {};  // x^(8 * 2^i)
  u32 of_words[32] = {};  // x^(32 * (32 - i))

  METHOD constexpr Powers() {
    of_bytes[0] = POLYNOMIAL_ONE >> 8;
    for (u32 i = 1; i < 32; i++) of_bytes[i] = multiply(of_bytes[i - 1], of_bytes[i - 1]);
    of_words[31] = of_bytes[2];
    for (u32 i = 31; i; i--) of_words[i - 1] = multiply(of_words[i], of_bytes[2]);
  }
};
static __device__ constexpr Powers POWERS;

// The remainder once `bytes` zeros follow. For a whole warp.
DEVICE u32 followed_by_zeros(u32 remainder, u32 bytes) {
  u32 power = bytes >> lane_id() & 1 ? POWERS.of_bytes[lane_id()] : POLYNOMIAL_ONE;
#pragma unroll 1
  for (u32 step = 1; step < 32; step *= 2)
    power = multiply(power, from_lane(power, lane_id() ^ step));
  return multiply(remainder, power);
}

// Multiplies by the power of a row, a byte at a time.
struct RowTables {
  u32 of_byte[4][256];

  // For the whole block.
  METHOD void fill() {
    for (u32 i = threadIdx.x; i < 4 * 256; i += blockDim.x)
      of_byte[i / 256][i % 256] = multiply(i % 256 << i / 256 * 8, POWERS.of_words[0]);
  }

  METHOD u32 advance(u32 remainder) const {
    return of_byte[0][u8(remainder)] ^ of_byte[1][u8(remainder >> 8)] ^
           of_byte[2][u8(remainder >> 16)] ^ of_byte[3][remainder >> 24];
  }
};

// What bytes [begin, end) add to the remainder of all `size`. For a whole warp.
DEVICE u32 remainder_of_rows(const RowTables& tables, const u8* bytes, u32 begin, u32 end,
                             u32 size) {
  u32 remainder = 0;
#pragma unroll 8
  for (u32 row = begin; row < end; row += CRC_ROW) {
    const u32 at = row + 4 * lane_id();
    const u32 word =
        at < size ? __ldg((const u32*)(bytes + at)) & low_bits(8 * min(size - at, 4u)) : 0;
    remainder = tables.advance(remainder) ^ word;
  }
  remainder = multiply(remainder, POWERS.of_words[lane_id()]);
  for (u32 step = 1; step < 32; step *= 2) remainder ^= from_lane(remainder, lane_id() ^ step);
  return followed_by_zeros(remainder, (size - end + CRC_ROW - 1) / CRC_ROW * CRC_ROW);
}
