// A block's sequences (RFC 8878, 3.1.1.3.2), decoded by a team of lanes.
//
// The three states form a chain that cannot be entered in the middle, so its latency is what
// counts. All lanes of a team follow it and do nothing else on the way. Each remembers one step of
// a round, and works out that sequence's values afterwards.
#pragma once

#include "fse.cuh"

constexpr u32 TEAM = 8;

// A block does not know the repeat offsets before it. Number `i` of them less `n` stands as
// UNKNOWN + (i << 16) + 0xffff - n. The host keeps the output's size below this.
constexpr u32 UNKNOWN = MAX_STREAM - (4u << 16);

DEVICE u32 unknown_repeat(u32 i) { return UNKNOWN + (i << 16) + 0xffff; }

DEVICE u32 known_offset(u32 offset, const u32 (&repeats)[3]) {
  const u32 i = (offset - UNKNOWN) >> 16;
  if (offset < UNKNOWN) return offset;
  return (i == 0 ? repeats[0] : i == 1 ? repeats[1] : repeats[2]) - u16(~offset);
}

// A sequence until `zstd_list` replaces it. The ends count from the block's start.
struct Decoded {
  u64 literals_end : 18, matches_end : 18, offset : 28;
};

// In the order of their descriptions.
enum Code : u32 { LITERAL_LENGTH, OFFSET, MATCH_LENGTH };
enum Mode : u32 { PREDEFINED, ONE_SYMBOL, DESCRIBED, REUSED };

static __device__ const signed char PREDEFINED_COUNTS[3][53] = {
    {4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1,  1,  2,  2,
     2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1},
    {1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1},
    {1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,  1,  1,  1,  1,  1,  1, 1,
     1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1}};

// The extra bits of the length codes that have any. Each code's range follows the one before.
static __device__ const u8 LITERAL_LENGTH_BITS[] = {1, 1, 1, 1,  2,  2,  3,  3,  4,  6,
                                                    7, 8, 9, 10, 11, 12, 13, 14, 15, 16};
static __device__ const u8 MATCH_LENGTH_BITS[] = {1, 1, 1, 1,  2,  2,  3,  3,  4,  4, 5,
                                                  7, 8, 9, 10, 11, 12, 13, 14, 15, 16};

DEVICE u32 symbol_count(u32 code) { return code == LITERAL_LENGTH ? 36 : code == OFFSET ? 32 : 53; }

// Per code and symbol: the least value << 5 | extra bits. Offsets need no table.
struct Lengths {
  u32 of[2][53];

  METHOD void fill() {
    if (lane_id() >= 2) return;
    const u32 exact = lane_id() ? 32 : 16;
    const u8* const bits = lane_id() ? MATCH_LENGTH_BITS : LITERAL_LENGTH_BITS;
    for (u32 symbol = 0, least = 3 * lane_id(); symbol < symbol_count(2 * lane_id()); symbol++) {
      const u32 extra = symbol < exact ? 0 : bits[symbol - exact];
      of[lane_id()][symbol] = least << 5 | extra;
      least += 1u << extra;
    }
  }
};

// A table's entry. From the lowest bit: the next state's bits (8), those and the extra bits (8),
// the symbol (6) and the next state's base. The first two fields of three entries add up without
// carry.
struct Step {
  u32 packed;

  METHOD u32 state_bits() const { return u8(packed); }
  METHOD u32 all_bits() const { return u8(packed >> 8); }
  METHOD u32 symbol() const { return packed >> 16 & 63; }
  METHOD u32 next(u32 bits) const { return (packed >> 22) + (bits & ~(~0u << packed % 32)); }
};

constexpr u32 PAGE_BYTES = 16 * TEAM;
constexpr u32 RING_PAGES = 4;

struct Workspace {
  u32 tables[512 + 256 + 512];
  union {
    Distribution distributions[4];
    uint4 ring[RING_PAGES * TEAM];
  };

  METHOD u32* table(u32 code) { return tables + (code == OFFSET ? 512 : code * 384); }
};

