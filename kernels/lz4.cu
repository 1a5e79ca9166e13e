// LZ4 frames without checksums. Three launches, in order:
//
//   lz4_walk    one thread per frame; finds its blocks
//   lz4_index   one warp per block; checks its sequences and lists their tokens
//   lz4_expand  one CUDA block per block, or per frame if its blocks are linked
//
// Every block but the last must be full, as writers make them unless they flush. That tells where
// its output starts before the blocks in front of it are parsed.

#include "include/bits.cuh"
#include "include/lz.cuh"

constexpr u32 EXPAND_THREADS = 512;
constexpr u32 TILE = EXPAND_THREADS * PER_THREAD;
constexpr u32 STORED = 1u << 31;

// A token is a literal or a match: its output position modulo TILE, IS_LITERAL, and in the upper
// half a match's offset or the low bits of a literal's shift.
constexpr u32 IS_LITERAL = TILE;

struct Block {
  u32 at, size;  // The size may have STORED set.
};

// Each block has one of these per tile, and one more whose `first` ends its tokens.
struct alignas(16) TileStart {
  u32 first;      // The token after the one that covers the tile's first byte.
  int shift;      // Of that covering token.
  int reference;  // Within 2^15 of the shift of every literal that starts in the tile.
};

struct Frame {
  const u8* input;
  u8* output;  // Written up to the next multiple of 8.
  Block* blocks;
  u32* tokens;  // A token takes two bytes of input, so a block's start at half its position.
  TileStart* tiles;
  u32* status;
  u32 input_size, output_size;
  u32 block_size, linked;  // Set by `lz4_walk`, which zeroes the output size of a bad frame.

  METHOD u32 skew() const { return u64(input) % 16; }
  METHOD const u8* aligned_input() const { return global(input - skew()); }
};
static_assert(sizeof(Frame) == 64, "must match the host's layout");

// The host does not know a frame's block size, and so gives it a slot per 64 KiB of output.
struct Slot {
  u32 frame, block;
};

struct Frames {
  Frame* frames;
  const Slot* slots;
  u32 frame_count, slot_count;
};

DEVICE Fault find_blocks(Frame& frame) {
  constexpr u32 INDEPENDENT = 0x20, HAS_CONTENT_SIZE = 0x08;
  const u8* const input = frame.aligned_input();
  const u32 end = frame.skew() + frame.input_size;
  if (frame.input_size < 7) return BAD_COMPRESSION;
  const u32 flags = frame.input[4];
  frame.block_size = 1u << (16 + 2 * (frame.input[5] >> 4 & 3));
  frame.linked = !(flags & INDEPENDENT);
  u32 at = frame.skew() + (flags & HAS_CONTENT_SIZE ? 15 : 7);
  for (u32 block = 0;; block++) {
    if (at + 4 > end) return BAD_COMPRESSION;
    const u32 header = load_u32(input + at), size = header & ~STORED;
    at += 4;
    if (block * frame.block_size >= frame.output_size)
      return header || at < end ? IRREGULAR_FRAME : NO_FAULT;
    if (header == 0 || size > frame.block_size) return BAD_COMPRESSION;
    frame.blocks[block] = {at, header};
    at += size;
  }
}

// A short block makes those after it look corrupt, so that finding outranks theirs.
DEVICE void report(const Frame& frame, Fault fault) {
  if (fault == IRREGULAR_FRAME) {
    *frame.status = fault;
  } else {
    record_fault(frame.status, fault);
  }
}

KERNEL(lz4_walk, Frames, 32) {
  const u32 index = blockIdx.x * 32 + threadIdx.x;
  if (index >= args.frame_count) return;
  Frame& frame = args.frames[index];
  const Fault fault = find_blocks(frame);
  if (fault) frame.output_size = 0, report(frame, fault);
}

struct Sequence {
  u32 literals_at, literals, match, offset, next;
  bool is_bad;
  bool is_unfinished;  // It has a long length, which only lane 0 follows: the others only guess.
};

DEVICE Sequence read_sequence(const u8* input, u32 at, u32 end) {
  Sequence sequence = {};
  auto extended = [&](u32 length) {
    for (u32 byte = length == 15 ? 255 : 0; byte == 255; length += byte) {
      sequence.is_bad |= at >= end;
      byte = at < end ? __ldg(input + at++) : 0;
      if (byte == 255 && lane_id()) sequence.is_unfinished = true, byte = 0;
    }
    return min(length, 1u << 23);  // More than a block holds, and too little for sums to wrap.
  };
  const u32 token = __ldg(input + at++);
  sequence.literals = extended(token >> 4);
  sequence.literals_at = at;
  at += sequence.literals;
  if (at < end) {
    sequence.offset = __ldg(input + at) | __ldg(input + at + 1) << 8;
    at += 2;
    sequence.match = extended(token & 15) + 4;
  }
  // A block ends with literals.
  sequence.is_bad |= sequence.match ? at >= end : at > end;
  sequence.next = at;
  return sequence;
}

// Lists a token, and notes the tiles whose first byte it covers.
DEVICE void list_token(u32* tokens, TileStart* tiles, u32 index, u32 start, u32 length, int shift,
                       u32 input_after) {
  tokens[index] = start % TILE | (shift > 0 ? IS_LITERAL | u32(shift) << 16 : u32(-shift) << 16);
  for (u32 tile = (start + TILE - 1) / TILE; tile * TILE < start + length; tile++)
    tiles[tile] = {index + 1, shift, shift > 0 ? shift : int(input_after - tile * TILE) + LITERAL};
}

