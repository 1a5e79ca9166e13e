// Scans and searches by a whole warp. All 32 lanes must call them together.
#pragma once

#include "base.cuh"

constexpr u32 ALL_LANES = 0xffffffffu;

// The block size of kernels that give each warp a task of its own.
constexpr u32 TASK_THREADS = 128;

DEVICE u32 lane_id() { return threadIdx.x % 32; }
DEVICE u32 warp_task() { return blockIdx.x * (blockDim.x / 32) + threadIdx.x / 32; }

// How many lanes below this one have their bit set.
DEVICE u32 rank_in(u32 lanes) { return __popc(lanes & ((1u << lane_id()) - 1)); }

template <class T>
DEVICE T from_lane(T value, u32 lane) {
  return __shfl_sync(ALL_LANES, value, lane);
}

// Inclusive sum within each group of WIDTH lanes.
template <u32 WIDTH = 32>
DEVICE u32 warp_scan(u32 value) {
#pragma unroll
  for (u32 step = 1; step < WIDTH; step *= 2) value = add_lane_below<WIDTH>(value, step);
  return value;
}

DEVICE u64 warp_scan(u64 value) {
  if (__all_sync(ALL_LANES, value < 1u << 27)) return warp_scan(u32(value));
#pragma unroll 1
  for (u32 step = 1; step < 32; step *= 2) {
    const u64 below = __shfl_up_sync(ALL_LANES, value, step);
    if (lane_id() >= step) value += below;
  }
  return value;
}

template <class T>
DEVICE T warp_sum(T value) {
  return from_lane(warp_scan(value), 31);
}

// Replaces each of `count` numbers by the sum of those before it. Appends and returns the total.
template <class T>
DEVICE T warp_scan_in_place(T* numbers, u32 count) {
  T total = 0;
  for (u32 at = lane_id(); at - lane_id() <= count; at += 32) {
    const T number = at < count ? numbers[at] : 0, end = total + warp_scan(number);
    if (at <= count) numbers[at] = end - number;
    total = from_lane(end, 31);
  }
  return total;
}

// The last index whose entry is at most `key`. The first entry must be.
template <class T>
DEVICE u32 warp_search(const T* sorted, u32 count, T key) {
  u32 first = 0;
  while (count > 1) {
    const u32 stride = (count + 31) / 32, probe = lane_id() * stride;
    const u32 reached = __ballot_sync(ALL_LANES, probe < count && sorted[first + probe] <= key);
    const u32 skipped = (__popc(reached) - 1) * stride;
    first += skipped;
    count = min(stride, count - skipped);
  }
  return first;
}

// The lanes on the chain that starts at lane 0, where a `successor` of 32 ends it.
DEVICE u32 chain_of_lanes(u32 successor) {
  u32 reached = 1u << lane_id();
#pragma unroll
  for (u32 doubling = 0; doubling < 5; doubling++) {
    const u32 more = from_lane(reached, successor), further = from_lane(successor, successor);
    if (successor < 32) reached |= more, successor = further;
  }
  return from_lane(reached, 0);
}