// Builds one table, and returns its log. The fourth lane instead returns where the bit stream
// starts. Negative if a description is invalid.
DEVICE int prepare_table(Workspace& space, const Lengths& lengths, const Block& block,
                         const u8* input, u32 code) {
  Distribution& distribution = space.distributions[code];
  u32 at = block.modes_at[code], mode = PREDEFINED;
  const u32 modes = __ldg(input + at++);
  for (u32 passed = 0; passed <= min(code, u32(MATCH_LENGTH)); passed++) {
    mode = modes >> (6 - 2 * passed) & 3;
    if (mode == ONE_SYMBOL && (at >= block.end || __ldg(input + at++) >= symbol_count(passed)))
      return -1;
    if (mode == DESCRIBED &&
        !distribution.read(input, at, block.end, symbol_count(passed), passed == OFFSET ? 8 : 9))
      return -1;
  }
  if (code > MATCH_LENGTH) return at;

  auto entry = [&](u32 symbol, u32 bits, u32 base) {
    const u32 extra = code == OFFSET ? symbol : lengths.of[code / 2][symbol] % 32;
    return bits | (bits + extra) << 8 | symbol << 16 | base << 22;
  };
  if (mode == ONE_SYMBOL) return space.table(code)[0] = entry(__ldg(input + at - 1), 0, 0), 0;
  if (mode == PREDEFINED) {
    distribution.symbols = symbol_count(code), distribution.log = code == OFFSET ? 5 : 6;
    for (u32 i = 0; i < distribution.symbols; i++)
      distribution.counts[i] = PREDEFINED_COUNTS[code][i];
  }
  distribution.build(space.table(code), entry);
  return distribution.log;
}

// The part of a bit stream around a falling position, in shared memory. A round takes at most 89
// bits a step, which is less than a page, and the page after that is already on its way.
class Ring {
 public:
  // Positions are in bits from `aligned`. Nothing at or past `end` is needed.
  METHOD Ring(Workspace& space, const u8* aligned, u32 end)
      : blocks(space.ring), aligned(aligned), end(end), lowest(end / PAGE_BYTES + 1) {
    fetch();
    reach(8 * end), reach(8 * end);
  }

  METHOD void reach(int position) {
    if (position >= 8 * int(PAGE_BYTES) * (lowest + 1)) return;
    blocks[u32(--lowest) % RING_PAGES * TEAM + lane_id() % TEAM] = coming;
    fetch();
  }

  // The 32 bits from `position` up.
  METHOD u32 bits(u32 position) const {
    constexpr u32 WORDS = RING_PAGES * PAGE_BYTES / 4;
    const u32* const words = (const u32*)blocks;
    return __funnelshift_r(words[position / 32 % WORDS], words[(position / 32 + 1) % WORDS],
                           position);
  }

  METHOD u32 take(int& position, u32 count) const {
    return bits(position -= count) & low_bits(count);
  }

 private:
  METHOD void fetch() {
    const u32 at = (lowest - 1) * PAGE_BYTES + 16 * (lane_id() % TEAM);
    if (at < end) coming = __ldg((const uint4*)(aligned + at));
  }

  uint4* blocks;
  const u8* aligned;
  u32 end;
  int lowest;  // Page.
  uint4 coming = {};
};

// `choice` is a repeat offset's number, 3 for the first less one, or a new offset plus 3.
DEVICE void use_offset(u32 (&repeats)[3], u32 choice) {
  const u32 fresh = choice > 3 ? choice - 3 : choice == 2 ? repeats[2] : repeats[1];
  const u32 offset = choice == 0 ? repeats[0] : choice == 3 ? repeats[0] - 1 : fresh;
  if (choice >= 2) repeats[2] = repeats[1];
  if (choice >= 1) repeats[1] = repeats[0];
  repeats[0] = offset;
}

