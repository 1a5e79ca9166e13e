// Parquet's hybrid of repeated and bit-packed runs. A run's position depends on all before it, so
// one warp checks the stream and leaves checkpoints; from those, any thread reads any value.
#pragma once

#include "bits.cuh"
#include "warp.cuh"

constexpr u32 CHECKPOINT_VALUES = 256;

// The run that holds a multiple of CHECKPOINT_VALUES: its header's position and its first value.
struct alignas(8) Checkpoint {
  u32 at, first;
};

struct Run {
  bool packed;
  u32 count;    // Capped at 2^31, which is more than a page holds.
  u32 payload;  // Position of the packed values, or of the repeated one.
  u32 next;     // Position of the following header, capped.
};

// Reads at most five bytes, so the caller may check bounds afterwards.
DEVICE Run read_run(const u8* bytes, u32 at, u32 width) {
  u32 byte = __ldg(bytes + at++), header = byte & 127;
  for (u32 shift = 7; byte >= 128 && shift < 35; shift += 7) {
    byte = __ldg(bytes + at++);
    header |= (byte & 127) << shift;
  }
  const u32 length = header >> 1;
  if (header & 1)
    return {true, min(length, 1u << 28) * 8, at, u32(min(at + u64(length) * width, u64(~0u)))};
  return {false, length, at, at + (width + 7) / 8};
}

// Whether the stream holds the `taken` values that are wanted from the run at `at`, whose length
// must fit in 31 bits.
DEVICE bool is_sound(const Run& run, u32 at, u32 taken, const u8* bytes, u32 size, u32 width) {
  if (run.count >> 31 || (run.payload - at == 5 && __ldg(bytes + run.payload - 1) > 15))
    return false;
  if (run.packed) return run.payload + (u64(taken) * width + 7) / 8 <= size;
  return taken && run.next <= size && !(width % 8 && __ldg(bytes + run.next - 1) >> width % 8);
}

// Whether the stream holds `count` values. Each lane reads a header where one might be, and those
// that the true chain passes through count. Short runs put several headers in consecutive bytes;
// after a run of a writer's greatest length, more of that length are likely.
//
// Some writers cut the last run short after its values. arrow-rs allows that, but not in the levels
// of a flat column.
DEVICE bool index_runs(const u8* bytes, u32 size, u32 width, u32 count, Checkpoint* checkpoints,
                       bool may_be_cut = true) {
  constexpr u32 LONG_RUN = 504;
  u32 at = 0, first = 0, stride = 1;
  while (first < count) {
    const u32 mine = min(at + u64(lane_id()) * stride, u64(size));
    const Run run = mine < size ? read_run(bytes, mine, width) : Run{false, 0, size, ~0u};
    const u32 length = run.next - mine;
    const u32 hop = stride == 1 ? min(length, 32u) : length == stride ? 1 : 32;
    const u32 chain = chain_of_lanes(min(lane_id() + hop, 32u));
    const bool is_real = chain >> lane_id() & 1;

    const u64 end = first + warp_scan(u64(is_real ? run.count : 0)), start = end - run.count;
    const bool is_needed = is_real && start < count;
    const u32 stop = min(end, u64(count));
    if (__any_sync(ALL_LANES,
                   is_needed && !is_sound(run, mine, may_be_cut ? stop - start : run.count, bytes,
                                          size, width)))
      return false;
    if (is_needed) {
      for (u32 i = (u32(start) + CHECKPOINT_VALUES - 1) / CHECKPOINT_VALUES;
           i * CHECKPOINT_VALUES < stop; i++)
        checkpoints[i] = {mine, u32(start)};
    }

    const u32 last = 31 - __clz(chain);
    at = from_lane(run.next, last), first = from_lane(stop, last);
    stride = from_lane(run.packed && run.count >= LONG_RUN ? length : 1, last);
  }
  return true;
}

// One thread's place in a stream that index_runs accepted. It only moves forward.
class RunCursor {
 public:
  METHOD RunCursor(const u8* bytes, u32 width, Checkpoint start)
      : bytes(bytes), width(width), end(start.first), next(start.at) {}

  METHOD u32 value(u32 index) {
    seek(index);
    return (packed ? load_bits(origin + u64(index) * width) : repeated) & low_bits(width);
  }

  // Up to 32 one-bit values.
  METHOD u32 flags(u32 index, u32 count) {
    u32 result = 0;
    for (u32 done = 0; done < count;) {
      seek(index + done);
      const u32 taken = min(count - done, end - index - done);
      const u32 bits = packed ? load_bits(origin + index + done) : 0 - (repeated & 1);
      result |= (bits & low_bits(taken)) << done;
      done += taken;
    }
    return result;
  }

  // Which of up to 32 values are at least `level`, which is not zero and fits the width.
  METHOD u32 at_least(u32 index, u32 count, u32 level) {
    if (width == 1) return flags(index, count);
    u32 result = 0;
    for (u32 done = 0; done < count;) {
      seek(index + done);
      const u32 taken = min(min(count - done, end - index - done), packed ? 32 / width : 32);
      u32 bits = packed ? load_bits(origin + u64(index + done) * width) : repeated;
      for (u32 i = 0; i < (packed ? taken : 1); i++, bits >>= width)
        if ((bits & low_bits(width)) >= level) result |= low_bits(packed ? 1 : taken) << (done + i);
      done += taken;
    }
    return result;
  }

  METHOD void seek(u32 index) {
    if (index < end) return;
    Run run;
    do {
      run = read_run(bytes, next, width);
      end += run.count, next = run.next;
    } while (index >= end);
    packed = run.packed;
    origin = bit_address(bytes + run.payload) - u64(end - run.count) * width;
    if (!packed) repeated = load_u32(bytes + run.payload);
  }

 private:
  const u8* bytes;
  u32 width, end, next;
  bool packed = false;
  u32 repeated = 0;
  u64 origin = 0;  // Where value 0 would be if this packed run reached back to it.
};

// The checkpoint to start from for values `index` and later, of `count`.
DEVICE Checkpoint checkpoint_for(const void* checkpoints, u32 index, u32 count) {
  if (index >= count) return {};
  return global((const Checkpoint*)checkpoints)[index / CHECKPOINT_VALUES];
}
