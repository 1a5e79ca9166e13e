// A DELTA_BINARY_PACKED stream: a first value, then blocks of deltas. A block has its least delta,
// a bit width per miniblock, and the miniblocks, each a multiple of 32 deltas.
//
// A block's position depends on all before it, so one warp describes the next groups of 32 deltas,
// whatever the blocks' shape. All warps then unpack and add them up.
#pragma once

#include "bits.cuh"
#include "warp.cuh"

constexpr u32 DELTA_THREADS = 256, DELTA_WARPS = DELTA_THREADS / 32;
constexpr u32 GROUPS_PER_WARP = 8, GROUPS = DELTA_WARPS * GROUPS_PER_WARP;

// In place of a position, for a stream that is not valid. It is beyond any page.
constexpr u64 INVALID = ~0ull;

struct Group {
  u64 least;
  u32 at, width;
};

// Of values of BITS bits, which nothing in it may exceed.
template <u32 BITS>
class DeltaStream {
 public:
  bool is_valid = true;
  u64 first;

  METHOD DeltaStream(const u8* bytes, u32 size, u32 count) : bytes(bytes), size(size) {
    const u64 block = varint(), parts = varint(), total = varint();
    first = signed_varint();
    is_valid &= total == count && block && block < 1u << 31 && block % 128 == 0 && parts &&
                parts <= block / 32 && u32(block / 32) % u32(parts) == 0;
    miniblocks = parts, per_block = in_block = block / 32;
    per_miniblock = is_valid ? per_block / miniblocks : 1;
  }

  // Describes the groups of up to 32 * GROUPS of the `left` deltas. One whole warp calls this.
  METHOD void describe(Group* groups, u32 left) {
    prefetch_bits(bit_address(bytes + at), 8 * min(size - at, 16384u));
    const u32 wanted = min((left + 31) / 32, GROUPS);
    for (u32 filled = 0; filled < wanted && is_valid;) {
      if (in_block == per_block) {
        least = signed_varint();
        is_valid &= miniblocks <= size - at;
        widths = at, at += miniblocks, in_block = 0;
      }
      const u32 taken = min(min(wanted - filled, per_block - in_block), 32u);
      const bool is_mine = is_valid && lane_id() < taken;
      const u32 width =
          is_mine ? __ldg(bytes + widths + (in_block + lane_id()) / per_miniblock) : 0;
      const u32 through = warp_scan(width), start = at + 4 * (through - width);
      if (is_mine) groups[filled + lane_id()] = {least, start, width};
      // Like other readers, allows a last miniblock that is cut short after its values.
      const u32 needed = min(left - 32 * (filled + lane_id()), 32u);
      is_valid &= !__any_sync(ALL_LANES,
                              is_mine && (width > BITS || start + (needed * width + 7) / 8 > size));
      at += 4 * from_lane(through, 31), last_width = from_lane(width, taken - 1);
      in_block += taken, filled += taken;
    }
  }

  // The position after the last miniblock that was described.
  METHOD u64 end() const {
    return at + u64((per_miniblock - in_block % per_miniblock) % per_miniblock) * 4 * last_width;
  }

 private:
  METHOD u64 varint() {
    u64 value = 0;
    u32 byte = 128;
    for (u32 shift = 0; byte >= 128 && shift < 64 && at < size; shift += 7) {
      byte = __ldg(bytes + at++);
      value |= u64(byte & 127) << shift;
    }
    is_valid &= byte < 128;
    return value;
  }

  METHOD u64 signed_varint() {
    const u64 zigzag = varint();
    is_valid &= zigzag <= ~0ull >> (64 - BITS);
    return zigzag >> 1 ^ (0 - (zigzag & 1));
  }

  const u8* bytes;
  u32 size, at = 0;
  u32 miniblocks, per_block, per_miniblock;  // The last two count groups.
  u32 in_block, widths = 0, last_width = 0;
  u64 least = 0;
};

// Decodes a stream of exactly `count` values, at least one, and returns the position after it. The
// whole block calls this, and may read the output afterwards. All sums wrap.
template <class T>
DEVICE u64 decode_deltas(const u8* bytes, u32 size, u32 count, T* output) {
  __shared__ Group groups[GROUPS];
  __shared__ T sums[DELTA_WARPS];
  __shared__ u64 end;
  const u32 warp = threadIdx.x / 32;
  DeltaStream<8 * sizeof(T)> stream(bytes, size, count);
  if (__syncthreads_or(!stream.is_valid)) return INVALID;
  T last = stream.first;
  if (threadIdx.x == 0) output[0] = last;

  for (u32 done = 1; done < count; done += 32 * GROUPS) {
    const u32 left = count - done, first = 32 * GROUPS_PER_WARP * warp;
    if (warp == 0) stream.describe(groups, left);
    if (__syncthreads_or(!stream.is_valid)) return INVALID;

    const Group* const own = groups + GROUPS_PER_WARP * warp;
    T values[GROUPS_PER_WARP], total = 0;
#pragma unroll
    for (u32 i = 0; i < GROUPS_PER_WARP; i++) {
      values[i] = 0;
      if (first + 32 * i + lane_id() < left)
        values[i] =
            load_field(bit_address(bytes + own[i].at) + lane_id() * own[i].width, own[i].width);
    }
#pragma unroll
    for (u32 i = 0; i < GROUPS_PER_WARP; i++) {
      if (first + 32 * i >= left) continue;
      // Without the least delta, the terms are mostly small enough for a scan in 32 bits.
      values[i] = total + warp_scan(values[i]) + T(own[i].least) * (lane_id() + 1);
      total = from_lane(values[i], 31);
    }
    if (lane_id() == 0) sums[warp] = total;
    __syncthreads();

    T before = 0;
#pragma unroll
    for (u32 other = 0; other < DELTA_WARPS; other++) {
      if (other == warp) before = last;
      last += sums[other];
    }
#pragma unroll
    for (u32 i = 0; i < GROUPS_PER_WARP; i++) {
      const u32 index = first + 32 * i + lane_id();
      if (index < left) output[done + index] = before + values[i];
    }
  }
  if (threadIdx.x == 0) end = stream.end();
  __syncthreads();
  return end;
}
