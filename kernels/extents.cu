// Finds which rows of each array in an IPC batch its column uses. Offsets need not start at zero or
// reach their child's end, and only what they span may be appended.

#include "include/bits.cuh"

// How an array's rows map to those of its children, or to its bytes.
enum Mapping : u32 { REPEAT, OFFSETS, RUN_ENDS };

struct Range {
  u64 start, end;
};

// Mirrors src/pipeline/ipc/wave.rs. Arrays come in pre-order.
struct Extent {
  const u8* integers;  // The offsets or run ends.
  u64 factor;          // Child rows per row, or the number of runs.
  u64 length;
  u64 inner_limit;  // The length of the shortest child, or the size of the bytes.
  u32 parent;       // How many arrays back; zero for a column.
  Mapping mapping;
  u64 width;
  Range own, inner;
};
static_assert(sizeof(Extent) == 80, "must match the host's layout");

struct Extents {
  Extent* extents;
  Tally* tallies;
  u64 count;
};

// The first run from `low` on that ends after `row`, or the number of runs.
DEVICE u64 run_holding(const Extent& extent, u64 low, u64 row) {
  for (u64 high = extent.factor; low < high;) {
    const u64 middle = (low + high) / 2;
    if (load_signed(extent.integers, middle, extent.width) > i64(row)) {
      high = middle;
    } else {
      low = middle + 1;
    }
  }
  return low;
}

DEVICE Range inner_range(const Extent& extent) {
  const Range own = extent.own;
  if (own.start == own.end) return {};
  if (extent.mapping == REPEAT) return {own.start * extent.factor, own.end * extent.factor};
  if (extent.mapping == OFFSETS) {
    return {u64(load_signed(extent.integers, own.start, extent.width)),
            u64(load_signed(extent.integers, own.end, extent.width))};
  }
  const u64 first = run_holding(extent, 0, own.start);
  return {first, run_holding(extent, first, own.end - 1) + 1};
}

// The thread of a column's first array takes all its arrays.
KERNEL(extents_find, Extents, 32) {
  u64 index = u64(blockIdx.x) * 32 + threadIdx.x;
  if (index >= args.count || args.extents[index].parent) return;
  do {
    Extent& extent = args.extents[index];
    extent.own = extent.parent ? (&extent - extent.parent)->inner : Range{0, extent.length};
    extent.inner = inner_range(extent);
    if (extent.inner.start > extent.inner.end || extent.inner.end > extent.inner_limit)
      return record_fault(&args.tallies[index].fault,
                          extent.mapping == RUN_ENDS ? BAD_RUN_ENDS : BAD_OFFSETS);
  } while (++index < args.count && args.extents[index].parent);
}
