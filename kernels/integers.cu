// Bit-packed, frame-of-reference, zigzag and delta integers. A plain array is read as bit-packed
// at its full width. All sums wrap.

#include "include/vectors.cuh"

// Mirrors src/encodings/arrays/integers.rs.
struct Integers {
  u64 origin, bits;  // The bit address and the width of the input.
  u64 rows;
  u64 reference;
  u64 is_zigzag;
  u64 validity;  // For deltas, a bit address or zero: a null is no step.
  u64* sums;     // For deltas, one per span.
  u8* output;
  u64 width;
};

// Rows of deltas per warp.
constexpr u32 DELTA_SPAN = 8192;

// One warp per span of rows. The last one, if it is not whole, goes a row per lane.
KERNEL(integers_unpack, Integers, TASK_THREADS, 12) {
  const u64 base = u64(warp_task()) * SPAN_ROWS, origin = args.origin + base * args.bits;
  if (base >= args.rows) return;
  with_integer_of_width(args.width, [&](auto zero) {
    using T = decltype(zero);
    constexpr u32 N = 16 / sizeof(T);
    T* const output = (T*)args.output + base;
    auto finish = [&](T value) {
      value += T(args.reference);
      return args.is_zigzag ? T(value >> 1 ^ (0 - T(value & 1))) : value;
    };
    if (args.rows - base < SPAN_ROWS) {
      for (u32 row = lane_id(); row < args.rows - base; row += 32)
        output[row] = finish(load_field(origin + row * args.bits, args.bits));
      return;
    }
    with_fields<T>(origin, args.bits, [&](const auto& fields) {
      auto place = [&](auto convert) {
        place_vectors<T>((u8*)output, SPAN_ROWS / N,
                         [&](u32 vector) { return fields.template load<N>(vector * N); },
                         [&](u32, const auto& loaded) {
                           return make_vector<T>([&](u32 i) { return convert(loaded.at[i]); });
                         });
      };
      if (args.is_zigzag) return place(finish);
      place([&](T value) { return T(value + args.reference); });
    });
  });
}

DEVICE u64 step_at(const Integers& args, u64 row) {
  if (row >= args.rows || (args.validity && !load_bit(args.validity + row))) return 0;
  return load_field(args.origin + row * args.bits, args.bits);
}

// One warp per span.
KERNEL(integers_sum_spans, Integers, TASK_THREADS) {
  const u64 base = u64(warp_task()) * DELTA_SPAN;
  if (base >= args.rows) return;
  u64 sum = 0;
#pragma unroll 8
  for (u32 row = lane_id(); row < DELTA_SPAN; row += 32) sum += step_at(args, base + row);
  sum = warp_sum(sum);
  if (lane_id() == 0) args.sums[warp_task()] = sum;
}

// Turns the sums into the value before each span. One warp.
KERNEL(integers_scan_spans, Integers, 32) {
  const u64 spans = (args.rows + DELTA_SPAN - 1) / DELTA_SPAN;
  u64 total = args.reference;
  for (u64 span = lane_id(); span - lane_id() < spans; span += 32) {
    const u64 sum = span < spans ? args.sums[span] : 0, end = total + warp_scan(sum);
    if (span < spans) args.sums[span] = end - sum;
    total = from_lane(end, 31);
  }
}

// One warp per span.
KERNEL(integers_accumulate, Integers, TASK_THREADS) {
  const u64 base = u64(warp_task()) * DELTA_SPAN;
  if (base >= args.rows) return;
  with_integer_of_width(args.width, [&](auto zero) {
    using T = decltype(zero);
    u64 total = args.sums[warp_task()], step = step_at(args, base + lane_id());
    for (u64 row = base + lane_id(); row - lane_id() < min(base + DELTA_SPAN, args.rows);
         row += 32) {
      const u64 next = step_at(args, row + 32);
      const u64 value = total + (sizeof(T) == 8 ? warp_scan(step) : warp_scan(u32(step)));
      if (row < args.rows) ((T*)args.output)[row] = T(value);
      total = from_lane(value, 31), step = next;
    }
  });
}
