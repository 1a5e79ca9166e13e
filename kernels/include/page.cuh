// Pages as the host describes them (src/registry/pages.rs), and their division into tiles.
//
// A tile is one warp's share of a page. Tiles end at multiples of TILE_ROWS of the output, not of
// the page, so that stores are aligned and validity words are whole. In a nested column, a page's
// rows are its slots in the leaf; see kernels/nesting.cu.
#pragma once

#include "bits.cuh"
#include "warp.cuh"

constexpr u32 TILE_ROWS = 512;
constexpr u32 TILE_STEPS = TILE_ROWS / 32;

// How a stored value becomes an output value. Mirrors src/describe/layout.rs.
enum Conversion : u32 {
  BOOLEAN,
  INTEGER,  // Little-endian, truncated or sign-extended. Floats pass through unchanged.
  DAYS_TO_MILLISECONDS,
  BIG_ENDIAN_INTEGER,
  VERBATIM,
  INT96_SECONDS,
  INT96_MILLISECONDS,
  INT96_MICROSECONDS,
  INT96_NANOSECONDS,
  BINARY,  // `width` tells 32-bit offsets, 64-bit offsets and views apart.
  TEXT,
  DAYS_AND_MILLISECONDS,  // The last eight of an interval's twelve bytes.
  CODE,                   // A dictionary code becomes `first_code` plus that.
  NOTHING,
};

struct Outcome {
  u32 fault;
  u32 values;        // Rows that are not null.
  u64 bytes;         // Total length of the byte arrays.
  u32 out_of_range;  // Dictionary codes at non-null rows that have no entry.
  u32 non_ascii;
  u32 rows, unused;  // Rows that start in a page of a nested column.
};

struct Page {
  const u8* values;  // Until `levels_decode` has run, starts with the levels if `levels` is null.
  const u8* levels;
  u8* output;     // The column's values, offsets or views. Null for a dictionary left in place.
  u32* validity;  // The column's bitmap, or null if it is required.
  const Page* dictionary;
  Outcome* outcome;
  void* level_index;
  void* index;       // The encoding's own scratch memory.
  u32* tile_values;  // Values before each tile.
  u64* tile_bytes;   // Bytes in each tile, then, after `bytes_scan`, before it and after the last.
  u64 first_row;
  u32 rows;
  u32 count;  // Values stored. Until `levels_decode` has run, the most that the header allows.
  u32 size, levels_size;
  u32 stored_width, width;  // In bytes. A stored width of zero means length-prefixed.
  Conversion conversion;
  u32 tiles;
  u32 first_code, unused;  // For a dictionary: the entries of the column's earlier ones.
};
static_assert(sizeof(Page) == 128 && sizeof(Outcome) == 32, "must match the host's layout");

// The pages of a launch, each with a number of tasks.
struct Pages {
  Page* pages;
  const u32* first_tasks;
  u32 count, tasks;
};

DEVICE void fail(const Page& page, Fault fault) { record_fault(&page.outcome->fault, fault); }

DEVICE bool is_faulty(const Page& page) {
  return page.outcome->fault != NO_FAULT || (page.dictionary && page.dictionary->outcome->fault);
}

// The same answer for the whole warp, although another warp may fail the page at any time.
DEVICE bool has_failed(const Page& page) { return __any_sync(ALL_LANES, is_faulty(page)); }

// For kernels with a warp per page: this warp's, or null if it has nothing to do.
DEVICE Page* page_of_warp(const Pages& pages) {
  if (warp_task() >= pages.count) return nullptr;
  Page* page = pages.pages + warp_task();
  return has_failed(*page) ? nullptr : page;
}

struct Task {
  u32 page, number;
};

// For kernels with a warp per task: finds this warp's, unless it has nothing to do.
DEVICE bool find_task(const Pages& pages, Task& task) {
  if (warp_task() >= pages.tasks) return false;
  task.page = warp_search(pages.first_tasks, pages.count, warp_task());
  task.number = warp_task() - pages.first_tasks[task.page];
  return !has_failed(pages.pages[task.page]);
}

// The same with a task per tile. A nested page may have fewer tiles than the host made room for.
DEVICE bool find_tile(const Pages& pages, Task& task) {
  return find_task(pages, task) && task.number < pages.pages[task.page].tiles;
}

// The rows of a tile that belong to its page.
struct TileRows {
  u64 base;  // A multiple of TILE_ROWS. The rest count from it.
  u32 begin, end;
  u32 in_page;  // The page's row at `begin`.

  METHOD TileRows(u64 first_row, u32 rows, u32 number) {
    const u32 lead = first_row % TILE_ROWS, skipped = number * TILE_ROWS;
    base = first_row - lead + skipped;
    begin = number ? 0 : lead;
    end = min(TILE_ROWS, lead + rows - skipped);
    in_page = skipped + begin - lead;
  }

  METHOD bool holds(u32 row) const { return row - begin < end - begin; }
  METHOD u32 mask(u32 word) const {
    return low_bits(end - 32 * word) & ~low_bits(begin - 32 * word);
  }
};

// One lane's row at one step through a tile.
struct Row {
  u32 number;  // Within the tile.
  bool valid;
  u32 index;  // Among the page's stored values.
};

class Tile : public TileRows {
 public:
  u32 first_value;

  METHOD Tile(const Page& page, u32 number) : TileRows(page.first_row, page.rows, number) {
    const bool has_nulls = page.count < page.rows;
    first_value = has_nulls ? page.tile_values[number] : in_page;
    validity = mask(lane_id());
    if (has_nulls && validity) validity &= page.validity[base / 32 + lane_id()];
    next_value = first_value;
  }

  // The whole warp calls this for each step in order.
  METHOD Row row(u32 step) {
    const u32 valid = from_lane(validity, step), index = next_value + rank_in(valid);
    next_value += __popc(valid);
    return {32 * step + lane_id(), bool(valid >> lane_id() & 1), index};
  }

 private:
  u32 validity;  // Each lane holds the word of one step.
  u32 next_value;
};

// A whole tile without nulls, whose rows take fewer instructions.
struct DenseTile {
  static constexpr u32 end = TILE_ROWS;
  u64 base;
  u32 first_value;

  DEVICE bool fits(const Page& page, const Tile& tile) {
    return page.count == page.rows && tile.end - tile.begin == TILE_ROWS;
  }
  METHOD bool holds(u32) const { return true; }
  METHOD Row row(u32 step) const {
    return {32 * step + lane_id(), true, first_value + 32 * step + lane_id()};
  }
};

// A tile of an array, where null rows have a stored value too: a row's index is its number.
class ArrayTile : public TileRows {
 public:
  // `base` is below `rows`. The bitmap, if there is one, is aligned.
  METHOD ArrayTile(u64 base, u64 rows, const u32* bitmap)
      : TileRows(base, min(rows - base, u64(TILE_ROWS)), 0) {
    validity = mask(lane_id());
    if (bitmap && validity) validity &= bitmap[base / 32 + lane_id()];
  }

  METHOD Row row(u32 step) const {
    const u32 number = 32 * step + lane_id();
    return {number, bool(from_lane(validity, step) >> lane_id() & 1), number};
  }

 private:
  u32 validity;
};
