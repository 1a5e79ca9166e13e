// Writes byte arrays, in two launches with a read-back between them: the first measures each tile,
// and once the host has made room the second writes offsets or views and copies the bytes.
//
// An encoding supplies a class built from a page and a tile, with `bytes` (where all its values
// lie) and `Span at(index)`, which each lane calls with rising indices.
#pragma once

#include "page.cuh"
#include "utf8.cuh"

// A tile's warp copies at most two windows of bytes. Each further window has a warp of its own, so
// that long values keep the GPU as busy as short ones.
constexpr u32 WINDOW = 1u << 15;

// The mean length up to which a tile's values are copied a lane each.
constexpr u32 SHORT_VALUE = 48;

// A view's position is split at this bit into a buffer's index and an offset within it.
constexpr u32 VIEW_BUFFER_BITS = 30;

struct Span {
  u32 at, size;
};

// Where a page's bytes go: `start` bytes into the column's `data`.
struct Sink {
  u8* data;
  u64 start;
};

struct ByteTasks {
  Pages pages;
  const Sink* sinks;
};

// Entry `index` of length-prefixed values, given the position of each prefix and of their end.
DEVICE Span prefixed_span(const u32* starts, u32 index) {
  const u32 at = __ldg(starts + index) + 4;
  return {at, __ldg(starts + index + 1) - at};
}

// One task per tile.
template <class Source>
DEVICE void measure_bytes(const Pages& pages) {
  Task task;
  if (!find_tile(pages, task)) return;
  const Page& page = pages.pages[task.page];
  Tile tile(page, task.number);
  Source source(page, tile);
  u64 total = 0;
  auto add_up = [&](auto rows) {
#pragma unroll 4
    for (u32 step = 0; step < TILE_STEPS; step++) {
      const Row row = rows.row(step);
      if (row.valid) total += source.at(row.index).size;
    }
  };
  DenseTile::fits(page, tile) ? add_up(DenseTile{tile.base, tile.first_value}) : add_up(tile);
  total = warp_sum(total);
  if (lane_id() == 0) page.tile_bytes[task.number] = total;
  source.finish(page);
}

DEVICE uint4 make_view(const u8* bytes, u32 size, u64 position) {
  const u32 kept = size > INLINE_BYTES ? 4 : size;
  const uint4 head = kept ? splice(load_16_bytes(u64(bytes), 0, kept), uint4{}, kept) : uint4{};
  if (size <= INLINE_BYTES) return {size, head.x, head.y, head.z};
  return {size, head.x, u32(position >> VIEW_BUFFER_BITS),
          u32(position) & low_bits(VIEW_BUFFER_BITS)};
}

// 32-bit offsets wrap past 4 GiB; the host then splits the column and rebuilds them.
DEVICE void write_row(u8* output, u32 width, u32 row, const u8* bytes, u32 size, u64 end) {
  if (width == 4) {
    ((u32*)output)[row + 1] = u32(end);
  } else if (width == 8) {
    ((u64*)output)[row + 1] = end;
  } else {
    ((uint4*)output)[row] = make_view(bytes, size, end - size);
  }
}

// The non-empty values that overlap the bytes which one warp copies. Byte `p` of those, before
// `ends[i]` and not before `ends[i - 1]`, is at `shifts[i] + p` in the source.
struct alignas(16) Pieces {
  int shifts[TILE_ROWS];
  u16 ends[TILE_ROWS];
};

// Each lane writes aligned 16-byte blocks of the output, so that stores are wide and coalesced.
// Blocks inside one value come first; then each lane assembles one in which a value ends. Returns
// whether this lane saw only ASCII.
DEVICE bool copy_pieces(const Pieces& pieces, u32 count, const u8* source, u8* target, int size) {
  const int skew = u64(target) % 16;
  bool ascii = true;
  auto address = [&](u32 piece, int block) {
    return u64(source) + i64(pieces.shifts[piece]) + block;
  };
  for (u32 first = 0; first < count; first += 32) {
    const u32 mine = first + lane_id();
    const int start = mine == 0 ? 0 : mine < count ? pieces.ends[mine - 1] : size;
    const int stop = mine < count ? pieces.ends[mine] : size;

    // The whole blocks of these 32 values, numbered through.
    const int lowest = (start + skew + 15) / 16, whole = max((stop + skew) / 16 - lowest, 0);
    const u32 through = warp_scan(u32(whole)), total = from_lane(through, 31);
    const int to_block = 16 * (lowest - int(through - whole)) - skew;
    const int shift = mine < count ? pieces.shifts[mine] : 0;
    for (u32 number = lane_id(); number - lane_id() < total;) {
      constexpr u32 BATCH = 4;
      int blocks[BATCH];
      uint4 loaded[BATCH];
#pragma unroll
      for (u32 i = 0; i < BATCH; i++, number += 32) {
        // Lanes past the end repeat the last block.
        const u32 taken = min(number, total - 1);
        u32 owner = 0;
#pragma unroll
        for (u32 step = 16; step; step /= 2)
          if (from_lane(through, owner + step - 1) <= taken) owner += step;
        blocks[i] = from_lane(to_block, owner) + 16 * taken;
        loaded[i] = load_16_bytes(u64(source) + i64(from_lane(shift, owner)) + blocks[i], 0, 16);
      }
#pragma unroll
      for (u32 i = 0; i < BATCH; i++) {
        *(uint4*)(target + blocks[i]) = loaded[i];
        ascii &= is_ascii(loaded[i]);
      }
    }

    auto assemble = [&](int block) {
      const int begin = max(block, 0), end = min(block + 16, size);
      uint4 bytes = {};
      for (int at = begin, piece = mine; at < end; piece++) {
        const int until = min(int(pieces.ends[piece]), end);
        const uint4 more = load_16_bytes(address(piece, block), at - block, until - block);
        bytes = splice(bytes, more, at - block), at = until;
      }
      if (end - block < 16) bytes = splice(bytes, uint4{}, end - block);
      store_16_bytes(target + block, bytes, begin - block, end - block);
      ascii &= is_ascii(bytes);
    };
    // A block belongs to the value that holds its first byte.
    const int last = (stop + skew) / 16 * 16 - skew;
#pragma unroll 1
    for (int block = mine == 0 && skew ? -skew : last;
         block >= start || (mine == 0 && block < 0);) {
      if (block < stop) assemble(block);
      if (block == last) break;
      block = last;
    }
    __syncwarp();
  }
  return ascii;
}

