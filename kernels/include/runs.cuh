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
  u32 next;     // Meaningful only if values follow this run's.
};

// Reads at most five bytes, so the caller may check bounds afterwards.
DEVICE Run read_run(const u8* bytes, u32 at, u32 width) {
  u32 byte = __ldg(bytes + at++), header = byte & 127;
  for (u32 shift = 7; byte >= 128 && shift < 35; shift += 7) {
    byte = __ldg(bytes + at++);
    header |= (byte & 127) << shift;
  }
  const u32 length = header >> 1;
  if (header & 1) return {true, min(length, 1u << 28) * 8, at, at + length * width};
  return {false, length, at, at + (width + 7) / 8};
}

// Whether the stream holds `count` values. Like other readers, allows a last run that is cut short
// after the last value needed.
DEVICE bool index_runs(const u8* bytes, u32 size, u32 width, u32 count, Checkpoint* checkpoints) {
  u32 at = 0, first = 0, checkpoint = 0, excess_bits = 0;
  while (first < count) {
    if (at >= size) return false;
    const Run run = read_run(bytes, at, width);
    const u32 taken = min(run.count, count - first);
    if (run.packed) {
      if (run.payload + (u64(taken) * width + 7) / 8 > size) return false;
    } else {
      if (run.next > size || taken == 0) return false;
      if (width % 8) excess_bits |= __ldg(bytes + run.next - 1) >> width % 8;
    }
    const u32 end = first + taken;
    if (checkpoint * CHECKPOINT_VALUES < end) {
      const u32 stop = (end - 1) / CHECKPOINT_VALUES + 1;
      for (u32 i = checkpoint + lane_id(); i < stop; i += 32) checkpoints[i] = {at, first};
      checkpoint = stop;
    }
    at = run.next, first = end;
  }
  return excess_bits == 0;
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

 private:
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
