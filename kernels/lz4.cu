// Lists the sequences of LZ4 blocks, which the host has found and cut into stretches.
//
//   lz4_index   one block per stretch; finds where its sequences start
//   lz4_link    one block per stream; joins its stretches, and checks the sizes
//   lz4_list    one block per stretch
//
// A stretch that does not start its LZ4 block must guess its entry. The first guess is its first
// byte. `lz4_index` then runs again from where the stretch before came out, which is nearly always
// right, and `lz4_link` redoes the rest.

#include "include/bits.cuh"
#include "include/block.cuh"
#include "include/chain.cuh"
#include "include/sequences.cuh"

// A sequence's input position, and the output and the sequences before it in its stretch.
struct Waypoint {
  u32 at, output, sequences;
};

enum Flags : u32 { STORED = 1, STARTS_BLOCK = 2, INDEPENDENT = 4 };

// Mirrors src/codecs/lz4.rs. Input positions count from `Listing::literals`.
struct Stretch {
  Waypoint* waypoints;
  u32 stream, flags;
  u32 begin, stop;
  u32 end, least, most;  // The block's end, and the bounds on its output.
  u32 frame_size;        // Unless it is zero, the stream's output must be this at the block's end.
  // From `lz4_index`. A stretch that is invalid from this entry has an output past MAX_STREAM.
  u32 entry, exit, output, sequences, waypoint_count;
  // From `lz4_link`.
  u32 output_before, sequences_before, history_start;
};
static_assert(sizeof(Stretch) == 72, "must match the host's layout");

struct Streams {
  Listing* listings;
  Stretch* stretches;
  const u32* first_stretches;  // Of each stream, then their number.
  u64 is_second_guess;
};

struct Parsed : Sequence {
  u32 next;
  bool is_bad;
};

// A length is capped so that sums cannot wrap.
DEVICE u32 extend_length(const u8* input, u32& at, u32 end) {
  for (u32 length = 15; at < end && length <= MAX_STREAM;) {
    const u32 byte = __ldg(input + at++);
    length += byte;
    if (byte < 255) return length;
    while (at + 8 <= end && length <= MAX_STREAM && load_u64(input + at) == ~0ull)
      at += 8, length += 8 * 255;
  }
  return MAX_STREAM;
}

// `at` is before `end`.
DEVICE Parsed read_sequence(const u8* input, u32 at, u32 end) {
  Parsed parsed = {};
  const u32 token = __ldg(input + at++);
  parsed.literals = token >> 4 == 15 ? extend_length(input, at, end) : token >> 4;
  parsed.source = at;
  at += parsed.literals;
  // A block ends with literals.
  parsed.is_bad = at != end;
  if (at + 2 < end) {
    parsed.offset = __ldg(input + at) | __ldg(input + at + 1) << 8;
    at += 2;
    parsed.match = 4 + (token % 16 == 15 ? extend_length(input, at, end) : token % 16);
    parsed.is_bad = at >= end;
  }
  parsed.next = parsed.is_bad ? end : at;
  return parsed;
}

DEVICE void find_exits(Chain& chain, const u8* segment, u32 available) {
  constexpr u32 ONES = 0x01010101;
  const SegmentWords words(segment, available);
  chain.find_exits([&](u32 i) {
    const u32 tokens = words.at[i], after = __funnelshift_r(tokens, words.at[i + 1], 8);
    const u32 here = 0x03020100 + 4 * i * ONES, literals = tokens >> 4 & 15 * ONES;
    const u32 more_literals = (literals + ONES) >> 4 & ONES;
    const u32 more_match = ((tokens & 15 * ONES) + ONES) >> 4 & ONES;
    const u32 extension = after & more_literals * 255;
    const u32 next =
        here + 3 * ONES + literals + more_literals + (extension & 127 * ONES) + more_match;
    u32 is_long = (next | extension) >> 7 & ONES;
#pragma unroll
    for (u32 byte = 0; byte < 32; byte += 8) {
      const u32 last = (next >> byte & 255) - 1;
      if (load_byte_if((more_match >> byte & 1) & (last < available), segment + last, 0) == 255)
        is_long |= 1 << byte;
    }
    return (next & ~(is_long * 255)) | ((here | LONG_TOKEN * ONES) & is_long * 255);
  });
}

