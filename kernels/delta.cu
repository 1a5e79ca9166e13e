// DELTA_BINARY_PACKED integers.

#include "include/deltas.cuh"
#include "include/expansion.cuh"

// One block per page.
KERNEL(delta_expand, Pages, DELTA_THREADS) {
  const Page& page = args.pages[blockIdx.x];
  if (__syncthreads_or(page.outcome->fault != NO_FAULT) || page.count == 0) return;
  const u64 end = page.stored_width == 4
                      ? decode_deltas(page.values, page.size, page.count, (u32*)expanded(page))
                      : decode_deltas(page.values, page.size, page.count, (u64*)expanded(page));
  if (end == INVALID) fail(page, BAD_DELTAS);
}
