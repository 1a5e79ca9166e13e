// Expands listed sequences.
//
// Usually one block takes a stream, or a fragment of one, tile after tile. A stream that would
// keep the rest of the GPU waiting goes a slab at a time instead: every byte gets a link to its
// source, and pointer jumping in global memory resolves them all together.

#include "include/sequences.cuh"

constexpr u32 THREADS = TILE / PER_THREAD;
constexpr u32 RESOLVE_THREADS = 256;
constexpr u32 LINKS_PER_THREAD = 4;

struct Fragment {
  u32 listing, begin;
};

struct Fragments {
  const Listing* listings;
  const Fragment* fragments;
};

struct Slab {
  const Listing* listing;
  u32* links;  // A byte, or POINTER + the position of the byte that this one copies.
  u32 begin, end;
};

// What a thread needs to mark a tile, which is loaded while the tile before it is written.
class TileMarker {
 public:
  METHOD TileMarker(const Listing& listing, u32 tile)
      : sequences(global(listing.sequences)),
        tiles(global(listing.tiles) + tile / TILE),
        offset_bits(listing.offset_bits),
        first(tiles[0].next),
        stop(tiles[1].next) {
    load(first + threadIdx.x);
  }

  METHOD void advance() {
    first = stop, stop = (++tiles)[1].next;
    load(first + threadIdx.x);
  }

  METHOD void mark(Expansion<THREADS>& shared, u32 tile) {
    auto mark_sequence = [&](u32 from, u32 to, u32 literals, u32 source, u32 offset) {
      const u32 middle = min(from + literals, to);
      shared.mark(from, middle, source - (tile + from) + LITERAL);
      shared.mark(middle, to, -offset);
    };
    if (threadIdx.x == THREADS - 1)
      mark_sequence(0, position(first < stop ? __ldg(sequences + first) : 0), tiles->literals,
                    tiles->source, tiles->offset);
    const u32 source_mask = (1u << (64 - 2 * TILE_BITS - offset_bits)) - 1;
    for (u32 number = first + threadIdx.x; number < stop; load(number += THREADS)) {
      const u32 source = sequence >> (2 * TILE_BITS + offset_bits);
      mark_sequence(position(sequence), position(following), u32(sequence) / TILE % TILE,
                    lowest_source + ((source - lowest_source) & source_mask),
                    u32(sequence >> 2 * TILE_BITS) & ((1u << offset_bits) - 1));
    }
  }

 private:
  // The last sequence may start with the next tile.
  DEVICE u32 position(u32 sequence) { return (sequence - 1) % TILE + 1; }

  METHOD void load(u32 number) {
    if (number >= stop) return;
    sequence = __ldg(sequences + number);
    following = number + 1 < stop ? __ldg((const u32*)(sequences + number + 1)) : 0;
    lowest_source = tiles->lowest_source;
  }

  const u64* sequences;
  const TileStart* tiles;
  u32 offset_bits, first, stop;
  u64 sequence = 0;
  u32 following = 0, lowest_source = 0;
};

KERNEL(sequences_expand, Fragments, THREADS, 3) {
  __shared__ Expansion<THREADS> shared;
  const Fragment fragment = args.fragments[blockIdx.x];
  const Listing& listing = args.listings[fragment.listing];
  if (__syncthreads_or(*listing.status) || fragment.begin % listing.fragment) return;
  const u32 end = min(fragment.begin + listing.fragment, listing.size);
  const u8* const literals = global(listing.literals);
  u8* const output = global(listing.output);
  TileMarker marker(listing, fragment.begin);
  shared.clear_marks();
  __syncthreads();
  for (u32 tile = fragment.begin; tile < end; tile += TILE) {
    marker.mark(shared, tile);
    if (tile + TILE < end) marker.advance();
    __syncthreads();
    write_tile(shared, literals, output, tile + threadIdx.x * PER_THREAD, end);
  }
}

// One block per tile.
KERNEL(sequences_link, Slab, THREADS) {
  __shared__ Expansion<THREADS> shared;
  const Listing& listing = *args.listing;
  shared.clear_marks();
  if (__syncthreads_or(*listing.status)) return;
  const u32 tile = args.begin + blockIdx.x * TILE, at = tile + threadIdx.x * PER_THREAD;
  TileMarker(listing, tile).mark(shared, tile);
  __syncthreads();
  Marks marks(shared);
  u32 links[PER_THREAD];
#pragma unroll
  for (u32 i = 0; i < PER_THREAD; i++) {
    const int shift = marks.next(i);
    links[i] = load_byte_if(shift > 0 && at + i < args.end,
                            listing.literals + at + i + shift - LITERAL, POINTER + at + i + shift);
  }
  uint4* const target = (uint4*)(args.links + at - args.begin);
  target[0] = {links[0], links[1], links[2], links[3]};
  target[1] = {links[4], links[5], links[6], links[7]};
}

// Threads race on purpose: every state of a link leads to the same byte, and every hop moves
// backwards. None waits for another, but each gains from their progress.
KERNEL(sequences_resolve, Slab, RESOLVE_THREADS) {
  if (*args.listing->status) return;
  volatile u32* const links = global(args.links);
  u8* const output = global(args.listing->output);
  const u32 first = blockIdx.x * RESOLVE_THREADS * LINKS_PER_THREAD + threadIdx.x;
  const u32 size = args.end - args.begin;
  u32 mine[LINKS_PER_THREAD], pending = 0;
#pragma unroll
  for (u32 i = 0, at = first; i < LINKS_PER_THREAD; i++, at += RESOLVE_THREADS)
    pending |= mine[i] = at < size ? links[at] : 0;
  while (pending >= POINTER) {
    u32 found[LINKS_PER_THREAD];
#pragma unroll
    for (u32 i = 0; i < LINKS_PER_THREAD; i++) {
      const u32 source = mine[i] - POINTER;
      found[i] = mine[i] < POINTER     ? mine[i]
                 : source < args.begin ? output[source]
                                       : links[source - args.begin];
    }
    pending = 0;
#pragma unroll
    for (u32 i = 0, at = first; i < LINKS_PER_THREAD; i++, at += RESOLVE_THREADS) {
      if (mine[i] >= POINTER) links[at] = found[i];
      pending |= mine[i] = found[i];
    }
  }
#pragma unroll
  for (u32 i = 0, at = first; i < LINKS_PER_THREAD; i++, at += RESOLVE_THREADS)
    if (at < size) output[args.begin + at] = mine[i];
}
