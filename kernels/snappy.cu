// Snappy, parallel inside a stream. Three launches, in order:
//
//   snappy_index             one block per stream; finds where every token starts
//   snappy_expand_fragments  one block per 64 KiB of output
//   snappy_expand_linked     one block per stream; redoes those that match across fragments
//
// The usual encoders never match across a 64 KiB boundary of the output, but the format allows it.

#include "snappy/expand.cuh"
#include "snappy/index.cuh"

// One fragment of a stream: `begin` is a multiple of FRAGMENT.
struct Fragment {
  u32 stream, begin;
};

struct Streams {
  Stream* streams;
  const Fragment* fragments;
};

KERNEL(snappy_index, Streams, CHAIN_THREADS) { index_stream(args.streams[blockIdx.x]); }

KERNEL(snappy_expand_fragments, Streams, EXPAND_THREADS, EXPAND_BLOCKS_PER_SM) {
  const Fragment fragment = args.fragments[blockIdx.x];
  Stream& stream = args.streams[fragment.stream];
  if (__syncthreads_or(*stream.status != NO_FAULT || stream.linked)) return;
  const u32 end = min(stream.output_size, fragment.begin + FRAGMENT);
  if (!expand(stream, fragment.begin, end) && threadIdx.x == 0) stream.linked = 1;
}

KERNEL(snappy_expand_linked, Streams, EXPAND_THREADS) {
  const Stream& stream = args.streams[blockIdx.x];
  if (stream.linked && !expand(stream, 0, stream.output_size) && threadIdx.x == 0)
    record_fault(stream.status, BAD_COMPRESSION);
}