// `bytes_check_utf8` checks the page's text as a whole; here, no value may start inside a
// character.
DEVICE void check_first_bytes(const Page& page, const Pieces& pieces, u32 first, u32 count,
                              const u8* source) {
  for (u32 i = first + lane_id(); i < count; i += 32)
    if (is_continuation(__ldg(source + pieces.shifts[i] + (i ? pieces.ends[i - 1] : 0))))
      fail(page, BAD_UTF8);
}

// Output that lanes assemble a value each, and then store together.
class Stage {
 public:
  static constexpr u32 BLOCKS = sizeof(Pieces) / 16, CAPACITY = 16 * (BLOCKS - 1);
  u32 size = 0;
  bool ascii = true;

  METHOD Stage(uint4* blocks, u8* target) : blocks(blocks), target(target) {}

  // Adds each lane's value, `at` bytes after those staged. A word is stored whole by the value that
  // holds its first byte, and values that start inside it then store their bytes over it.
  // Returns the value's first byte, or zero.
  METHOD u32 add(u32 at, const u8* bytes, u32 length) {
    at += size + u64(target) % 16;
    const u32 head = -at % 4, skew = u64(bytes) % 4, shift = skew + head;
    const u32* words = (const u32*)(bytes - skew);
    u32 low = length ? __ldg(words) : 0, high = skew + length > 4 ? __ldg(words + 1) : 0;
    const u32 first = __funnelshift_r(low, high, 8 * skew);
    u32* staged = (u32*)blocks + (at + 3) / 4;
    int left = length - head;
    const bool skips = shift >= 4;
    words += skips, low = skips ? high : low;
    if (skips && left > 0) high = __ldg(words + 1);
#pragma unroll 1
    for (; left > 0; left -= 16, words += 4, staged += 4) {
      u32 loaded[6] = {low, high};
#pragma unroll
      for (int i = 1; i <= 4; i++) loaded[i + 1] = left > 4 * i ? __ldg(words + i + 1) : 0;
#pragma unroll
      for (int i = 0; i < 4; i++)
        if (left > 4 * i) staged[i] = __funnelshift_r(loaded[i], loaded[i + 1], 8 * shift);
      low = loaded[4], high = loaded[5];
    }
    __syncwarp();
#pragma unroll
    for (u32 i = 0; i < 3; i++)
      if (i < min(head, length)) ((u8*)blocks)[at + i] = first >> 8 * i;
    return first & 255;
  }

  METHOD void flush() {
    __syncwarp();
    const u32 skew = u64(target) % 16, end = skew + size;
    for (u32 at = 16 * lane_id(); size && at < end; at += 16 * 32) {
      uint4 bytes = blocks[at / 16];
      if (at == 0 || end - at < 16)
        bytes = splice(splice(uint4{}, bytes, at ? 0 : skew), uint4{}, end - at);
      store_16_bytes(target - skew + at, bytes, at ? 0 : skew, min(end - at, 16u));
      ascii &= is_ascii(bytes);
    }
    target += size, size = 0;
    __syncwarp();
  }

  // For a step whose values do not fit. The stage must be empty.
  METHOD void bypass(const u8* source, Span mine) {
    for (u32 lane = 0; lane < 32; lane++) {
      const u32 at = from_lane(mine.at, lane), length = from_lane(mine.size, lane);
      for (u32 i = lane_id(); i < length; i += 32)
        ascii &= (target[i] = __ldg(source + at + i)) < 128;
      target += length;
    }
  }

 private:
  uint4* blocks;
  u8* target;
};

