// Lays out a flat or list column as a dense tensor of rows by `length` cells, with a mask.

#include "include/bits.cuh"
#include "include/warp.cuh"

constexpr u32 THREADS = 256;
constexpr u32 ITEMS_PER_THREAD = 8;

// Mirrors src/tensor.rs. A flat column is a list of `stride` = 1 without validity.
struct Layout {
  const u8* offsets;  // Or null if each row has `stride` items.
  u64 offset_width, stride;
  u64 row_validity, item_validity;  // Bit addresses, or zero.
  u64 items;                        // An address; a bit address for booleans.
  u64 width;                        // Zero for booleans, which become bytes.
  u64 rows, length;
  u64 fill;
  u8 *values, *mask;  // Either may be null.
  u64* found;
};

struct Items {
  u64 first, count;
};

DEVICE Items items_of(const Layout& layout, u64 row) {
  if (layout.row_validity && !load_bit(layout.row_validity + row)) return {};
  if (!layout.offsets) return {row * layout.stride, layout.stride};
  const u64 first = load_signed(layout.offsets, row, layout.offset_width);
  return {first, load_signed(layout.offsets, row + 1, layout.offset_width) - first};
}

template <class Body>
DEVICE void for_own_items(u64 count, Body body) {
  const u64 first = u64(blockIdx.x) * THREADS * ITEMS_PER_THREAD + threadIdx.x;
#pragma unroll
  for (u32 i = 0; i < ITEMS_PER_THREAD; i++)
    if (first + i * THREADS < count) body(first + i * THREADS);
}

// Finds the longest row, and the complement of the shortest.
KERNEL(tensor_measure, Layout, THREADS) {
  u64 longest = 0, shortest = ~0ull;
  for_own_items(args.rows, [&](u64 row) {
    const u64 count = items_of(args, row).count;
    longest = max(longest, count), shortest = min(shortest, count);
  });
  for (u32 step = 1; step < 32; step *= 2) {
    longest = max(longest, from_lane(longest, lane_id() ^ step));
    shortest = min(shortest, from_lane(shortest, lane_id() ^ step));
  }
  if (lane_id() == 0) atomicMax(args.found, longest), atomicMax(args.found + 1, ~shortest);
}

template <class T>
DEVICE void place_cells(const Layout& layout) {
  u32 missing = 0;
  for_own_items(layout.rows * layout.length, [&](u64 cell) {
    const u64 row = cell / layout.length, column = cell - row * layout.length;
    const Items items = items_of(layout, row);
    const u64 item = items.first + column;
    const bool is_present =
        column < items.count && (!layout.item_validity || load_bit(layout.item_validity + item));
    missing += !is_present;
    if (layout.mask) layout.mask[cell] = is_present;
    if (layout.values)
      ((T*)layout.values)[cell] = !is_present    ? T(layout.fill)
                                  : layout.width ? __ldg((const T*)layout.items + item)
                                                 : load_bit(layout.items + item);
  });
  if (__syncthreads_or(missing) && threadIdx.x == 0) *layout.found = 1;
}

// Finds whether any cell is missing.
KERNEL(tensor_place, Layout, THREADS) {
  if (args.width == 8) return place_cells<u64>(args);
  if (args.width == 4) return place_cells<u32>(args);
  args.width == 2 ? place_cells<u16>(args) : place_cells<u8>(args);
}
