// Follows the three states of a block's sequences (RFC 8878, 3.1.1.3.2), with a team of lanes.
//
// The states form a chain that cannot be entered in the middle, so its latency is what counts, and
// all else is left to values.cuh. Every lane of a team follows it, and records one step of a round.
#pragma once

#include "fse.cuh"

constexpr u32 TEAM = 8, TEAMS = 32 / TEAM;

// In the order of their descriptions.
enum Code : u32 { LITERAL_LENGTH, OFFSET, MATCH_LENGTH };
enum Mode : u32 { PREDEFINED, ONE_SYMBOL, DESCRIBED, REUSED };

static __device__ const signed char PREDEFINED_COUNTS[3][53] = {
    {4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1,  1,  2,  2,
     2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1, 1, 1, -1, -1, -1, -1},
    {1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1},
    {1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,  1,  1,  1,  1,  1,  1, 1,
     1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1}};

DEVICE constexpr u32 symbol_count(u32 code) {
  return code == LITERAL_LENGTH ? 36 : code == OFFSET ? 32 : 53;
}

// Of literals and of matches, per symbol: the least length << 5 | its extra bits.
struct Lengths {
  u32 of[2][53] = {};

  // The first 16 and 32 symbols have no extra bits. Each range follows the one before.
  METHOD constexpr Lengths() {
    constexpr u8 BITS[2][21] = {
        {1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16},
        {1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}};
    for (u32 kind = 0; kind < 2; kind++) {
      for (u32 symbol = 0, least = 3 * kind; symbol < symbol_count(2 * kind); symbol++) {
        const u32 extra = symbol < 16u << kind ? 0 : BITS[kind][symbol - (16u << kind)];
        of[kind][symbol] = least << 5 | extra;
        least += 1u << extra;
      }
    }
  }
};
static __device__ constexpr Lengths LENGTHS;

// A sequence until `zstd_values` replaces it.
struct alignas(8) Symbols {
  u32 packed;
  u32 position;  // Above its extra bits, from the 16-byte boundary at or before the input.

  METHOD u32 of(Code code) const { return packed >> 8 * code & 63; }
};

// A table's entry has a byte for the next state's bits, and one for those and the extra bits, so
// that three entries add up without carry. Then come the symbol (6) and the next state's base.
DEVICE u32 make_entry(u32 symbol, u32 state_bits, u32 extra_bits, u32 base) {
  return state_bits | (state_bits + extra_bits) << 8 | symbol << 16 | base << 22;
}

// Only the last addition waits for `bits`.
DEVICE const u32* next_state(const u32* table, u32 entry, u32 bits) {
  return (table + (entry >> 22)) + (bits & ~__funnelshift_l(0, ~0u, entry));
}

constexpr u32 PAGE_BYTES = 16 * TEAM;
constexpr u32 RING_PAGES = 4;

struct Workspace {
  u32 tables[512 + 256 + 512];
  union {
    Distribution distributions[4];
    uint4 ring[RING_PAGES * TEAM + 1];  // The first block is repeated after the last.
  };

  METHOD u32* table(u32 code) { return tables + (code == OFFSET ? 512 : code * 384); }
};

// Builds one table, and returns its log. The fourth lane instead returns where the bit stream
// starts. Negative if a description is invalid.
DEVICE int prepare_table(Workspace& space, const Block& block, const u8* input, u32 code) {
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
    return make_entry(symbol, bits, code == OFFSET ? symbol : LENGTHS.of[code / 2][symbol] % 32,
                      base);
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
    const u32 index = u32(--lowest) % RING_PAGES * TEAM + lane_id() % TEAM;
    blocks[index] = coming;
    if (index == 0) blocks[RING_PAGES * TEAM] = coming;
    fetch();
  }

  // The 32 bits from `position` up.
  METHOD u32 bits(u32 position) const {
    const u32* const words =
        (const u32*)((const u8*)blocks + (position >> 3 & (RING_PAGES * PAGE_BYTES - 4)));
    return __funnelshift_r(words[0], words[1], position);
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

// For the whole warp. `own` is false for a team that only
// keeps the others company. Returns false if the tables or the padding are invalid.
DEVICE bool follow_states(Workspace& space, Block& block, bool own, const u8* input,
                          Symbols* target) {
  const u32 member = lane_id() % TEAM, leader = lane_id() - member;

  const int prepared = member < 4 ? prepare_table(space, block, input, member) : 0;
  const int start = from_lane(prepared, leader + 3);
  const int available = start < 0 ? -1 : backward_bits(input + start, block.end - start);
  const bool is_ready = !(__ballot_sync(ALL_LANES, prepared < 0 || available < 0) >> leader & 255);
  if (!is_ready && member < 3) space.table(member)[0] = 0;
  __syncwarp();

  const u32 skew = u64(input) % 16, count = own ? block.sequences : 0;
  int position = 8 * (skew + start) + available;
  if (own && member == 0) block.output = 8 * (skew + start);
  Ring ring(space, input - skew, skew + block.end);
  __syncwarp();
  const u32* states[3];
#pragma unroll
  for (u32 code = 0; code < 3; code++) {
    const int log = from_lane(is_ready ? prepared : 0, leader + code);
    states[code] = space.table(code) + (ring.bits(position -= log) & low_bits(log));
  }

  u32 longest = count;
  for (u32 step = TEAM; step < 32; step *= 2)
    longest = max(longest, from_lane(longest, lane_id() ^ step));
  for (u32 number = member; number - member < longest; number += TEAM) {
    ring.reach(position);
    __syncwarp();
    Symbols mine = {};
#pragma unroll
    for (u32 turn = 0; turn < TEAM; turn++) {
      const u32 literal = *states[LITERAL_LENGTH], offset = *states[OFFSET],
                match = *states[MATCH_LENGTH];
      if (turn == member)
        mine = {permute(permute(literal, offset, 0x62), match, 0x610), u32(position)};
      position -= permute(literal + offset + match, 0, 0x4441);
      const u32 bits = ring.bits(position);
      states[OFFSET] = next_state(space.table(OFFSET), offset, bits);
      states[MATCH_LENGTH] =
          next_state(space.table(MATCH_LENGTH), match, __funnelshift_r(bits, 0, offset));
      states[LITERAL_LENGTH] = next_state(space.table(LITERAL_LENGTH), literal,
                                          __funnelshift_r(bits, 0, offset + match));
    }
    if (number < count) target[number] = mine;
    __syncwarp();
  }
  return is_ready;
}
