// Gives a column one dictionary without duplicates, in the order of first appearance.
//
// The candidates are the entries of all its dictionary pages, and after them its rows, of which
// only those count that a page stored without a dictionary. Equal candidates meet in one slot of a
// hash table, which keeps the first of them. All kernels take a warp per strip.

#include "include/extent.cuh"

// An empty slot, a candidate that does not count, or the code of a row that has its own value.
constexpr u32 NONE = ~0u;

// Mirrors src/compute/distinct.rs.
struct Distinct {
  Extents entries, rows;
  const u32* codes;
  u64 entry_count, candidates, row_count;
  u32* table;  // The first candidate; after `distinct_collect`, its key.
  u64 table_mask, seed;
  u32* slots;
  u32* is_first;
  const u32* firsts;
  u64 distinct;
  u8 *values, *keys;
  u64 key_width;

  METHOD Extent value(u64 candidate) const {
    return candidate < entry_count ? entries.at(candidate) : rows.at(candidate - entry_count);
  }
};

// The seed is random, so that no file can make its values collide.
DEVICE u64 hash(Extent value, u64 seed) {
  auto mix = [](u64 state) {
    state = (state ^ state >> 32) * 0x9e3779b97f4a7c15ull;
    return (state ^ state >> 29) * 0xbf58476d1ce4e5b9ull;
  };
  u64 state = mix(seed + value.size);
  for (u64 at = 0; at < value.size; at += 8)
    state = mix(state ^ load_field(8 * (value.start + at), 8 * min(value.size - at, 8ull)));
  return state >> 32;
}

DEVICE u32 insert(const Distinct& args, u32 candidate) {
  const Extent value = args.value(candidate);
  u32 slot = hash(value, args.seed) - 1, held;
  do {
    slot = (slot + 1) & args.table_mask;
    // Most candidates find their value there, and then need no atomic operation.
    held = ((volatile u32*)args.table)[slot];
    if (held == NONE) held = atomicCAS(args.table + slot, NONE, candidate);
  } while (held != NONE && compare_bytes(args.value(held), value) != 0);
  if (held != NONE && candidate < held) atomicMin(args.table + slot, candidate);
  return slot;
}

KERNEL(distinct_insert, Distinct, TASK_THREADS) {
  for_each_row(args.candidates, [&](u64 candidate, bool exists) {
    if (!exists) return;
    const u64 row = candidate - args.entry_count;
    const bool counts =
        candidate < args.entry_count || (args.rows.is_valid(row) && args.codes[row] == NONE);
    args.slots[candidate] = counts ? insert(args, candidate) : NONE;
  });
}

KERNEL(distinct_mark, Distinct, TASK_THREADS) {
  write_mask(args.is_first, args.candidates, [&](u64 candidate) {
    return args.slots[candidate] != NONE && args.table[args.slots[candidate]] == candidate;
  });
}

// Copies the first candidates' values or views.
KERNEL(distinct_collect, Distinct, TASK_THREADS) {
  for_each_row(args.distinct, [&](u64 key, bool exists) {
    if (!exists) return;
    const u64 candidate = args.firsts[key], width = args.entries.width;
    args.table[args.slots[candidate]] = key;
    const bool is_entry = candidate < args.entry_count;
    const u8* const views = is_entry ? args.entries.offsets : args.rows.offsets;
    const u8* const source = views ? views + width * (candidate - (is_entry ? 0 : args.entry_count))
                                   : (const u8*)args.value(candidate).start;
    for (u64 at = 0; at < width; at++) args.values[key * width + at] = __ldg(source + at);
  });
}

KERNEL(distinct_keys, Distinct, TASK_THREADS) {
  for_each_row(args.row_count, [&](u64 row, bool exists) {
    if (!exists) return;
    const u64 candidate = args.codes[row] == NONE ? args.entry_count + row : args.codes[row];
    store_unsigned(args.keys, row, args.key_width,
                   args.rows.is_valid(row) ? args.table[args.slots[candidate]] : 0);
  });
}
