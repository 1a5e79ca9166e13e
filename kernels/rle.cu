// RLE booleans: a 32-bit length, then runs of one-bit values.

#include "include/place.cuh"
#include "include/runs.cuh"

// One warp per page.
KERNEL(rle_index, Pages, TASK_THREADS) {
  const Page* page = page_of_warp(args);
  if (!page || page->count == 0) return;
  if (page->size < 4) return fail(*page, BAD_RUNS);
  const u32 size = load_u32(page->values);
  if (size > page->size - 4 ||
      !index_runs(page->values + 4, size, 1, page->count, (Checkpoint*)page->index))
    fail(*page, BAD_RUNS);
}

// One task per tile.
KERNEL(rle_decode, Pages, TASK_THREADS) {
  Task task;
  if (!find_tile(args, task)) return;
  const Page& page = args.pages[task.page];
  const Tile tile(page, task.number);
  RunCursor cursor(page.values + 4, 1, checkpoint_for(page.index, tile.first_value, page.count));
  place_booleans(page.output, tile, [&](u32 index) { return cursor.value(index); });
}
