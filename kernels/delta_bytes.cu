// DELTA_BYTE_ARRAY: each value is a prefix of the one before, then a suffix of its own. The page
// holds the prefixes' lengths, the suffixes' lengths, and the suffixes. DELTA_LENGTH_BYTE_ARRAY is
// the same without the prefixes.
//
// A value does not wait for the one before. Its parent is the last value with a shorter prefix, so
// the end of its own prefix is the start of that parent's suffix:
//
//   value    prefix  suffix  parent
//   "carpet"   0     carpet
//   "cart"     3     t         0
//   "carts"    4     s         1     "t" from value 1, then "car" from that one's parent
//   "cat"      2     t         0

#include "include/block.cuh"
#include "include/bytes.cuh"
#include "include/deltas.cuh"
#include "include/expansion.cuh"

// Mirrors src/encodings/parquet/delta_bytes.rs.
struct DeltaPages {
  Pages pages;
  u64 has_prefixes;
};

// From this length on, a whole warp copies a prefix.
constexpr u32 LONG_PREFIX = 64;

DEVICE bool stays_bytes(const Page& page) {
  return page.conversion == BINARY || page.conversion == TEXT;
}

// A page's index. It comes after the expanded values, if there are any.
struct Suffixes {
  const u8* bytes;
  u32 *starts, *prefixes, *parents;

  METHOD explicit Suffixes(const Page& page) : bytes(page.values) {
    const u64 taken = stays_bytes(page) ? 0 : u64(page.count) * expanded_width(page);
    starts = (u32*)page.index + (taken + 3) / 4;
    prefixes = starts + page.count + 1, parents = prefixes + page.count;
  }

  METHOD u32 suffix_size(u32 index) const { return starts[index + 1] - starts[index]; }
  METHOD u32 size(u32 index) const { return prefixes[index] + suffix_size(index); }

  // Writes every `stride`th byte of a value's prefix that lies before `limit`.
  METHOD void copy_prefix(u32 index, u8* target, u32 limit, u32 lane = 0, u32 stride = 1) const {
    for (u32 end = prefixes[index]; end > 0;) {
      index = parents[index];
      const u32 start = prefixes[index];
      const u8* const source = bytes + starts[index] - start;
      for (u32 at = start + lane; at < min(end, limit); at += stride)
        target[at] = __ldg(source + at);
      end = start;
    }
  }
};

// Turns the lengths after `starts[0]` into positions, and returns the last.
DEVICE u64 add_up_lengths(u32* starts, u32 count, u64 position) {
  constexpr u32 EACH = 8;
  if (threadIdx.x == 0) starts[0] = position;
  for (u32 base = 0; base < count; base += EACH * DELTA_THREADS) {
    const u32 first = base + EACH * threadIdx.x, stop = min(first + EACH, count);
    u64 sum = 0;
    for (u32 i = first; i < stop; i++) sum += starts[i + 1];
    const auto scanned = block_scan<DELTA_THREADS>(sum, 0ull, [](u64 a, u64 b) { return a + b; });
    u32 end = position + scanned.before;
    for (u32 i = first; i < stop; i++) starts[i + 1] = end += starts[i + 1];
    position += scanned.total;
    __syncthreads();
  }
  return position;
}

// Any guess skips only values whose prefixes are as long, so threads may use each other's guesses
// whenever those arrive.
DEVICE void find_parents(const Suffixes& values, u32 count) {
  volatile u32* const parents = values.parents;
  for (u32 i = threadIdx.x; i < count; i += DELTA_THREADS) {
    const u32 prefix = values.prefixes[i];
    for (u32 guess = i - 1; prefix && values.prefixes[guess] >= prefix;)
      parents[i] = guess = parents[guess];
  }
}

// Decimals are big-endian, so a short one is padded in front.
DEVICE void expand_values(const Page& page, const Suffixes& values) {
  const u32 width = expanded_width(page);
  for (u32 i = threadIdx.x; i < page.count; i += DELTA_THREADS) {
    const u32 size = values.size(i), prefix = values.prefixes[i];
    if (page.stored_width ? size != width : size > width)
      return fail(page, page.stored_width ? BAD_DELTAS : DECIMAL_TOO_WIDE);
    u8 *const slot = expanded(page) + u64(i) * width, *const target = slot + (width - size);
    values.copy_prefix(i, target, size);
    for (u32 at = prefix; at < size; at++)
      target[at] = __ldg(values.bytes + values.starts[i] + (at - prefix));
    for (u32 at = 0; at < width - size; at++) slot[at] = size && target[0] >= 128 ? 255 : 0;
  }
}

