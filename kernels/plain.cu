// PLAIN: values one after another; byte arrays each behind a 32-bit length.

#include "include/bytes.cuh"
#include "include/convert.cuh"
#include "include/expansion.cuh"

// ---- Finding where byte arrays start -----------------------------------------------------------
//
// The lengths form one chain through the page. Each thread guesses where the chain enters its
// segment and follows it from there. One thread then links the segments, and follows the chain
// itself only where a guess was wrong. Guesses affect the speed, never the result.

constexpr u32 INDEX_THREADS = 256;
constexpr u32 VALUES_PER_SEGMENT =
    16;  // At least, on average: else guessing costs more than it saves.
constexpr u32 NOWHERE = ~0u;

struct Chain {
  const u8* bytes;
  u32 size;

  // The position after the value at `at`, or NOWHERE if it does not fit in the page.
  METHOD u32 after(u32 at) const {
    if (size - at < 4) return NOWHERE;
    const u32 length = load_u32(bytes + at);
    return length > size - at - 4 ? NOWHERE : at + 4 + length;
  }

  // A length read a byte early often fits too, but then so does the one after it.
  METHOD bool looks_like_start(u32 at) const {
    u32 next = after(at);
    if (next == NOWHERE || (next != at + 4 && after(at + 1) != NOWHERE)) return false;
    for (u32 hop = 0; hop < 2 && next < size; hop++) next = after(next);
    return next != NOWHERE;
  }

  // Tries only where the length's top byte could fit, which in text is almost nowhere else. Long
  // values are crossed in strides whose loads are all in flight together.
  METHOD u32 guess_start(u32 from, u32 stop) const {
    constexpr u32 STRIDE = 64, ONES = 0x01010101;
    const u32 highest_top = size >> 24, tops_end = min(stop + 3, size);
    auto has_top = [&](u32 word) { return (word - ONES * (highest_top + 1)) & ~word & 128 * ONES; };
    for (u32 top = from + 3; top < tops_end;) {
      const u32 skew = u64(bytes + top) % 16, end = min(top - skew + STRIDE, tops_end);
      const uint4* const blocks = (const uint4*)(bytes + top - skew);
      u32 found = 0;
#pragma unroll
      for (u32 i = 0; i < STRIDE / 16; i++) {
        const uint4 block = __ldg(blocks + min(i, (end - top + skew - 1) / 16));
        found |= has_top(block.x) | has_top(block.y) | has_top(block.z) | has_top(block.w);
      }
      for (; found && top < end; top++)
        if (__ldg(bytes + top) <= highest_top && looks_like_start(top - 3)) return top - 3;
      top = end;
    }
    return NOWHERE;
  }
};

// The chain's way through one segment.
struct Crossing {
  u32 entry, exit, values;
};

DEVICE Crossing cross(const Chain& chain, u32 entry, u32 stop) {
  Crossing crossing = {entry, entry, 0};
  while (crossing.exit < stop) {
    crossing.exit = chain.after(crossing.exit);
    crossing.values += crossing.exit != NOWHERE;
  }
  return crossing;
}

// Fills each page's index with the position of each length, and of their end. One block per page.
KERNEL(plain_index, Pages, INDEX_THREADS) {
  __shared__ Crossing crossings[INDEX_THREADS];
  __shared__ u32 values_before[INDEX_THREADS];
  const Page& page = args.pages[blockIdx.x];
  if (__syncthreads_or(page.outcome->fault != NO_FAULT)) return;
  const Chain chain = {page.values, page.size};
  const u32 t = threadIdx.x, count = page.count;
  const u32 segments = min(count / VALUES_PER_SEGMENT + 1, INDEX_THREADS);
  const u32 length = (chain.size / segments + 4) & ~3u;
  auto boundary = [&](u32 segment) { return u32(min(u64(segment) * length, u64(chain.size))); };
  const u32 from = boundary(t), stop = boundary(t + 1);

  crossings[t] = cross(chain, t ? chain.guess_start(from, stop) : 0, stop);
  values_before[t] = NOWHERE;
  __syncthreads();

  // Wrong guesses tend to merge with the true chain, so a neighbour's exit is a better guess.
  const u32 entry = t ? crossings[t - 1].exit : 0;
  __syncthreads();
  if (entry < stop && entry != crossings[t].entry) crossings[t] = cross(chain, entry, stop);
  __syncthreads();

  u32* const starts = global((u32*)page.index);
  if (t == 0) {
    u32 total = 0;
    for (u32 at = 0; at < chain.size && total < count;) {
      const u32 segment = at / length;
      if (crossings[segment].entry != at)
        crossings[segment] = cross(chain, at, boundary(segment + 1));
      values_before[segment] = total;
      total += crossings[segment].values;
      at = crossings[segment].exit;
    }
    if (total < count) fail(page, TOO_FEW_VALUES);
    starts[0] = 0;
  }
  __syncthreads();

  const u32 first = values_before[t];
  if (first == NOWHERE) return;
  const u32 last = min(first + crossings[t].values, count);
  for (u32 index = first, at = crossings[t].entry; index < last;)
    starts[++index] = at = chain.after(at);
}

// ---- Decoding ----------------------------------------------------------------------------------

struct PlainBytes {
  const u8* bytes;
  const u32* starts;

  METHOD PlainBytes(const Page& page, const Tile&)
      : bytes(page.values), starts((const u32*)page.index) {}
  METHOD Span at(u32 index) const { return prefixed_span(starts, index); }
  METHOD void finish(const Page&) const {}
};

KERNEL(plain_measure_bytes, Pages, TASK_THREADS) { measure_bytes<PlainBytes>(args); }
KERNEL(plain_write_bytes, ByteTasks, 32, 32) { write_bytes<PlainBytes>(args); }

// Mirrors src/encodings/parquet/plain.rs.
struct PlainPages {
  Pages pages;
  u64 are_expanded;
};

// One task per tile.
KERNEL(plain_decode, PlainPages, TASK_THREADS) {
  Task task;
  if (!find_tile(args.pages, task)) return;
  const Page& page = args.pages.pages[task.page];
  if (args.are_expanded && expands_in_place(page)) return;
  const Tile tile(page, task.number);
  const u8* const values = args.are_expanded ? expanded(page) : page.values;
  if (page.conversion == BOOLEAN) {
    if ((page.count + 7) / 8 > page.size) return fail(page, TOO_FEW_VALUES);
    return place_booleans(page.output, tile,
                          [&](u32 index) { return __ldg(values + index / 8) >> index % 8 & 1; });
  }

  const u32 width = args.are_expanded ? expanded_width(page) : page.stored_width;
  const u64 needed = u64(page.count) * width, size = args.are_expanded ? needed : page.size;
  if (needed > size) return fail(page, TOO_FEW_VALUES);
  // Some writers put a length before each fixed-length array. The stock reader sorts those out.
  const bool fixed_length_arrays = page.conversion == VERBATIM ||
                                   page.conversion == BIG_ENDIAN_INTEGER ||
                                   page.conversion == DAYS_AND_MILLISECONDS;
  if (width && fixed_length_arrays && needed != size) return fail(page, IRREGULAR_SIZE);

  const PlainBytes prefixed(page, tile);
  place_converted(page, tile, [&](u32 index) {
    if (width) return Stored{values + u64(index) * width, width};
    const Span span = prefixed.at(index);
    return Stored{values + span.at, span.size};
  });
}
