// BYTE_STREAM_SPLIT: the first byte of every value, then the second of every value, and so on.

#include "include/expansion.cuh"

// One task per tile. Lanes take words of the output in turn, whatever the values' width.
KERNEL(split_expand, Pages, TASK_THREADS) {
  Task task;
  if (!find_tile(args, task)) return;
  const Page& page = args.pages[task.page];
  const u32 width = page.stored_width, stride = page.size / width;
  if (page.size % width || stride < page.count) return fail(page, TOO_FEW_VALUES);
  const Share share(page, task.number);
  const u8* const streams = page.values + share.first;
  u32* const words = (u32*)(expanded(page) + share.first * width);
#pragma unroll 2
  for (u32 at = 4 * lane_id(); at < share.count * width; at += 4 * 32) {
    u32 value = at / width, stream = at % width, word = 0;
#pragma unroll
    for (u32 i = 0; i < 4; i++) {
      // After the last value, this reads at most three bytes of the page's slack.
      word |= u32(__ldg(streams + stream * stride + value)) << 8 * i;
      if (++stream == width) stream = 0, value++;
    }
    words[at / 4] = word;
  }
}
