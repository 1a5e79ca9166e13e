// Writes a tile of fixed-width values among the nulls. An encoding supplies `value(index)`, which
// each lane calls with rising indices. Null rows get zero.
#pragma once

#include "page.cuh"

template <u32 WORDS>
struct alignas(WORDS < 4 ? 4 * WORDS : 16) Words {
  u32 word[WORDS];
};

template <class T, class Value>
DEVICE void place_values(const Page& page, Tile tile, Value value) {
  // Several loads are in flight before the first store needs one.
  constexpr u32 BATCH = sizeof(T) > 16 ? 1 : sizeof(T) > 8 ? 2 : 4;
  T* const output = global((T*)page.output) + tile.base;
#pragma unroll 1
  for (u32 step = 0; 32 * step < tile.end; step += BATCH) {
    T values[BATCH];
#pragma unroll
    for (u32 i = 0; i < BATCH; i++) {
      const Row row = tile.row(step + i);
      values[i] = row.valid ? T(value(row.index)) : T{};
    }
#pragma unroll
    for (u32 i = 0; i < BATCH; i++) {
      const u32 row = 32 * (step + i) + lane_id();
      if (tile.holds(row)) output[row] = values[i];
    }
  }
}

template <class Value>
DEVICE void place_booleans(const Page& page, Tile tile, Value value) {
  u32 word = 0;
  for (u32 step = 0; 32 * step < tile.end; step++) {
    const Row row = tile.row(step);
    const u32 bits = __ballot_sync(ALL_LANES, row.valid && value(row.index));
    if (lane_id() == step) word = bits;
  }
  store_bits((u32*)page.output + tile.base / 32 + lane_id(), word, tile.mask(lane_id()));
}

// For values of any width. `address(index)` points to one, or is null for zeros.
template <class Address>
DEVICE void place_verbatim(const Page& page, Tile tile, Address address) {
  const u32 width = page.width;
  u8* const output = global(page.output) + tile.base * width;
  for (u32 step = 0; 32 * step < tile.end; step++) {
    const Row row = tile.row(step);
    const u64 mine = row.valid ? u64(address(row.index)) : 0;
    // The lanes take the step's output bytes in turn, so that stores coalesce.
    u32 lane = lane_id() / width, byte = lane_id() % width;
    for (u32 turn = 0; turn < width; turn++) {
      const u8* const source = (const u8*)from_lane(mine, lane);
      if (tile.holds(32 * step + lane))
        output[u64(32 * step + lane) * width + byte] = source ? __ldg(source + byte) : 0;
      lane += 32 / width, byte += 32 % width;
      if (byte >= width) lane++, byte -= width;
    }
  }
}

DEVICE bool is_machine_width(u32 width) { return width <= 32 && (width & (width - 1)) == 0; }

// Calls `body` with a zero of the type that has this machine width.
template <class Body>
DEVICE void with_type_of_width(u32 width, Body body) {
  switch (width) {
    case 1:
      return body(u8{});
    case 2:
      return body(u16{});
    case 4:
      return body(u32{});
    case 8:
      return body(u64{});
    case 16:
      return body(Words<4>{});
    default:
      return body(Words<8>{});
  }
}