DEVICE void index_stretch(Stretch& stretch, const u8* input, u32 entry) {
  __shared__ Chain chain;
  const u32 stop = stretch.stop, end = stretch.end;
  Waypoint* const waypoints = global(stretch.waypoints);
  Waypoint reached = {entry, 0, 0};
  u32 count = 0;
  if (stretch.flags & STORED) reached = {end, end - entry, 1};
  while (reached.at < stop && reached.output <= MAX_STREAM) {
    const Parsed first = read_sequence(input, reached.at, end);
    if (first.next - reached.at >= BIG_TOKEN || first.next == end) {
      if (threadIdx.x == 0) waypoints[count] = reached;
      const u32 output = first.is_bad ? MAX_STREAM + 1 : first.literals + first.match;
      reached = {first.next, reached.output + output, reached.sequences + 1}, count++;
      continue;
    }

    const u32 base = reached.at & ~15u, mine = base + threadIdx.x * SEGMENT;
    const u32 limit = min(stop, base + CHUNK);
    if (mine < limit) find_exits(chain, input + mine, end - mine);
    const bool is_live = chain.follow(reached.at - base, limit - base, [&](u32 at) {
      return base + at < end ? read_sequence(input, base + at, end).next - (base + at) : SEGMENT;
    });
    const u32 start = mine + chain.entries[threadIdx.x];
    u32 output = 0, sequences = 0;
    bool is_bad = false;
    for (u32 at = start; is_live && at < min(mine + SEGMENT, limit); sequences++) {
      const Parsed parsed = read_sequence(input, at, end);
      output += parsed.literals + parsed.match, is_bad |= parsed.is_bad;
      if ((at = parsed.next) >= limit) chain.exit = at;
    }

    const auto [before, total] = block_sums<CHAIN_THREADS>(output, sequences << 16 | is_live);
    if (is_live)
      waypoints[count + u16(before.y)] = {start, reached.output + before.x,
                                          reached.sequences + (before.y >> 16)};
    reached = {chain.exit, reached.output + total.x, reached.sequences + (total.y >> 16)};
    count += u16(total.y);
    if (__syncthreads_or(is_bad)) reached.output = MAX_STREAM + 1;
  }
  if (threadIdx.x != 0) return;
  stretch.entry = entry, stretch.exit = reached.at;
  stretch.output = reached.output, stretch.sequences = reached.sequences;
  stretch.waypoint_count = count;
}

KERNEL(lz4_index, Streams, CHAIN_THREADS, 5) {
  __shared__ u32 entry;
  Stretch& stretch = args.stretches[blockIdx.x];
  if (args.is_second_guess && stretch.flags & STARTS_BLOCK) return;
  // The stretch before may be changing its exit, and either value will do as a guess.
  if (threadIdx.x == 0)
    entry = args.is_second_guess ? max((&stretch - 1)->exit, stretch.begin) : stretch.begin;
  __syncthreads();
  if (args.is_second_guess && entry == stretch.begin) return;
  index_stretch(stretch, global(args.listings[stretch.stream].literals), entry);
}

KERNEL(lz4_link, Streams, CHAIN_THREADS, 5) {
  Listing& listing = args.listings[blockIdx.x];
  const u32 first = args.first_stretches[blockIdx.x], last = args.first_stretches[blockIdx.x + 1];
  u32 output = 0, sequences = 0, block_start = 0, blocks = 0, at = 0;
  for (Stretch* stretch = args.stretches + first; stretch < args.stretches + last; stretch++) {
    if (stretch->flags & STARTS_BLOCK) {
      block_start = output;
      if (threadIdx.x == 0 && output != u64(blocks) * listing.fragment)
        listing.fragment = MAX_STREAM;
      blocks++;
    } else if (__syncthreads_or(stretch->entry != at)) {
      index_stretch(*stretch, global(listing.literals), at);
      __syncthreads();
    }
    if (threadIdx.x == 0) {
      stretch->output_before = output, stretch->sequences_before = sequences;
      stretch->history_start = stretch->flags & INDEPENDENT ? block_start : 0;
    }
    output += stretch->output, sequences += stretch->sequences, at = stretch->exit;
    const bool ends_wrongly = output - block_start < stretch->least ||
                              (stretch->frame_size && output != stretch->frame_size);
    if (output > listing.size || output - block_start > stretch->most ||
        (stretch->stop == stretch->end && ends_wrongly))
      return record_fault(listing.status, BAD_COMPRESSION);
  }
  if (threadIdx.x != 0) return;
  if (output > u64(blocks) * listing.fragment) listing.fragment = MAX_STREAM;
  listing.finish(sequences, output);
}

KERNEL(lz4_list, Streams, CHAIN_THREADS) {
  const Stretch stretch = args.stretches[blockIdx.x];
  const Listing listing = args.listings[stretch.stream];
  const u8* const input = global(listing.literals);
  if (*listing.status) return;
  if (stretch.flags & STORED && threadIdx.x == 0)
    listing.add(stretch.sequences_before, stretch.output_before,
                {stretch.output, 0, 0, stretch.begin}, stretch.end);
  for (u32 i = threadIdx.x; i < stretch.waypoint_count; i += CHAIN_THREADS) {
    const Waypoint from = global(stretch.waypoints)[i];
    const u32 stop = i + 1 < stretch.waypoint_count ? stretch.waypoints[i + 1].at : stretch.exit;
    u32 output = stretch.output_before + from.output;
    for (u32 at = from.at, number = stretch.sequences_before + from.sequences; at < stop;) {
      const Parsed parsed = read_sequence(input, at, stretch.end);
      if (parsed.match && parsed.offset - 1 >= output + parsed.literals - stretch.history_start)
        return record_fault(listing.status, BAD_COMPRESSION);
      listing.add(number++, output, parsed, parsed.next);
      output += parsed.literals + parsed.match, at = parsed.next;
    }
  }
}
