// Gzip members (RFC 1952).
//
//   gzip_list    one block per stream; lists its sequences, which sequences.cu then expands
//   gzip_sum     one warp per part of the output; takes its share out of the expected checksum
//   gzip_check   one thread per stream

#include "gzip/crc.cuh"
#include "gzip/inflate.cuh"

constexpr u32 SUM_THREADS = 256;
constexpr u32 SUM_BYTES = 1u << 15;

// Mirrors src/codecs/gzip.rs.
struct Stream {
  const u8* input;
  u32 size;
  u32 remainder;  // Of the whole output, according to the members' checksums.
};

struct Streams {
  const Listing* listings;
  Stream* streams;
  const u32* first_tasks;
  u32 count, tasks;
};

// Moves `at` past a member's header, and returns whether that is valid.
DEVICE bool skip_header(const u8* input, u32& at, u32 end) {
  enum Flags : u32 { HAS_CRC = 2, HAS_EXTRA = 4, HAS_NAME = 8, HAS_COMMENT = 16, RESERVED = 0xe0 };
  const u32 begin = at;
  if ((at += 10) > end || load_u32(input + begin) % (1u << 24) != 0x088b1f) return false;
  const u32 flags = __ldg(input + begin + 3);
  if (flags & HAS_EXTRA) at += 2 + u16(load_u32(input + at));
  for (u32 text = HAS_NAME; text <= HAS_COMMENT; text *= 2) {
    for (u32 byte = flags & text; byte && at <= end;) byte = __ldg(input + at++);
  }
  if (flags & HAS_CRC) {
    if (at + 2 > end) return false;
    u32 crc = ~0u;
    for (u32 i = begin; i < at; i++) crc = multiply(crc ^ __ldg(input + i), POWERS.of_bytes[0]);
    if (u16(~crc) != u16(load_u32(input + at))) return false;
    at += 2;
  }
  return at <= end && !(flags & RESERVED);
}

KERNEL(gzip_list, Streams, INFLATE_THREADS, 4) {
  Stream& stream = args.streams[blockIdx.x];
  const Listing& listing = args.listings[blockIdx.x];
  const u32 skew = u64(stream.input) % 16, end = skew + stream.size;
  const u8* const input = global(stream.input - skew);
  Inflater inflater(listing, (const u32*)input, 0, 8 * end);
  u32 remainder = 0;
  for (u32 at = skew; at < end; at += 8) {
    const u32 start = inflater.produced.bytes;
    if (!skip_header(input, at, end)) return record_fault(listing.status, BAD_COMPRESSION);
    inflater.at = 8 * at;
    const bool is_valid = inflater.inflate();
    const u32 size = inflater.produced.bytes - start;
    at = (inflater.at + 7) / 8;
    if (!is_valid || at + 8 > end || load_u32(input + at + 4) != size)
      return record_fault(listing.status, BAD_COMPRESSION);
    // A checksum starts and ends inverted.
    if (threadIdx.x < 32) remainder = followed_by_zeros(~remainder, size) ^ ~load_u32(input + at);
  }
  if (threadIdx.x >= 32) return;
  remainder = followed_by_zeros(remainder, -listing.size % CRC_ROW);
  if (threadIdx.x == 0 && inflater.finish()) stream.remainder = remainder;
}

KERNEL(gzip_sum, Streams, SUM_THREADS) {
  __shared__ RowTables tables;
  tables.fill();
  __syncthreads();
  if (warp_task() >= args.tasks) return;
  const u32 index = warp_search(args.first_tasks, args.count, warp_task());
  const Listing& listing = args.listings[index];
  if (*listing.status) return;
  const u32 begin = (warp_task() - args.first_tasks[index]) * SUM_BYTES;
  const u32 share = remainder_of_rows(tables, listing.output, begin,
                                      min(begin + SUM_BYTES, listing.size), listing.size);
  if (lane_id() == 0) atomicXor(&args.streams[index].remainder, share);
}

KERNEL(gzip_check, Streams, 32) {
  const u32 index = blockIdx.x * 32 + threadIdx.x;
  if (index < args.count && args.streams[index].remainder)
    record_fault(args.listings[index].status, BAD_CHECKSUM);
}