// Fills and checks each page's index, and expands values of one width. One block per page.
KERNEL(delta_bytes_index, DeltaPages, DELTA_THREADS) {
  const Page& page = args.pages.pages[blockIdx.x];
  const u32 count = page.count;
  if (__syncthreads_or(page.outcome->fault != NO_FAULT) || count == 0) return;
  const Suffixes values(page);
  u64 at = 0;
  for (u32 stream = !args.has_prefixes; stream < 2; stream++) {
    const u64 size = decode_deltas(page.values + at, u32(page.size - at), count,
                                   stream ? values.starts + 1 : values.prefixes);
    if (size > page.size - at) return fail(page, BAD_DELTAS);
    at += size;
  }
  for (u32 i = threadIdx.x; !args.has_prefixes && i < count; i += DELTA_THREADS)
    values.prefixes[i] = 0;
  if (add_up_lengths(values.starts, count, at) > page.size) return fail(page, BAD_DELTAS);

  bool is_valid = true;
  for (u32 i = threadIdx.x; i < count; i += DELTA_THREADS) {
    const u32 prefix = values.prefixes[i];
    is_valid &= prefix <= (i ? u64(values.prefixes[i - 1]) + values.suffix_size(i - 1) : 0);
    values.parents[i] = i - 1;
    if (page.conversion == TEXT && !prefix && values.suffix_size(i) &&
        is_continuation(__ldg(values.bytes + values.starts[i])))
      fail(page, BAD_UTF8);
  }
  if (__syncthreads_or(!is_valid)) return fail(page, BAD_DELTAS);
  find_parents(values, count);
  __syncthreads();
  if (!stays_bytes(page)) expand_values(page, values);
}

// Each suffix, with as many of the bytes before it as its prefix has. Those stand in for the prefix
// until `delta_bytes_restore` has run. They exist, since the prefix came from earlier suffixes.
struct DeltaBytes : Suffixes {
  METHOD DeltaBytes(const Page& page, const Tile&) : Suffixes(page) {}
  METHOD Span at(u32 index) const {
    const u32 start = __ldg(starts + index) - __ldg(prefixes + index);
    return {start, __ldg(starts + index + 1) - start};
  }
  METHOD void finish(const Page&) const {}
};

KERNEL(delta_bytes_measure, Pages, TASK_THREADS) { measure_bytes<DeltaBytes>(args); }
KERNEL(delta_bytes_write, ByteTasks, 32, 32) { write_bytes<DeltaBytes, false>(args); }

// Writes the prefixes, also into views. Of each page's tasks, those for its tiles do it.
KERNEL(delta_bytes_restore, ByteTasks, TASK_THREADS) {
  Task task;
  if (!find_tile(args.pages, task)) return;
  const Page& page = args.pages.pages[task.page];
  const Suffixes values(page);
  const Sink sink = args.sinks[task.page];
  u64 position = sink.start + page.tile_bytes[task.number];
  Tile tile(page, task.number);
  for (u32 step = 0; 32 * step < tile.end; step++) {
    const Row row = tile.row(step);
    const u32 size = row.valid ? values.size(row.index) : 0;
    const u32 prefix = row.valid ? values.prefixes[row.index] : 0;
    const u64 end = position + warp_scan(u64(size)), start = end - size;
    position = from_lane(end, 31);
    if (prefix && prefix < LONG_PREFIX) values.copy_prefix(row.index, sink.data + start, prefix);
    if (prefix && page.width == 16)
      values.copy_prefix(row.index, page.output + 16 * (tile.base + row.number) + 4,
                         size > INLINE_BYTES ? 4 : size);
    for (u32 lanes = __ballot_sync(ALL_LANES, prefix >= LONG_PREFIX); lanes; lanes &= lanes - 1) {
      const u32 lane = __ffs(lanes) - 1, index = from_lane(row.index, lane);
      values.copy_prefix(index, sink.data + from_lane(start, lane), ~0u, lane_id(), 32);
    }
  }
}
