// Lays out a flat or list column as dense tensors, one for each batch of rows, or as their masks.

#include "include/bits.cuh"
#include "include/warp.cuh"

constexpr u32 THREADS = 256;
// The most cells of a row that one warp writes.
constexpr u32 STRIP = 1024;

// Mirrors src/tensor/order.rs, which explains it.
struct Order {
  u64 rows, key, half_bits;
};

DEVICE u64 mixed(u64 number) {
  number = (number ^ number >> 30) * 0xbf58476d1ce4e5b9;
  number = (number ^ number >> 27) * 0x94d049bb133111eb;
  return number ^ number >> 31;
}

DEVICE u64 place_of(const Order& order, u64 row) {
  if (!order.half_bits) return row;
  const u64 mask = (1ull << order.half_bits) - 1;
  do {
    for (u64 round = 0; round < 6; round++) {
      const u64 low = row & mask;
      row = low << order.half_bits |
            ((row >> order.half_bits ^ mixed(order.key + 8 * low + round)) & mask);
    }
  } while (row >= order.rows);
  return row;
}

struct Batch {
  u64 first_cell, length;
};

// Mirrors src/tensor/grid.rs. A flat column is a list of `stride` = 1 without validity.
struct Layout {
  const u8* offsets;  // Or null if each row has `stride` items.
  u64 offset_width, stride;
  u64 row_validity, item_validity;  // Bit addresses, or zero.
  u64 items;                        // An address; a bit address for booleans; zero for a mask.
  u64 width;                        // Zero for booleans, which become bytes.
  u64 first_row, rows;              // Of this chunk, among the order's.
  Order order;
  u64 batch_rows;
  Batch* batches;
  u64 lane_bits, strips;  // Of the threads that share a strip, and of the longest row.
  u64 fill;
  u8* cells;
  u32* has_gaps;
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

DEVICE u64 thread_number() { return u64(blockIdx.x) * THREADS + threadIdx.x; }

// Finds each batch's longest row, and in place of its first cell the complement of its shortest.
KERNEL(tensor_measure, Layout, THREADS) {
  const u64 row = min(thread_number(), args.rows - 1);
  const u64 batch = place_of(args.order, args.first_row + row) / args.batch_rows;
  u64 longest = items_of(args, row).count, shortest = longest;
  const bool is_shared = __all_sync(~0u, batch == from_lane(batch, 0));
  for (u32 step = 1; is_shared && step < 32; step *= 2) {
    longest = max(longest, from_lane(longest, lane_id() ^ step));
    shortest = min(shortest, from_lane(shortest, lane_id() ^ step));
  }
  if (is_shared && lane_id() > 0) return;
  atomicMax(&args.batches[batch].length, longest);
  atomicMax(&args.batches[batch].first_cell, ~shortest);
}

template <class T>
DEVICE void place_cells(const Layout& layout) {
  const u32 lanes = 1u << layout.lane_bits;
  const u64 task = thread_number() >> layout.lane_bits, row = task / layout.strips;
  if (row >= layout.rows) return;
  const u64 place = place_of(layout.order, layout.first_row + row);
  const Batch batch = layout.batches[place / layout.batch_rows];
  T* const cells = (T*)layout.cells + batch.first_cell + place % layout.batch_rows * batch.length;
  const Items items = items_of(layout, row);
  const u64 start = task % layout.strips * STRIP, end = min(start + STRIP, batch.length);
  bool has_gaps = false;
#pragma unroll 4
  for (u64 column = start + threadIdx.x % lanes; column < end; column += lanes) {
    const u64 item = items.first + column;
    const bool is_present =
        column < items.count && (!layout.item_validity || load_bit(layout.item_validity + item));
    has_gaps |= !is_present;
    cells[column] = !is_present     ? T(layout.fill)
                    : !layout.items ? T(1)
                    : layout.width  ? __ldg((const T*)layout.items + item)
                                    : T(load_bit(layout.items + item));
  }
  if (has_gaps && layout.has_gaps) *layout.has_gaps = 1;
}

KERNEL(tensor_place, Layout, THREADS) {
  if (args.width == 8) return place_cells<u64>(args);
  if (args.width == 4) return place_cells<u32>(args);
  args.width == 2 ? place_cells<u16>(args) : place_cells<u8>(args);
}
