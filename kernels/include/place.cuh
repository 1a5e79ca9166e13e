// Writes a tile of fixed-width values among the nulls. An encoding supplies `value(index)`, which
// each lane calls with rising indices. Null rows get zero.
#pragma once

#include "page.cuh"

template <u32 WORDS>
struct alignas(WORDS < 4 ? 4 * WORDS : 16) Words {
  u32 word[WORDS];
};

template <class T, class AnyTile, class Value>
DEVICE void place_values(u8* column, AnyTile tile, Value value) {
  // Several loads are in flight before the first store needs one.
  constexpr u32 BATCH = sizeof(T) > 16 ? 1 : sizeof(T) > 8 ? 2 : 4;
  T* const output = global((T*)column) + tile.base;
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

template <class AnyTile, class Value>
DEVICE void place_booleans(u8* column, AnyTile tile, Value value) {
  u32 word = 0;
  for (u32 step = 0; 32 * step < tile.end; step++) {
    const Row row = tile.row(step);
    const u32 bits = __ballot_sync(ALL_LANES, row.valid && value(row.index));
    if (lane_id() == step) word = bits;
  }
  store_bits((u32*)column + tile.base / 32 + lane_id(), word, tile.mask(lane_id()));
}

// For values of any width. `address(index)` points to one, or is null for zeros.
template <class AnyTile, class Address>
DEVICE void place_verbatim(u8* column, u32 width, AnyTile tile, Address address) {
  u8* const output = global(column) + tile.base * width;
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

// Calls `body` with a zero of the unsigned type of 1, 2, 4 or 8 bytes.
template <class Body>
DEVICE void with_integer_of_width(u32 width, Body body) {
  if (width == 1) return body(u8{});
  if (width == 2) return body(u16{});
  if (width == 4) return body(u32{});
  body(u64{});
}

// The same for any machine width.
template <class Body>
DEVICE void with_type_of_width(u32 width, Body body) {
  if (width == 16) return body(Words<4>{});
  if (width == 32) return body(Words<8>{});
  with_integer_of_width(width, body);
}

// A code at or beyond the dictionary's length is never followed: it reads as zero, and is counted.
struct CodeGuard {
  u64 entries;
  u32 out_of_range = 0;

  template <class Code, class Entry>
  METHOD auto follow(Code code, Entry entry) {
    out_of_range += code >= entries;
    return code < entries ? entry(code) : decltype(entry(code)){};
  }
};

// Places the entries of `width` bytes that `code(index)` selects. With no width they
// are bits, and `entries` is a bit address.
template <class AnyTile, class Code>
DEVICE void place_entries(u8* column, u32 width, const AnyTile& tile, u64 entries, CodeGuard& guard,
                          Code code) {
  auto through = [&](auto entry) {
    return [&, entry](u32 index) { return guard.follow(code(index), entry); };
  };
  if (width == 0) {
    place_booleans(column, tile, through([=](u64 at) { return load_bit(entries + at); }));
  } else if (is_machine_width(width) && entries % min(width, 16u) == 0) {
    with_type_of_width(width, [&](auto zero) {
      using T = decltype(zero);
      place_values<T>(column, tile,
                      through([=](auto at) { return global((const T*)entries)[at]; }));
    });
  } else {
    place_verbatim(column, width, tile,
                   through([=](u64 at) { return (const u8*)entries + at * width; }));
  }
}
