// Lists the sequences of Zstandard frames, whose blocks the host has found.
//
//   zstd_sections    per Zstandard block, eight lanes that find the symbols of its sequences, and a
//                    block that adds its literals to the stream's
//   zstd_values      one block per Zstandard block; turns those into lengths and offsets
//   zstd_link        one thread per stream; passes sizes and repeat offsets from block to block
//   zstd_list        one block per Zstandard block

#include "zstd/literals.cuh"
#include "zstd/values.cuh"

constexpr u32 LIST_THREADS = 256;

// The two halves of a block are independent, and the GPU's time for either is that of its longest.
struct Sections {
  Blocks with_sequences, with_literals;
};

union SectionSpace {
  Workspace sequences[TEAMS];
  LiteralSpace literals;
};

DEVICE void write_literals(const Blocks& args, u32 number, LiteralSpace& space) {
  const Block& block = args.blocks[args.chosen[number]];
  const Listing& listing = args.listings[block.stream];
  const u8* const input = global(args.inputs[block.stream]);
  u8* const target = global((u8*)listing.literals) + block.literals_before;
  if (block.kind == RAW) {
    copy_by_block(target, input + block.literals_at, block.literals);
  } else if (block.kind == REPEATED) {
    const u32 word = __ldg(input + block.literals_at) * 0x01010101;
    write_by_block(target, block.literals,
                   [=](int, u32, u32) { return uint4{word, word, word, word}; });
  } else if (!decode_literals(space, block, input, target)) {
    record_fault(listing.status, BAD_COMPRESSION);
  }
}

// Neighbours among the chosen blocks have about as many sequences.
DEVICE void find_symbols(const Blocks& args, u32 number, Workspace (&spaces)[TEAMS]) {
  const u64 index = number * TEAMS + lane_id() / TEAM;
  Block& block = args.blocks[args.chosen[min(index, args.count - 1)]];
  const Listing& listing = args.listings[block.stream];
  if (!follow_states(spaces[lane_id() / TEAM], block, index < args.count,
                     global(args.inputs[block.stream]),
                     (Symbols*)listing.sequences + block.sequences_before))
    record_fault(listing.status, BAD_COMPRESSION);
}

KERNEL(zstd_sections, Sections, LITERAL_THREADS) {
  __shared__ SectionSpace space;
  const u32 for_sequences = (args.with_sequences.count + TEAMS - 1) / TEAMS;
  if (blockIdx.x >= for_sequences)
    write_literals(args.with_literals, blockIdx.x - for_sequences, space.literals);
  // A warp's number picks its scheduler, so neighbouring blocks take different ones.
  else if (threadIdx.x / 32 == blockIdx.x % (LITERAL_THREADS / 32))
    find_symbols(args.with_sequences, blockIdx.x, space.sequences);
}

KERNEL(zstd_values, Blocks, VALUE_THREADS) {
  Block& block = args.blocks[args.chosen[blockIdx.x]];
  const Listing& listing = args.listings[block.stream];
  if (__syncthreads_or(*listing.status)) return;
  if (!decode_values(block, global(args.inputs[block.stream]),
                     global(listing.sequences) + block.sequences_before))
    record_fault(listing.status, BAD_COMPRESSION);
}

KERNEL(zstd_link, Blocks, 32) {
  const u32 stream = blockIdx.x * 32 + threadIdx.x;
  if (stream >= args.count || *args.listings[stream].status) return;
  const Listing& listing = args.listings[stream];
  u32 output = 0, sequences = 0, frame_start = 0;
  Progress frame = {};
  for (u32 index = args.chosen[stream]; index < args.chosen[stream + 1]; index++) {
    Block& block = args.blocks[index];
    const Block found = block;
    if (found.starts_frame) frame_start = output, frame = {0, 0, {1, 4, 8}};
    block.output = output, block.frame_start = frame_start;
    for (u32 i = 0; i < 3; i++) block.repeats[i] = frame.repeats[i];
    if (found.sequences)
      frame = frame.then({0, 0, {found.repeats[0], found.repeats[1], found.repeats[2]}});
    output += found.literals + found.output;
    sequences = found.sequences_before + found.sequences + 1;
    if (output > listing.size ||
        (found.frame_size != ANY_SIZE && output - frame_start != found.frame_size))
      return record_fault(listing.status, BAD_COMPRESSION);
  }
  listing.finish(sequences, output);
}

// Works from the end, since a sequence is replaced and the one after it needs its ends. One more
// takes the literals that are left.
KERNEL(zstd_list, Blocks, LIST_THREADS) {
  const Block block = args.blocks[blockIdx.x];
  const Listing listing = args.listings[block.stream];
  if (__syncthreads_or(*listing.status)) return;
  const Decoded* const decoded = (const Decoded*)listing.sequences + block.sequences_before;
  const Progress earlier = {0, 0, {block.repeats[0], block.repeats[1], block.repeats[2]}};
  for (int first = block.sequences / LIST_THREADS * LIST_THREADS; first >= 0;
       first -= LIST_THREADS) {
    const u32 number = first + threadIdx.x;
    const Decoded before = number - 1 < block.sequences ? decoded[number - 1] : Decoded{};
    const Decoded own =
        number < block.sequences ? decoded[number] : Decoded{block.literals, before.matches_end, 0};
    __syncthreads();
    if (number > block.sequences) continue;
    const Sequence sequence = {
        u32(own.literals_end - before.literals_end), u32(own.matches_end - before.matches_end),
        earlier.resolve(own.offset), block.literals_before + u32(before.literals_end)};
    const u32 start = block.output + before.literals_end + before.matches_end;
    if (sequence.match && sequence.offset - 1 >= start + sequence.literals - block.frame_start)
      record_fault(listing.status, BAD_COMPRESSION);
    listing.add(block.sequences_before + number, start, sequence,
                sequence.source + sequence.literals);
  }
}