// Writes a tile of at most one window. Short values are cheaper to copy a lane each than to search.
template <bool CHECKS_STARTS, class AnyTile, class Source>
DEVICE void write_short_values(const Page& page, AnyTile tile, u32 width, Source& source, Sink sink,
                               uint4* blocks) {
  u8* const output = global(page.output) + tile.base * width;
  const bool is_text = page.conversion == TEXT;
  Stage stage(blocks, global(sink.data) + sink.start);
  bool splits_character = false;
#pragma unroll 2
  for (u32 step = 0; 32 * step < tile.end; step++) {
    const Row row = tile.row(step);
    const Span span = row.valid ? source.at(row.index) : Span{};
    const u8* const bytes = source.bytes + span.at;
    const u32 end = warp_scan(span.size), total = from_lane(end, 31);
    if (tile.holds(row.number))
      write_row(output, width, row.number, bytes, span.size, sink.start + end);
    sink.start += total;

    if (stage.size + total > Stage::CAPACITY) stage.flush();
    if (total > Stage::CAPACITY) {
      stage.bypass(source.bytes, span);
      splits_character |= span.size && is_continuation(__ldg(bytes));
    } else {
      splits_character |= is_continuation(stage.add(end - span.size, bytes, span.size));
      stage.size += total;
    }
  }
  stage.flush();
  if (is_text && !stage.ascii) page.outcome->non_ascii = 1;
  if (CHECKS_STARTS && is_text && splits_character) fail(page, BAD_UTF8);
}

// One task per tile, then one per window of the page's bytes. They differ so much in length that
// each warp is a block of its own. Without CHECKS_STARTS, the encoding itself must make sure that
// no text starts inside a character.
template <class Source, bool CHECKS_STARTS = true>
DEVICE void write_bytes(const ByteTasks& tasks) {
  __shared__ Pieces pieces;
  Task task;
  if (!find_task(tasks.pages, task)) return;
  const Page& page = tasks.pages.pages[task.page];
  const bool owns_rows = task.number < page.tiles;
  const u64 window = u64(task.number - page.tiles) * WINDOW;
  if (!owns_rows && window >= page.tile_bytes[page.tiles]) return;
  const u32 number = owns_rows ? task.number : warp_search(page.tile_bytes, page.tiles, window);
  const u64 tile_start = page.tile_bytes[number];
  const u64 owner_stop = (tile_start + 2 * WINDOW - 1) / WINDOW * WINDOW;
  if (!owns_rows && window < owner_stop) return;
  const u64 from = owns_rows ? tile_start : window;
  const u64 to = min(owns_rows ? owner_stop : window + WINDOW, page.tile_bytes[number + 1]);

  const Sink sink = tasks.sinks[task.page];
  const u32 width = page.width;
  const int size = to - from;

  Tile tile(page, number);
  Source source(page, tile);
  u8* const output = global(page.output) + tile.base * width;
  if (owns_rows && tile.base + tile.begin == 0 && width < 16 && lane_id() < width)
    output[lane_id()] = 0;
  if (page.tile_bytes[number + 1] - tile_start <=
      min(WINDOW, SHORT_VALUE * (tile.end - tile.begin))) {
    const Sink own = {sink.data, sink.start + from};
    if (width == 4 && DenseTile::fits(page, tile))
      return write_short_values<CHECKS_STARTS>(page, DenseTile{tile.base, tile.first_value}, 4,
                                               source, own, (uint4*)&pieces);
    return write_short_values<CHECKS_STARTS>(page, tile, width, source, own, (uint4*)&pieces);
  }
  u32 count = 0;
  bool starts_earlier = false;
  i64 position = tile_start - from;
  for (u32 step = 0; 32 * step < tile.end && (owns_rows || position < size); step++) {
    const Row row = tile.row(step);
    const Span span = row.valid ? source.at(row.index) : Span{};
    const i64 end = position + warp_scan(u64(span.size)), start = end - span.size;
    position = from_lane(end, 31);
    if (owns_rows && tile.holds(row.number))
      write_row(output, width, row.number, source.bytes + span.at, span.size,
                sink.start + from + end);
    const bool overlaps = span.size && start < size && end > 0;
    const u32 overlapping = __ballot_sync(ALL_LANES, overlaps);
    if (overlaps) {
      pieces.shifts[count + rank_in(overlapping)] = span.at - start;
      pieces.ends[count + rank_in(overlapping)] = min(end, i64(size));
      starts_earlier |= start < 0;
    }
    count += __popc(overlapping);
  }
  __syncwarp();
  if (size == 0) return;

  const bool ascii =
      copy_pieces(pieces, count, source.bytes, global(sink.data) + sink.start + from, size);
  if (page.conversion != TEXT || __all_sync(ALL_LANES, ascii)) return;
  if (lane_id() == 0) page.outcome->non_ascii = 1;
  if (CHECKS_STARTS)
    check_first_bytes(page, pieces, __any_sync(ALL_LANES, starts_earlier), count, source.bytes);
}
