// Scans by a whole block. All its threads must call them together.
#pragma once

#include "warp.cuh"

template <class T>
struct Scanned {
  T before, total;
};

// Combines the values of the threads in order, starting from `none`. T is a struct of words. A
// barrier must come between two calls from the same place.
template <u32 THREADS, class T, class Combine>
DEVICE Scanned<T> block_scan(T value, T none, Combine combine) {
  __shared__ T of_warp[THREADS / 32];
  auto from_below = [](T value, u32 step) {
#pragma unroll
    for (u32 i = 0; i < sizeof(T) / 4; i++)
      ((u32*)&value)[i] = __shfl_up_sync(ALL_LANES, ((u32*)&value)[i], step);
    return value;
  };
#pragma unroll
  for (u32 step = 1; step < 32; step *= 2) {
    const T below = from_below(value, step);
    if (lane_id() >= step) value = combine(below, value);
  }
  if (lane_id() == 31) of_warp[threadIdx.x / 32] = value;
  value = from_below(value, 1);
  __syncthreads();
  Scanned<T> result = {none, none};
#pragma unroll
  for (u32 warp = 0; warp < THREADS / 32; warp++) {
    if (warp == threadIdx.x / 32) result.before = result.total;
    result.total = combine(result.total, of_warp[warp]);
  }
  if (lane_id()) result.before = combine(result.before, value);
  return result;
}

template <u32 THREADS>
DEVICE Scanned<uint2> block_sums(u32 x, u32 y) {
  return block_scan<THREADS>(uint2{x, y}, uint2{},
                             [](uint2 a, uint2 b) { return uint2{a.x + b.x, a.y + b.y}; });
}
