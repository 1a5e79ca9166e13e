// ALP: floats as scaled integers, in vectors that each have a frame of reference and a list of
// exceptions. A header of seven bytes comes first, then each vector's position after that header.

#include "include/expansion.cuh"

constexpr u32 PAGE_HEADER = 7;

template <class Float>
struct Format;

// The format fixes these constants: other roundings of them would give other values.
template <>
struct Format<float> {
  using Bits = u32;
  using Signed = int;
  static constexpr u32 HIGHEST_EXPONENT = 10;

  DEVICE float inverse_power(u32 exponent) {
    static const float POWERS[] = {1e0f,  1e-1f, 1e-2f, 1e-3f, 1e-4f, 1e-5f,
                                   1e-6f, 1e-7f, 1e-8f, 1e-9f, 1e-10f};
    return POWERS[exponent];
  }
};

template <>
struct Format<double> {
  using Bits = u64;
  using Signed = i64;
  static constexpr u32 HIGHEST_EXPONENT = 18;

  DEVICE double inverse_power(u32 exponent) {
    static const double POWERS[] = {1e0,   1e-1,  1e-2,  1e-3,  1e-4,  1e-5,  1e-6,
                                    1e-7,  1e-8,  1e-9,  1e-10, 1e-11, 1e-12, 1e-13,
                                    1e-14, 1e-15, 1e-16, 1e-17, 1e-18};
    return POWERS[exponent];
  }
};

template <class Bits>
DEVICE Bits load_word(const u8* bytes) {
  return sizeof(Bits) == 8 ? load_u64(bytes) : load_u32(bytes);
}

// Writes values [from, to) of a vector of `count`, and returns whether the vector is valid.
template <class Float>
DEVICE bool expand_vector(const u8* vector, u32 size, u32 count, u32 from, u32 to, Float* output) {
  using Bits = typename Format<Float>::Bits;
  constexpr u32 HEADER = 4 + sizeof(Bits) + 1;
  if (size < HEADER) return false;
  const u32 head = load_u32(vector), width = __ldg(vector + HEADER - 1);
  const u32 exponent = head & 255, factor = head >> 8 & 255, exceptions = head >> 16;
  const u32 packed_size = (count * width + 7) / 8;
  if (exponent > Format<Float>::HIGHEST_EXPONENT || factor > exponent || width > 8 * sizeof(Bits) ||
      exceptions > count || size != HEADER + packed_size + exceptions * (2 + sizeof(Bits)))
    return false;

  // Each of these powers of ten is exact.
  Float power = 1;
  for (u32 i = 0; i < factor; i++) power *= 10;
  const Float inverse = Format<Float>::inverse_power(exponent);
  const Bits reference = load_word<Bits>(vector + 4);
  for (u32 i = from + lane_id(); i < to; i += 32) {
    const Bits integer = reference + load_field(bit_address(vector + HEADER) + i * width, width);
    output[i] = Float(typename Format<Float>::Signed(integer)) * power * inverse;
  }
  __syncwarp();

  const u8* const positions = vector + HEADER + packed_size;
  auto position = [&](u32 i) { return load_u32(positions + 2 * i) & 0xffff; };
  bool is_valid = true, rises = true;
  for (u32 i = lane_id(); i < exceptions; i += 32) {
    is_valid &= position(i) < count;
    rises &= i == 0 || position(i - 1) < position(i);
  }
  // Of two exceptions for one position the later counts, so one lane then takes them all.
  const u32 lanes = __all_sync(ALL_LANES, rises) ? 32 : 1;
  for (u32 i = lane_id(); lane_id() < lanes && i < exceptions; i += lanes)
    if (position(i) - from < to - from)
      ((Bits*)output)[position(i)] = load_word<Bits>(positions + 2 * exceptions + sizeof(Bits) * i);
  return __all_sync(ALL_LANES, is_valid);
}

template <class Float>
DEVICE bool expand_share(const Page& page, Share share) {
  if (page.size < PAGE_HEADER) return false;
  const u32 head = load_u32(page.values), log_size = head >> 16 & 255;
  if (head & 0xffff || log_size < 3 || log_size > 15 || load_u32(page.values + 3) != page.count)
    return false;
  const u8* const body = page.values + PAGE_HEADER;
  const u32 size = page.size - PAGE_HEADER, vectors = ((page.count - 1) >> log_size) + 1;
  if (size / 4 < vectors || load_u32(body) != 4 * vectors) return false;

  const u32 stop = share.first + share.count;
  for (u32 vector = share.first >> log_size; vector << log_size < stop; vector++) {
    const u32 start = load_u32(body + 4 * vector);
    const u32 end = vector + 1 < vectors ? load_u32(body + 4 * vector + 4) : size;
    const u32 first = vector << log_size, count = min(page.count - first, 1u << log_size);
    if (start > end || end > size ||
        !expand_vector(body + start, end - start, count, max(share.first, first) - first,
                       min(stop - first, count), (Float*)expanded(page) + first))
      return false;
  }
  return true;
}

// One task per tile.
KERNEL(alp_expand, Pages, TASK_THREADS) {
  Task task;
  if (!find_tile(args, task)) return;
  const Page& page = args.pages[task.page];
  const Share share(page, task.number);
  if (share.count == 0) return;
  if (!(page.stored_width == 4 ? expand_share<float>(page, share)
                               : expand_share<double>(page, share)))
    fail(page, BAD_VECTORS);
}
