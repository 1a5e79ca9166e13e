// Finds the rows that pass a test. Any test of one column is a rising list of cuts, at each of
// which the answer flips. All kernels take a warp per strip.

#include "include/extent.cuh"

// Mirrors `Order` in src/predicate/order.rs.
enum Order : u32 { UNORDERED, BITS, UNSIGNED, SIGNED, FLOAT, BYTES };

// Mirrors src/compute/matching.rs.
struct Matching {
  Extents values;  // For bits, the origin is a bit address.
  Extents cuts;    // Numbers are little-endian in 32 bytes.
  const u8* keys;  // If the values are a dictionary's.
  u64 key_width, key_validity;
  u64 rows, cut_count;
  u32* mask;
  Order order;
  u32 passes_below, passes_null, unused;
};

// Whether a row's value is the cut or lies above it.
DEVICE bool reaches(const Matching& args, u64 row, Extent cut) {
  const u8* const words = (const u8*)cut.start;
  if (args.order == BITS) return load_bit(args.values.origin + row) >= load_u64(words);
  const Extent value = args.values.at(row);
  if (args.order == BYTES) return compare_bytes(value, cut) >= 0;

  u32 word = (value.size - 1) / 8;
  const u32 spare = 64 - 8 * min(value.size, 8ull);
  u64 ours = load_field(8 * (value.start + 8 * word), 64 - spare), its = load_u64(words + 8 * word);
  if (args.order == UNSIGNED) return ours >= its;
  ours = i64(ours << spare) >> spare;
  // A negative float's other bits count the other way.
  if (args.order == FLOAT && i64(ours) < 0) ours ^= ~0ull >> (spare + 1);
  if (ours != its) return i64(ours) > i64(its);
  while (word > 0 && ours == its) {
    word--;
    ours = load_u64((const u8*)value.start + 8 * word), its = load_u64(words + 8 * word);
  }
  return ours >= its;
}

KERNEL(matching_test, Matching, TASK_THREADS) {
  write_mask(args.mask, args.rows, [&](u64 row) {
    if (args.key_validity && !load_bit(args.key_validity + row)) return bool(args.passes_null);
    if (args.keys) row = load_unsigned(args.keys, row, args.key_width);
    if (!args.values.is_valid(row)) return bool(args.passes_null);
    u64 reached = 0;
    for (u64 high = args.cut_count; reached < high;) {
      const u64 middle = (reached + high) / 2;
      if (reaches(args, row, args.cuts.at(middle))) {
        reached = middle + 1;
      } else {
        high = middle;
      }
    }
    return reached % 2 != args.passes_below;
  });
}

struct Joining {
  u32* mask;
  const u32* other;
  u64 words, needs_both;
};

KERNEL(matching_join, Joining, TASK_THREADS) {
  for_each_row(args.words, [&](u64 word, bool exists) {
    if (!exists) return;
    const u32 ours = args.mask[word], other = args.other[word];
    args.mask[word] = args.needs_both ? ours & other : ours | other;
  });
}