// Each lane reads a sequence at one of 32 positions; those that the true chain passes through
// count.
DEVICE Fault index_block(const Frame& frame, u32 number) {
  const u8* const input = frame.aligned_input();
  const Block block = frame.blocks[number];
  const u32 begin = number * frame.block_size,
            stop = min(begin + frame.block_size, frame.output_size);
  const u32 end = block.at + (block.size & ~STORED), history_start = frame.linked ? 0 : begin;
  u32* const tokens = global(frame.tokens);
  TileStart* const tiles = global(frame.tiles) + number;
  u32 produced = begin, listed = block.at / 2;

  for (u32 at = block.at; at < end;) {
    const u32 mine = at + lane_id();
    prefetch_near(input + min(mine + 160, end));
    const Sequence sequence = block.size & STORED ? Sequence{at, end - at, 0, 0, end, false, false}
                              : mine < end        ? read_sequence(input, mine, end)
                                                  : Sequence{};
    const bool is_last = mine >= end || sequence.is_unfinished || sequence.next >= end;
    // A sequence takes at least three bytes.
    const u32 chain = chain_of_lanes<4>(is_last ? 32 : min(sequence.next - at, 32u));
    const bool is_real = (chain >> lane_id() & 1) && !sequence.is_unfinished;
    const u32 literals = is_real ? sequence.literals : 0, match = is_real ? sequence.match : 0;
    const u32 finish = produced + warp_scan(literals + match), match_start = finish - match;
    const bool reaches_outside = match && sequence.offset - 1 >= match_start - history_start;
    if (__any_sync(ALL_LANES, is_real && (sequence.is_bad || finish > stop || reaches_outside)))
      return BAD_COMPRESSION;

    const u32 with_literals = __ballot_sync(ALL_LANES, literals),
              with_match = __ballot_sync(ALL_LANES, match);
    const u32 index = listed + rank_in(with_literals) + rank_in(with_match),
              start = match_start - literals;
    if (literals)
      list_token(tokens, tiles, index, start, literals, sequence.literals_at - start + LITERAL, 0);
    if (match)
      list_token(tokens, tiles, index + (literals > 0), match_start, match, -sequence.offset,
                 sequence.next);
    listed += __popc(with_literals) + __popc(with_match);
    produced = from_lane(finish, 31);
    at = from_lane(sequence.is_unfinished ? mine : sequence.next, 31 - __clz(chain));
  }
  if (produced < stop) return stop < frame.output_size ? IRREGULAR_FRAME : BAD_COMPRESSION;
  if (lane_id() == 0) tiles[(stop + TILE - 1) / TILE] = {listed, 0, 0};
  return NO_FAULT;
}

KERNEL(lz4_index, Frames, TASK_THREADS) {
  if (warp_task() >= args.slot_count) return;
  const Slot slot = args.slots[warp_task()];
  const Frame frame = args.frames[slot.frame];
  if (u64(slot.block) * frame.block_size >= frame.output_size) return;
  const Fault fault = index_block(frame, slot.block);
  if (fault) report(frame, fault);
}

// Marks the tokens in [start.first, stop). The last may start with the next tile, at position zero.
DEVICE void mark_tokens(Expansion<EXPAND_THREADS>& shared, const u32* tokens, TileStart start,
                        u32 stop) {
  auto position = [&](u32 index) {
    const u32 at = index < stop ? __ldg(tokens + index) % TILE : 0;
    return at ? at : TILE;
  };
  if (threadIdx.x == EXPAND_THREADS - 1) shared.mark(0, position(start.first), start.shift);
  for (u32 index = start.first + threadIdx.x; index < stop; index += EXPAND_THREADS) {
    const u32 token = __ldg(tokens + index), value = token >> 16;
    const int shift =
        token & IS_LITERAL ? start.reference + short(value - start.reference) : -int(value);
    shared.mark(position(index), position(index + 1), shift);
  }
}

KERNEL(lz4_expand, Frames, EXPAND_THREADS, 4) {
  __shared__ Expansion<EXPAND_THREADS> shared;
  const Slot slot = args.slots[blockIdx.x];
  const Frame& frame = args.frames[slot.frame];
  if (*frame.status || (frame.linked && slot.block) ||
      u64(slot.block) * frame.block_size >= frame.output_size)
    return;
  const u32 begin = slot.block * frame.block_size, block_mask = frame.block_size - 1;
  const u32 end =
      frame.linked ? frame.output_size : min(begin + frame.block_size, frame.output_size);
  const u8* const input = frame.aligned_input();
  const u32* const tokens = global(frame.tokens);
  u8* const output = global(frame.output);
  const TileStart* tiles = global(frame.tiles) + begin / TILE + slot.block;
  shared.clear_marks();
  __syncthreads();

  TileStart start = tiles[0];
  u32 stop = tiles[1].first;
  for (u32 tile = begin; tile < end; tile += TILE) {
    mark_tokens(shared, tokens, start, stop);
    if (tile + TILE < end) {
      tiles += (tile + TILE) & block_mask ? 1 : 2;
      start = tiles[0], stop = tiles[1].first;
    }
    __syncthreads();
    write_tile(shared, input, output, tile + threadIdx.x * PER_THREAD, end);
  }
}
