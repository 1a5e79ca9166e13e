// Writes whole spans of rows, 16 bytes per lane at a time. Narrow values need this: a row per lane
// takes more instructions than the memory takes time.
//
// A source has `load<N>(row)`, which gives N integers from a multiple of N on.
#pragma once

#include "place.cuh"

// Rows per warp.
constexpr u32 SPAN_ROWS = 1024;

template <class T, u32 N>
struct Several {
  T at[N];
};

// Up to 32 bits each, of which GROUP fit in a word.
template <u32 GROUP>
struct NarrowFields {
  const u32* words;
  u32 skew, bits;

  template <u32 N>
  METHOD Several<u32, N> load(u32 row) const {
    Several<u32, N> fields;
    u32 word = 0;
#pragma unroll
    for (u32 i = 0; i < N; i++) {
      word = i % GROUP ? word >> bits : load_bits(words, skew + (row + i) * bits);
      fields.at[i] = word & low_bits(bits);
    }
    return fields;
  }
};

struct WideFields {
  u64 origin;
  u32 bits;

  template <u32 N>
  METHOD Several<u64, N> load(u32 row) const {
    Several<u64, N> fields;
#pragma unroll
    for (u32 i = 0; i < N; i++) fields.at[i] = load_field(origin + (row + i) * bits, bits);
    return fields;
  }
};

// A plain array that starts on a 16-byte boundary.
template <class T>
struct AlignedFields {
  const T* first;

  template <u32 N>
  METHOD Several<T, N> load(u32 row) const {
    const auto words = *global((const Words<N * sizeof(T) / 4>*)(first + row));
    Several<T, N> fields;
#pragma unroll
    for (u32 i = 0; i < N; i++)
      fields.at[i] = sizeof(T) == 4 ? words.word[i]
                                    : u64(words.word[(i + 1) * sizeof(T) / 4 - 1]) << 32 |
                                          words.word[i * sizeof(T) / 4];
    return fields;
  }
};

// Calls `body` with the cheapest source for bit-packed integers of at most MOST_BITS bits, which
// become values of T.
template <class T, u32 MOST_BITS = 8 * sizeof(T), class Body>
DEVICE void with_fields(u64 origin, u32 bits, Body body) {
  const u32* const words = (const u32*)(origin / 32 * 4);
  const u32 skew = origin % 32;
  // Wider values have several loads in flight, and their stores would evict what is prefetched.
  if (sizeof(T) == 1) prefetch_bits(origin, SPAN_ROWS * bits);
  if (bits <= 8) return body(NarrowFields<4>{words, skew, bits});
  if constexpr (MOST_BITS > 8) {
    if (bits <= 16) return body(NarrowFields<2>{words, skew, bits});
  }
  if constexpr (MOST_BITS > 16) {
    if (bits == 32 && origin % 128 == 0) return body(AlignedFields<u32>{words});
    if (bits <= 32) return body(NarrowFields<1>{words, skew, bits});
  }
  if constexpr (MOST_BITS > 32) {
    if (bits == 64 && origin % 128 == 0) return body(AlignedFields<u64>{(const u64*)words});
    body(WideFields{origin, bits});
  }
}

// Sixteen bytes, from `value(i)` for each T in them.
template <class T, class Value>
DEVICE uint4 make_vector(Value value) {
  u32 words[4] = {};
#pragma unroll
  for (u32 i = 0; i < 16 / sizeof(T); i++) {
    const T item = value(i);
    if constexpr (sizeof(T) == 16) {
      return {item.word[0], item.word[1], item.word[2], item.word[3]};
    } else if constexpr (sizeof(T) == 8) {
      words[2 * i] = item, words[2 * i + 1] = item >> 32;
    } else {
      words[i * sizeof(T) / 4] |= u32(item) << i * sizeof(T) % 4 * 8;
    }
  }
  return {words[0], words[1], words[2], words[3]};
}

// Writes `vectors` vectors of T. `load(number)` reads what one needs, and `convert(number, loaded)`
// makes it. Several loads are in flight before the first is used.
template <class T, class Load, class Convert>
DEVICE void place_vectors(u8* span, u32 vectors, Load load, Convert convert) {
  constexpr u32 BATCH = sizeof(T) >= 8 ? 4 : sizeof(T) == 4 ? 2 : 1;
#pragma unroll 1
  for (u32 first = lane_id(); first < vectors; first += 32 * BATCH) {
    decltype(load(0)) loaded[BATCH];
    uint4 converted[BATCH];
#pragma unroll
    for (u32 i = 0; i < BATCH; i++) loaded[i] = load(first + 32 * i);
#pragma unroll
    for (u32 i = 0; i < BATCH; i++) converted[i] = convert(first + 32 * i, loaded[i]);
#pragma unroll
    for (u32 i = 0; i < BATCH; i++) __stcs((uint4*)span + first + 32 * i, converted[i]);
  }
}
