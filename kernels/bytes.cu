// The steps of writing byte arrays that are the same for every encoding.

#include "include/bytes.cuh"

// Turns each page's tile sizes into positions, and reports their total. One warp per page.
KERNEL(bytes_scan, Pages, TASK_THREADS) {
  const Page* page = page_of_warp(args);
  if (!page || !page->tile_bytes) return;
  const u64 total = warp_scan_in_place(page->tile_bytes, page->tiles);
  if (lane_id() == 0) page->outcome->bytes = total;
}

// Validates the bytes written for pages of text that is not all ASCII. One task per window.
KERNEL(bytes_check_utf8, ByteTasks, TASK_THREADS) {
  Task task;
  if (!find_task(args.pages, task)) return;
  const Page& page = args.pages.pages[task.page];
  if (!page.outcome->non_ascii) return;
  const u8* const text = args.sinks[task.page].data + args.sinks[task.page].start;
  const i64 size = page.outcome->bytes;
  const i64 from = i64(task.number) * WINDOW, to = min(from + WINDOW, size);
  for (i64 block = from - i64(u64(text) % 16) + 16 * lane_id(); block < to; block += 16 * 32) {
    if (is_ascii(__ldg((const uint4*)(text + block)))) continue;
    if (!is_utf8(text, max(block, from), min(block + 16, to), size)) fail(page, BAD_UTF8);
  }
}
