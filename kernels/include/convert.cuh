// Turns values as Parquet stores them into values as Arrow holds them.
#pragma once

#include "place.cuh"

// Where a value's bytes are.
struct Stored {
  const u8* bytes;
  u32 size;
};

// Builds a value from its 32-bit words, the lowest first.
template <class T, class Word>
DEVICE T from_words(Word word) {
  if constexpr (sizeof(T) <= 4) {
    return T(word(0));
  } else if constexpr (sizeof(T) == 8) {
    return u64(word(1)) << 32 | word(0);
  } else {
    T value;
#pragma unroll
    for (u32 i = 0; i < sizeof(T) / 4; i++) value.word[i] = word(i);
    return value;
  }
}

template <class T>
DEVICE T from_integer(Stored stored) {
  const i64 value = stored.size == 8 ? i64(load_u64(stored.bytes)) : int(load_u32(stored.bytes));
  return from_words<T>([&](u32 i) { return u32(value >> min(32 * i, 63u)); });
}

template <class T>
DEVICE T from_big_endian(Stored stored) {
  const u32 sign = stored.size && __ldg(stored.bytes) >= 128 ? ~0u : 0;
  return from_words<T>([&](u32 i) {
    const int left = int(stored.size) - 4 * int(i);
    if (left <= 0) return sign;
    const u32 word = permute(load_u32(stored.bytes + max(left - 4, 0)), 0, 0x0123);
    return __funnelshift_r(word, sign, 8 * max(4 - left, 0));
  });
}

// An INT96 is nanoseconds of the day, then the Julian day. Coarse units wrap, which undoes the
// wrapping with which Spark writes them. Nanoseconds that do not fit are a fault.
template <Conversion UNIT>
DEVICE u64 from_int96(const Page& page, Stored stored) {
  constexpr i64 DAY = 86400ll * 1000000000, UNIX_EPOCH_DAY = 2440588;
  constexpr i64 TICK = UNIT == INT96_SECONDS        ? 1000000000
                       : UNIT == INT96_MILLISECONDS ? 1000000
                       : UNIT == INT96_MICROSECONDS ? 1000
                                                    : 1;
  const i64 nanos = load_u64(stored.bytes), days = int(load_u32(stored.bytes + 8)) - UNIX_EPOCH_DAY;
  const u64 ticks = u64(days) * (DAY / TICK) + nanos / TICK;
  // Wrapping moves a value by 2^64, far more than a float's rounding does.
  const float drift = float(days) * float(DAY) + float(nanos) - float(i64(ticks));
  if (TICK == 1 && (drift > 1e19f || drift < -1e19f)) fail(page, TIMESTAMP_OVERFLOW);
  return ticks;
}

// Converts and places a tile whose values `stored(index)` locates.
template <class Locate>
DEVICE void place_converted(const Page& page, const Tile& tile, Locate stored) {
  const Conversion conversion = page.conversion;
  if (conversion == VERBATIM || conversion == DAYS_AND_MILLISECONDS) {
    const u32 skipped = conversion == VERBATIM ? 0 : 4;
    return place_verbatim(page.output, page.width, tile,
                          [&](u32 index) { return stored(index).bytes + skipped; });
  }
  if (conversion == INTEGER) {
    return with_type_of_width(page.width, [&](auto zero) {
      using T = decltype(zero);
      place_values<T>(page.output, tile, [&](u32 index) { return from_integer<T>(stored(index)); });
    });
  }
  if (conversion == BIG_ENDIAN_INTEGER) {
    return with_type_of_width(page.width, [&](auto zero) {
      using T = decltype(zero);
      if constexpr (sizeof(T) >= 4) {
        place_values<T>(page.output, tile, [&](u32 index) {
          const Stored value = stored(index);
          if (value.size > sizeof(T)) fail(page, DECIMAL_TOO_WIDE);
          return from_big_endian<T>(value);
        });
      }
    });
  }
  place_values<u64>(page.output, tile, [&](u32 index) {
    const Stored value = stored(index);
    switch (conversion) {
      case DAYS_TO_MILLISECONDS:
        return from_integer<u64>(value) * 86400000;
      case INT96_SECONDS:
        return from_int96<INT96_SECONDS>(page, value);
      case INT96_MILLISECONDS:
        return from_int96<INT96_MILLISECONDS>(page, value);
      case INT96_MICROSECONDS:
        return from_int96<INT96_MICROSECONDS>(page, value);
      default:
        return from_int96<INT96_NANOSECONDS>(page, value);
    }
  });
}
