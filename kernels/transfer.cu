// Moves small tables between pinned memory and the device. A copy engine would make them queue
// behind megabytes of uploads.

#include "include/base.cuh"

constexpr u32 THREADS = 256;
constexpr u32 MAX_TRANSFERS = 16;

struct Transfer {
  uint4* target;
  const uint4* source;  // Null for zeros.
  u64 blocks_of_16;
};

struct Transfers {
  Transfer list[MAX_TRANSFERS];
  u64 count;
};

// The grid is a multiple of `count`, and its blocks take the transfers in turn.
KERNEL(transfer_tables, Transfers, THREADS) {
  const u32 count = args.count;
  const Transfer transfer = args.list[blockIdx.x % count];
  const u64 stride = u64(gridDim.x / count) * THREADS;
  for (u64 i = u64(blockIdx.x / count) * THREADS + threadIdx.x; i < transfer.blocks_of_16;
       i += stride)
    transfer.target[i] = transfer.source ? transfer.source[i] : uint4{};
}
