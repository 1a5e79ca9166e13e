// Gzip members (RFC 1952). The host cuts a long stream into stretches.
//
//   gzip_find    one block per stretch; looks for a Deflate block to start from
//   gzip_walk    one block per stretch; decodes until it meets the start of another
//   gzip_link    one thread per stream; chains the stretches that lead to each other
//   gzip_list    one block per stretch of the chain; decodes again, now that its place is known
//   gzip_sum     after sequences.cu, one warp per part of the output; computes the checksum
//   gzip_check   one thread per stream
//
// A stream's first stretch knows its place, and so lists its sequences in `gzip_walk`.

#include "gzip/crc.cuh"
#include "gzip/find.cuh"
#include "gzip/inflate.cuh"

constexpr u32 SUM_THREADS = 256;
constexpr u32 SUM_BYTES = 1u << 15;

// These mirror src/codecs/gzip.rs. Positions are in bits from `words`.
struct Stream {
  const u32* words;
  u32 begin, end;
  u32 first_stretch, stretch_bits;
  u32 remainder;  // The checksums of the members and of the output cancel out here.
  u32 unused;
};

struct Stretch {
  u32 stream, number;
  u32 start;  // From `gzip_find`. `gzip_link` keeps it only for the chain.
  u32 exit;   // NOWHERE if the stretch is invalid.
  // From `gzip_walk`: what it makes, and where in that the last member starts, if it does. From
  // `gzip_link`: the same for all that comes before it.
  Produced produced;
  u32 member_start;
};
static_assert(sizeof(Stream) == 32 && sizeof(Stretch) == 32, "must match the host's layout");

struct Streams {
  const Listing* listings;
  Stream* streams;
  Stretch* stretches;
  const u32* first_tasks;
  u32 count, tasks;
};

// Moves `bit` past a member's header, and returns whether that is valid.
DEVICE bool skip_header(const Stream& stream, u32& bit) {
  enum Flags : u32 { HAS_CRC = 2, HAS_EXTRA = 4, HAS_NAME = 8, HAS_COMMENT = 16, RESERVED = 0xe0 };
  const u8* const input = (const u8*)stream.words;
  const u32 begin = bit / 8, end = stream.end / 8;
  u32 at = begin + 10;
  if (at > end || load_u32(input + begin) % (1u << 24) != 0x088b1f) return false;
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
  bit = 8 * at;
  return at <= end && !(flags & RESERVED);
}

// Moves past a member's trailer, and returns whether that is valid.
DEVICE bool skip_trailer(Stream& stream, const Listing& listing, Inflater& inflater) {
  const u32 at = (inflater.at + 7) / 8 * 8, size = inflater.produced.bytes - inflater.member_start;
  if ((inflater.at = at + 64) > stream.end) return false;
  if (!inflater.writes) return true;
  if (threadIdx.x < 32) {
    // A checksum starts and ends inverted.
    const u32 own = followed_by_zeros(~0u, size) ^ ~load_bits(stream.words, at);
    const u32 share =
        followed_by_zeros(own, listing.size + -listing.size % CRC_ROW - inflater.produced.bytes);
    if (threadIdx.x == 0) atomicXor(&stream.remainder, share);
  }
  return load_bits(stream.words, at + 32) == size;
}

// Decodes up to the stream's end or a block at which `stops`. Returns where that is, or NOWHERE.
template <class Stops>
DEVICE u32 walk(Stream& stream, const Listing& listing, Inflater& inflater, Stops stops) {
  for (bool is_at_member = inflater.at == stream.begin;;) {
    if (is_at_member) {
      if (!skip_header(stream, inflater.at)) return NOWHERE;
      inflater.member_start = inflater.produced.bytes;
    }
    if (stops(inflater.at)) return inflater.at;
    if (!inflater.inflate_block(is_at_member)) return NOWHERE;
    if (is_at_member && !skip_trailer(stream, listing, inflater)) return NOWHERE;
    if (inflater.at == stream.end) return is_at_member ? stream.end : NOWHERE;
  }
}

KERNEL(gzip_find, Streams, INFLATE_THREADS) {
  Stretch& stretch = args.stretches[blockIdx.x];
  const Stream& stream = args.streams[stretch.stream];
  if (stretch.number == 0) return;
  const u32 begin = stretch.number * stream.stretch_bits;
  const u32 start =
      find_block(global(stream.words), begin, begin + stream.stretch_bits, stream.end);
  if (threadIdx.x == 0) stretch.start = start;
}

KERNEL(gzip_walk, Streams, INFLATE_THREADS, 4) {
  Stretch& stretch = args.stretches[blockIdx.x];
  Stream& stream = args.streams[stretch.stream];
  const Listing& listing = args.listings[stretch.stream];
  if (stretch.start == NOWHERE) return;
  Inflater inflater(listing, global(stream.words), stretch.start, stream.end, stretch.number == 0);
  inflater.member_start = NOWHERE;
  const u32 exit = walk(stream, listing, inflater, [&](u32 at) {
    const u32 number = at / stream.stretch_bits;
    return number > stretch.number && at < stream.end &&
           args.stretches[stream.first_stretch + number].start == at;
  });
  if (threadIdx.x == 0)
    stretch.exit = exit, stretch.produced = inflater.produced,
    stretch.member_start = inflater.member_start;
}

KERNEL(gzip_link, Streams, 32) {
  const u32 index = blockIdx.x * 32 + threadIdx.x;
  if (index >= args.count) return;
  const Stream stream = args.streams[index];
  const Listing& listing = args.listings[index];
  Produced produced = {};
  for (u32 number = 0, at = stream.begin, member_start = 0;
       number * stream.stretch_bits < stream.end; number++) {
    Stretch& stretch = args.stretches[stream.first_stretch + number];
    const Stretch own = stretch;
    if (own.start != at) {
      stretch.start = NOWHERE;
      continue;
    }
    if (own.exit == NOWHERE || own.produced.bytes > listing.size - produced.bytes)
      return record_fault(listing.status, BAD_COMPRESSION);
    stretch.produced = produced, stretch.member_start = member_start;
    if (own.member_start != NOWHERE) member_start = produced.bytes + own.member_start;
    produced = produced.then(own.produced), at = own.exit;
  }
  add_sequence(listing, produced, 0, 0);
  listing.finish(produced.matches + 1, produced.bytes);
}

KERNEL(gzip_list, Streams, INFLATE_THREADS, 4) {
  const Stretch& stretch = args.stretches[blockIdx.x];
  Stream& stream = args.streams[stretch.stream];
  const Listing& listing = args.listings[stretch.stream];
  if (stretch.number == 0 || stretch.start == NOWHERE || __syncthreads_or(*listing.status)) return;
  Inflater inflater(listing, global(stream.words), stretch.start, stream.end, true);
  inflater.produced = stretch.produced, inflater.member_start = stretch.member_start;
  if (walk(stream, listing, inflater, [&](u32 at) { return at == stretch.exit; }) == NOWHERE)
    record_fault(listing.status, BAD_COMPRESSION);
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
