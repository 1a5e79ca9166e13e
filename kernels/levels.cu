// Definition levels of flat columns: one bit a row, which is the validity bitmap.

#include "include/page.cuh"
#include "include/runs.cuh"

// Writes one tile's validity, and returns how many of its rows hold a value.
DEVICE u32 write_validity(const Page& page, const u8* levels, u32 number) {
  const TileRows tile(page.first_row, page.rows, number);
  RunCursor cursor(levels, 1, checkpoint_for(page.level_index, tile.in_page, page.rows));
  u32* const words = global(page.validity) + tile.base / 32;
  u32 values = 0;
  for (u32 row = tile.begin; row < tile.end;) {
    const u32 count = min(32 - row % 32, tile.end - row);
    const u32 bits = cursor.flags(tile.in_page + row - tile.begin, count);
    store_bits(words + row / 32, bits << row % 32, low_bits(count) << row % 32);
    values += __popc(bits);
    row += count;
  }
  return values;
}

// Leaves each page with `values`, `size` and `count` describing its values alone. One warp per
// page; after the runs are indexed, one lane per tile.
KERNEL(levels_decode, Pages, TASK_THREADS) {
  Page* page = page_of_warp(args);
  if (!page || !page->level_index) return;
  const u8* levels = page->levels;
  u32 levels_size = page->levels_size, prefix = 0;
  if (!levels) {
    if (page->size < 4) return fail(*page, BAD_LEVELS);
    levels = page->values + 4, levels_size = load_u32(page->values);
    if (levels_size > page->size - 4) return fail(*page, BAD_LEVELS);
    prefix = 4 + levels_size;
  }
  if (!index_runs(levels, levels_size, 1, page->rows, (Checkpoint*)page->level_index, false))
    return fail(*page, BAD_LEVELS);
  __syncwarp();

  u32 total = 0;
  for (u32 first = 0; first < page->tiles; first += 32) {
    const u32 tile = first + lane_id();
    const u32 values = tile < page->tiles ? write_validity(*page, levels, tile) : 0;
    const u32 end = total + warp_scan(values);
    if (tile < page->tiles) page->tile_values[tile] = end - values;
    total = from_lane(end, 31);
  }
  if (lane_id() != 0) return;
  if (total > page->count) return fail(*page, BAD_LEVELS);
  page->values += prefix, page->size -= prefix;
  page->count = page->outcome->values = total;
}
