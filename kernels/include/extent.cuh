// Where each row of a decoded array lies, for kernels that serve every layout.
#pragma once

#include "bits.cuh"
#include "warp.cuh"

// Addresses of bytes, or for lists the numbers of items.
struct Extent {
  u64 start, size;
};

// Mirrors src/compute/extents.rs.
struct Extents {
  u64 origin;          // What offsets count from; without them, where the first row starts.
  const u8* offsets;   // Or views.
  const u64* buffers;  // Only for views: the addresses of their data.
  u64 width;           // Of an offset or view; without them, of a row.
  u64 validity;        // A bit address, or zero.

  METHOD bool is_valid(u64 row) const { return !validity || load_bit(validity + row); }

  METHOD Extent at(u64 row) const {
    if (!offsets) return {origin + row * width, width};
    if (width < 16) {
      const u64 start = load_signed(offsets, row, width);
      return {origin + start, load_signed(offsets, row + 1, width) - start};
    }
    const uint4 view = __ldg((const uint4*)offsets + row);
    return {view.x > INLINE_BYTES ? buffers[view.z] + view.w : u64(offsets) + 16 * row + 4, view.x};
  }
};

// Entry `index` of unsigned integers of 1, 2, 4 or 8 bytes.
DEVICE u64 load_unsigned(const u8* integers, u64 index, u32 width) {
  return load_field(bit_address(integers + index * width), 8 * width);
}

DEVICE void store_unsigned(u8* integers, u64 index, u32 width, u64 value) {
  if (width == 8) ((u64*)integers)[index] = value;
  if (width == 4) ((u32*)integers)[index] = value;
  if (width == 2) ((u16*)integers)[index] = value;
  if (width == 1) integers[index] = value;
}

// The order of two byte strings: negative, zero or positive.
DEVICE int compare_bytes(Extent left, Extent right) {
  const u64 common = min(left.size, right.size);
  u32 first = 0, second = 0;
  for (u64 at = 0; at < common && first == second; at += 4) {
    const u32 mask = low_bits(8 * min(common - at, 4ull));
    first = permute(load_u32((const u8*)left.start + at) & mask, 0, 0x0123);
    second = permute(load_u32((const u8*)right.start + at) & mask, 0, 0x0123);
  }
  if (first != second) return first < second ? -1 : 1;
  return int(left.size > right.size) - int(left.size < right.size);
}

// A warp's share of the rows, for kernels that take one per lane.
constexpr u32 STRIP_ROWS = 1024;

// Calls `body(row, exists)` in all lanes, for each 32 rows of this warp's strip.
template <class Body>
DEVICE void for_each_row(u64 rows, Body body) {
  const u64 base = u64(warp_task()) * STRIP_ROWS;
  for (u64 first = base; first < min(base + STRIP_ROWS, rows); first += 32)
    body(first + lane_id(), first + lane_id() < rows);
}

// Writes `test(row)` for the rows of this warp's strip, and zeros in the rest of the last word.
template <class Test>
DEVICE void write_mask(u32* mask, u64 rows, Test test) {
  for_each_row(rows, [&](u64 row, bool exists) {
    const u32 bits = __ballot_sync(ALL_LANES, exists && test(row));
    if (lane_id() == 0) mask[row / 32] = bits;
  });
}
