// Works out which rows and items a selection takes. kernels/select.cu then copies them.

#include "include/block.cuh"
#include "include/extent.cuh"

// Mirrors src/compute/take.rs.
struct Take {
  Extents source;
  u64 mask;           // A bit address. With it, a row is one item or none, and there is no source.
  const u8* indices;  // The source's row for each of ours. Without them, the same row.
  u64 index_width, index_validity;
  u64 rows, items;
  u64* sums;  // Items in each strip, then before it.
  u8* offsets;
  u64 offset_width;
  u8* output;  // Each item's number, or with a width of one, the byte at that address.
  u64 output_width;
  u32* validity;
  u64 list_size;
  Tally* tally;

  METHOD bool is_valid(u64 row) const { return !index_validity || load_bit(index_validity + row); }

  METHOD Extent at(u64 row) const {
    if (mask) return {row, load_bit(mask + row)};
    if (!is_valid(row)) return {};
    return source.at(indices ? load_unsigned(indices, row, index_width) : row);
  }

  METHOD u64 offset(u64 row) const { return load_unsigned(offsets, row, offset_width); }

  // The last row in [low, high) that starts at `item` or before it.
  METHOD u64 row_of(u64 item, u64 low, u64 high) const {
    while (high - low > 1) {
      const u64 middle = (low + high) / 2;
      (offset(middle) <= item ? low : high) = middle;
    }
    return low;
  }
};

constexpr u32 SCAN_THREADS = 256;

// One warp per strip of rows.
KERNEL(take_measure, Take, TASK_THREADS) {
  if (u64(warp_task()) * STRIP_ROWS >= args.rows) return;
  u64 sum = 0;
  for_each_row(args.rows, [&](u64 row, bool exists) { sum += exists ? args.at(row).size : 0; });
  sum = warp_sum(sum);
  if (lane_id() == 0) args.sums[warp_task()] = sum;
}

// One block. The output is the total.
KERNEL(take_scan, Take, SCAN_THREADS) {
  const u64 strips = (args.rows + STRIP_ROWS - 1) / STRIP_ROWS;
  u64 total = 0;
  for (u64 strip = threadIdx.x; strip - threadIdx.x < strips; strip += SCAN_THREADS) {
    const auto scanned = block_scan<SCAN_THREADS>(strip < strips ? args.sums[strip] : 0, 0ull,
                                                  [](u64 a, u64 b) { return a + b; });
    if (strip < strips) args.sums[strip] = total + scanned.before;
    total += scanned.total;
    __syncthreads();
  }
  if (threadIdx.x == 0) *(u64*)args.output = total;
}

// Writes each row's offset or, for a mask, the numbers of its rows. One warp per strip of rows.
KERNEL(take_offsets, Take, TASK_THREADS) {
  if (warp_task() == 0 && lane_id() == 0 && !args.mask)
    store_unsigned(args.offsets, 0, args.offset_width, 0);
  if (u64(warp_task()) * STRIP_ROWS >= args.rows) return;
  u64 total = args.sums[warp_task()];
  for_each_row(args.rows, [&](u64 row, bool exists) {
    const u64 size = exists ? args.at(row).size : 0, end = total + warp_scan(size);
    total = from_lane(end, 31);
    if (args.mask && size) store_unsigned(args.output, end - 1, args.output_width, row);
    if (!args.mask && exists) store_unsigned(args.offsets, row + 1, args.offset_width, end);
  });
}

// One warp per strip of items.
KERNEL(take_items, Take, TASK_THREADS) {
  const u64 base = u64(warp_task()) * STRIP_ROWS;
  if (base >= args.items) return;
  u64 row = args.row_of(base, 0, args.rows);
  const u64 stop = args.row_of(base + STRIP_ROWS - 1, row, args.rows) + 1;
  for_each_row(args.items, [&](u64 item, bool exists) {
    if (!exists) return;
    row = args.row_of(item, row, stop);
    const u64 source = args.at(row).start + item - args.offset(row);
    store_unsigned(args.output, item, args.output_width,
                   args.output_width == 1 ? __ldg((const u8*)source) : source);
  });
}

// For lists of one size, whose null rows have null items. One warp per strip of items.
KERNEL(take_fixed_items, Take, TASK_THREADS) {
  write_mask(args.validity, args.items, [&](u64 item) {
    const u64 row = item / args.list_size;
    store_unsigned(args.output, item, args.output_width,
                   args.at(row).start + item - row * args.list_size);
    return args.is_valid(row);
  });
}

// One warp per strip of rows.
KERNEL(take_sizes, Take, TASK_THREADS) {
  for_each_row(args.rows, [&](u64 row, bool exists) {
    if (exists) store_unsigned(args.output, row, args.output_width, args.source.at(row).size);
  });
}

// One warp per strip of rows.
KERNEL(take_check_sizes, Take, TASK_THREADS) {
  for_each_row(args.rows, [&](u64 row, bool exists) {
    if (exists && args.source.at(row).size != (args.is_valid(row) ? args.list_size : 0))
      record_fault(&args.tally->fault, WRONG_LIST_SIZE);
  });
}
