// Types, the kernel entry macro, and the few instructions that CUDA C++ cannot spell.
//
// Every buffer starts on a 16-byte boundary and may be read 16 bytes past its end, so kernels load
// the aligned words around unaligned data.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;
using i64 = long long;

#define DEVICE static __device__ __forceinline__
#define METHOD __device__ __forceinline__

// The longest value that an Arrow view holds itself.
constexpr u32 INLINE_BYTES = 12;

// Why a piece was not decoded. Mirrors `Fault` in src/registry/fault.rs.
enum Fault : u32 {
  NO_FAULT,
  BAD_COMPRESSION,
  BAD_LEVELS,
  BAD_RUNS,
  TOO_FEW_VALUES,
  BAD_UTF8,
  DECIMAL_TOO_WIDE,
  TIMESTAMP_OVERFLOW,
  IRREGULAR_SIZE,
  BAD_OFFSETS,
  BAD_VIEWS,
  BAD_RUN_ENDS,
  BAD_CHECKSUM,
  BAD_DELTAS,
  BAD_VECTORS,
  TOO_MANY_ROWS,
  WRONG_LIST_SIZE,
  // A codec adds the size that its output has instead. The stream may be valid for that size.
  SHORT_OUTPUT = 1u << 31,
};

// Keeps the first fault: later ones are usually its consequences.
DEVICE void record_fault(u32* status, Fault fault) { atomicCAS(status, u32(NO_FAULT), u32(fault)); }

// What kernels found in an array. Mirrors `Tally` in src/registry/fault.rs.
struct Tally {
  u32 fault, unused;
  u64 nulls, out_of_range;
};

#ifdef __CUDACC__

// Defines a kernel whose one parameter is `args`. The remaining arguments are its launch bounds.
#define KERNEL(name, Args, ...) \
  extern "C" __global__ void __launch_bounds__(__VA_ARGS__) name(const Args args)

// A pointer read from a table would otherwise be accessed through the slower generic space.
template <class T>
DEVICE T* global(T* pointer) {
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

// Unlike __byte_perm, this honours the selector's sign-replication bits.
DEVICE u32 permute(u32 a, u32 b, u32 selector) {
  u32 result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(a), "r"(b), "r"(selector));
  return result;
}

// `wanted ? *source : otherwise`, as a predicated load where the compiler would branch.
DEVICE u32 load_byte_if(bool wanted, const u8* source, u32 otherwise) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.u8 %0, [%1]; }"
               : "+r"(otherwise)
               : "l"(source), "r"(u32(wanted))
               : "memory");
  return otherwise;
}

// Adds the value of the lane `step` below, if the same group of WIDTH lanes has one.
template <u32 WIDTH>
DEVICE u32 add_lane_below(u32 value, u32 step) {
  asm volatile(
      "{ .reg .pred p; .reg .u32 v; shfl.sync.up.b32 v|p, %0, %1, %2, -1; @p add.u32 %0, %0, v; }"
      : "+r"(value)
      : "r"(step), "n"((32 - WIDTH) << 8));
  return value;
}

DEVICE void prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

#endif