// For the whole warp, whose first team has the most sequences. `own` is false for a team that only
// keeps the others company. Returns false in some lane if the sequences are invalid.
DEVICE bool decode_sequences(Block& block, bool own, const u8* input, Decoded* target) {
  __shared__ Workspace spaces[32 / TEAM];
  __shared__ Lengths lengths;
  const u32 member = lane_id() % TEAM, leader = lane_id() - member;
  Workspace& space = spaces[lane_id() / TEAM];
  lengths.fill();
  __syncwarp();
  const int prepared = member < 4 ? prepare_table(space, lengths, block, input, member) : 0;
  const int start = from_lane(prepared, leader + 3);
  const int available = start < 0 ? -1 : backward_bits(input + start, block.end - start);
  const bool is_ready = !(__ballot_sync(ALL_LANES, prepared < 0 || available < 0) >> leader & 255);
  if (!is_ready && member < 3) space.table(member)[0] = 0;
  __syncwarp();

  const u32 skew = u64(input) % 16, count = is_ready && own ? block.sequences : 0;
  const int floor = 8 * (skew + start);
  int position = floor + available;
  Ring ring(space, input - skew, skew + block.end);
  __syncwarp();
  u32 states[3], repeats[3];
#pragma unroll
  for (u32 code = 0; code < 3; code++) {
    const u32 log = from_lane(prepared, leader + code);
    states[code] = ring.take(position, is_ready ? log : 0), repeats[code] = unknown_repeat(code);
  }

  const u32 longest = from_lane(block.sequences, 0), most_literals = block.literals;
  const u32 most_matches = block.most_output - most_literals;
  u32 literals = 0, matches = 0, choice = 0;
  Decoded decoded = {};
  bool is_valid = is_ready;
  // A round's offsets are chosen during the next, while the chain waits for memory.
  for (u32 number = member; number - member < longest + TEAM; number += TEAM) {
    ring.reach(position);
    __syncwarp();
    Step mine[3] = {};
    int at = 0;
    u32 offset = 0;
#pragma unroll
    for (u32 turn = 0; turn < TEAM; turn++) {
      const Step steps[3] = {
          {space.table(0)[states[0]]}, {space.table(1)[states[1]]}, {space.table(2)[states[2]]}};
      use_offset(repeats, from_lane(choice, leader + turn));
      if (turn == member)
        mine[0] = steps[0], mine[1] = steps[1], mine[2] = steps[2], at = position,
        offset = repeats[0];
      position -= Step{steps[0].packed + steps[1].packed + steps[2].packed}.all_bits();
      const u32 bits = ring.bits(position);
      states[OFFSET] = steps[OFFSET].next(bits);
      states[MATCH_LENGTH] = steps[MATCH_LENGTH].next(bits >> steps[OFFSET].packed % 32);
      states[LITERAL_LENGTH] = steps[LITERAL_LENGTH].next(
          bits >> (steps[OFFSET].packed + steps[MATCH_LENGTH].packed) % 32);
    }
    decoded.offset = offset;
    if (number - TEAM < count) target[number - TEAM] = decoded;

    auto length = [&](Code code) {
      const u32 range = lengths.of[code / 2][mine[code].symbol()];
      return range / 32 + ring.take(at, range % 32);
    };
    const u32 offset_value = (1u << mine[OFFSET].symbol()) + ring.take(at, mine[OFFSET].symbol());
    const u32 match = length(MATCH_LENGTH), literal = length(LITERAL_LENGTH);
    const bool exists = number < count;
    choice = !exists ? 0 : offset_value > 3 ? offset_value : offset_value - (literal > 0);
    const u32 literals_end = literals + warp_scan<TEAM>(exists ? literal : 0);
    const u32 matches_end = matches + warp_scan<TEAM>(exists ? match : 0);
    literals = from_lane(literals_end, leader + TEAM - 1);
    matches = from_lane(matches_end, leader + TEAM - 1);
    decoded.literals_end = literals_end, decoded.matches_end = matches_end;
    is_valid &= choice < UNKNOWN && literals <= most_literals && matches <= most_matches &&
                (number + 1 != count || at == floor);
  }
  if (own && member == 0) {
    block.output = matches;
    for (u32 i = 0; i < 3; i++) block.repeats[i] = repeats[i];
  }
  return is_valid;
}
