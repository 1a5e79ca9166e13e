// Included in front of each kernel file to compile it for the host. Launches have one dimension,
// and warp operations take the full mask. src/device/emulator/block.rs schedules the threads.
#pragma once

#include <cstring>

namespace emulator {

struct Index {
  unsigned x;
};
struct Position {
  Index thread, block, blocks, threads;
};

// What the threads brought to a meeting: each lane's value, and a bit for each that is not zero.
struct Meeting {
  unsigned long long values[32];
  unsigned votes;
};
enum Scope : unsigned { WARP, BLOCK };

extern "C" Position gpudecode_emulator_position;
extern "C" const Meeting* gpudecode_emulator_meet(Scope, unsigned long long value, unsigned line);

inline unsigned lane() { return gpudecode_emulator_position.thread.x % 32; }

inline unsigned vote(Scope scope, bool value, unsigned line) {
  return gpudecode_emulator_meet(scope, value, line)->votes;
}

// A lane outside the warp stands for the caller's own.
template <class T>
T shuffle(T value, unsigned from, unsigned line) {
  const Meeting* meeting = gpudecode_emulator_meet(WARP, value, line);
  return from < 32 ? T(meeting->values[from]) : value;
}

}  // namespace emulator

#define KERNEL(name, Args, ...)                           \
  static void name(const Args args);                      \
  extern "C" void gpudecode_##name(const void* encoded) { \
    Args args;                                            \
    std::memcpy(&args, encoded, sizeof args);             \
    name(args);                                           \
  }                                                       \
  static void name(const Args args)

#define __device__
#define __forceinline__ inline
#define __shared__ static

#define threadIdx (emulator::gpudecode_emulator_position.thread)
#define blockIdx (emulator::gpudecode_emulator_position.block)
#define blockDim (emulator::gpudecode_emulator_position.threads)
#define gridDim (emulator::gpudecode_emulator_position.blocks)

#define __syncthreads() void(emulator::vote(emulator::BLOCK, false, __LINE__))
#define __syncthreads_or(value) (emulator::vote(emulator::BLOCK, value, __LINE__) != 0)
#define __syncwarp() void(emulator::vote(emulator::WARP, false, __LINE__))
#define __ballot_sync(mask, value) emulator::vote(emulator::WARP, value, __LINE__)
#define __any_sync(mask, value) (__ballot_sync(mask, value) != 0)
#define __all_sync(mask, value) (__ballot_sync(mask, value) == ~0u)
#define __shfl_sync(mask, value, from) emulator::shuffle(value, unsigned(from) % 32, __LINE__)
#define __shfl_up_sync(mask, value, by) emulator::shuffle(value, emulator::lane() - (by), __LINE__)
#define __shfl_down_sync(mask, value, by) \
  emulator::shuffle(value, emulator::lane() + (by), __LINE__)

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct alignas(16) int4 {
  int x, y, z, w;
};

template <class T>
T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
T max(T a, T b) {
  return a < b ? b : a;
}
template <class T>
T __ldg(const T* source) {
  return *source;
}

template <class T>
void __stcs(T* target, T value) {
  *target = value;
}

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline unsigned __brev(unsigned bits) {
  unsigned reversed = 0;
  for (unsigned i = 0; i < 32; i++) reversed |= (bits >> i & 1) << (31 - i);
  return reversed;
}
inline int __ffs(unsigned bits) { return __builtin_ffs(bits); }
inline int __clz(unsigned bits) { return bits ? __builtin_clz(bits) : 32; }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned by) {
  return ((unsigned long long)high << 32 | low) >> by % 32;
}
inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned by) {
  return ((unsigned long long)high << 32 | low) << by % 32 >> 32;
}
inline unsigned __funnelshift_lc(unsigned low, unsigned high, unsigned by) {
  return ((unsigned long long)high << 32 | low) << min(by, 32u) >> 32;
}

// Only one thread runs at a time.
template <class T>
T atomicAdd(T* target, T value) {
  return (*target += value) - value;
}
inline void atomicMax(unsigned long long* target, unsigned long long value) {
  *target = max(*target, value);
}
inline void atomicMin(unsigned* target, unsigned value) { *target = min(*target, value); }
inline void atomicAnd(unsigned* target, unsigned value) { *target &= value; }
inline void atomicOr(unsigned* target, unsigned value) { *target |= value; }
inline void atomicXor(unsigned* target, unsigned value) { *target ^= value; }
inline unsigned atomicCAS(unsigned* target, unsigned expected, unsigned value) {
  const unsigned old = *target;
  if (old == expected) *target = value;
  return old;
}

// The host's versions of the instructions in base.cuh.

template <class T>
T* global(T* pointer) {
  return pointer;
}

inline unsigned permute(unsigned a, unsigned b, unsigned selector) {
  unsigned result = 0;
  for (unsigned i = 0; i < 4; i++, selector >>= 4) {
    const unsigned byte = ((unsigned long long)b << 32 | a) >> 8 * (selector & 7) & 255;
    result |= (selector & 8 ? (byte >> 7) * 255 : byte) << 8 * i;
  }
  return result;
}

inline unsigned load_byte_if(bool wanted, const unsigned char* source, unsigned otherwise) {
  return wanted ? *source : otherwise;
}

template <unsigned WIDTH>
unsigned add_lane_below(unsigned value, unsigned step) {
  const unsigned below = __shfl_up_sync(~0u, value, step);
  return emulator::lane() % WIDTH >= step ? value + below : value;
}

inline void prefetch(const void*) {}

#ifdef GPUDECODE_TRACE
asm(".set __sanitizer_cov_trace_pc, gpudecode_emulator_trace");
#endif
