// Expands dictionary, run-end and constant arrays: each row selects an entry by a code.

#include "include/bytes.cuh"
#include "include/place.cuh"

// Mirrors src/encodings/arrays/select.rs.
struct Selection {
  u64 codes;      // The bit address of the first code, or the address of the run ends.
  u64 code_bits;  // The width of either.
  u64 runs;       // Zero unless the codes are run numbers.
  u64 first_row;  // Within the runs.
  u64 rows, entries;
  u64 values;  // The address of the first value or offset; a bit address for booleans.
  u64 width;   // Of a value or offset; zero for booleans.
  const u8* data;
  u64 code_validity, value_validity;  // Bit addresses, or zero.
  u32* validity;
  u8* output;
  Tally* tally;
};

// Which run each row of a tile is in. The run ends must have been validated.
class RunNumbers {
 public:
  METHOD RunNumbers() {}

  template <class End>
  METHOD RunNumbers(const End* ends, u64 runs, u64 position) {
    __shared__ Starts starts_of_warp[TASK_THREADS / 32];
    starts = starts_of_warp + threadIdx.x / 32;
    first = ends[0] > position ? 0 : warp_search(ends, runs, End(position)) + 1;
    if (lane_id() < TILE_STEPS) starts->bits[lane_id()] = 0;
    __syncwarp();
    u64 run = first + lane_id(), row;
    do {
      row = run < runs ? ends[run] - position : TILE_ROWS;
      if (row < TILE_ROWS) atomicOr(starts->bits + row / 32, 1u << row % 32);
      run += 32;
    } while (__all_sync(ALL_LANES, row < TILE_ROWS));
    __syncwarp();
    const u32 count = lane_id() < TILE_STEPS ? __popc(starts->bits[lane_id()]) : 0;
    const u32 before = warp_scan<TILE_STEPS>(count) - count;
    if (lane_id() < TILE_STEPS) starts->before[lane_id()] = before;
    __syncwarp();
  }

  METHOD u32 operator()(u32 row) const {
    return first + starts->before[row / 32] + __popc(starts->bits[row / 32] << (31 - row % 32));
  }

 private:
  struct Starts {
    u32 bits[TILE_STEPS];    // Set at the rows where a run starts, but for row zero.
    u32 before[TILE_STEPS];  // How many are set in earlier words.
  };
  Starts* starts = nullptr;
  u32 first = 0;
};

// The codes of the tile at `base`, in any form. Slower than the forms that `with_codes` picks.
class AnyCodes {
 public:
  METHOD AnyCodes(const Selection& selection, u64 base)
      : origin(selection.codes + base * selection.code_bits),
        bits(selection.code_bits),
        has_runs(selection.runs) {
    const u64 ends = selection.codes, position = selection.first_row + base;
    if (!has_runs) return;
    if (bits == 16) runs = RunNumbers(global((const u16*)ends), selection.runs, position);
    if (bits == 32) runs = RunNumbers(global((const u32*)ends), selection.runs, position);
    if (bits == 64) runs = RunNumbers(global((const u64*)ends), selection.runs, position);
  }

  METHOD u64 operator()(u32 row) const {
    return has_runs ? runs(row) : load_field(origin + row * bits, bits);
  }

  // Calls `body` with the cheapest function that gives these codes.
  template <class Body>
  METHOD void with_codes(Body body) const {
    const u64 origin = this->origin;
    const u32 bits = this->bits, mask = low_bits(bits), skew = origin % 32;
    const u32* const words = (const u32*)(origin / 32 * 4);
    auto aligned = [&](auto zero) {
      return body([=](u32 row) { return __ldg((const decltype(zero)*)(origin / 8) + row); });
    };
    if (has_runs) return body(runs);
    if (bits == 8 && origin % 8 == 0) return aligned(u8{});
    if (bits == 16 && origin % 16 == 0) return aligned(u16{});
    if (bits == 32 && origin % 32 == 0) return aligned(u32{});
    if (bits > 32) return body([=](u32 row) { return load_field(origin + row * bits, bits); });
    body([=](u32 row) { return load_bits(words, skew + row * bits) & mask; });
  }

 private:
  u64 origin;
  u32 bits;
  bool has_runs;
  RunNumbers runs;
};

DEVICE u64 tile_base() { return u64(warp_task()) * TILE_ROWS; }

DEVICE void count_out_of_range(const Selection& selection, const CodeGuard& guard) {
  if (guard.out_of_range) atomicAdd(&selection.tally->out_of_range, u64(guard.out_of_range));
}

// A row is null if its code is, or if that selects a null entry. One warp per tile.
KERNEL(select_validity, Selection, TASK_THREADS) {
  if (tile_base() >= args.rows) return;
  const ArrayTile tile(tile_base(), args.rows, nullptr);
  const AnyCodes codes(args, tile.base);
  place_booleans((u8*)args.validity, tile, [&](u32 row) {
    if (args.code_validity && !load_bit(args.code_validity + tile.base + row)) return false;
    const u64 code = codes(row);
    return code >= args.entries || load_bit(args.value_validity + code);
  });
  const u32 mask = tile.mask(lane_id());
  const u32 nulls =
      warp_sum(u32(mask ? __popc(~args.validity[tile.base / 32 + lane_id()] & mask) : 0));
  if (nulls && lane_id() == 0) atomicAdd(&args.tally->nulls, u64(nulls));
}

// One warp per tile.
KERNEL(select_values, Selection, TASK_THREADS, 12) {
  if (tile_base() >= args.rows) return;
  const ArrayTile tile(tile_base(), args.rows, args.validity);
  CodeGuard guard = {args.entries};
  AnyCodes(args, tile.base).with_codes([&](auto code) {
    place_entries(args.output, args.width, tile, args.values, guard, code);
  });
  count_out_of_range(args, guard);
}

// Writes the codes themselves, with zero for those that are null or out of range.
KERNEL(select_keys, Selection, TASK_THREADS) {
  if (tile_base() >= args.rows) return;
  const ArrayTile tile(tile_base(), args.rows, args.validity);
  const AnyCodes codes(args, tile.base);
  CodeGuard guard = {args.entries};
  with_integer_of_width(args.width, [&](auto zero) {
    using T = decltype(zero);
    place_values<T>(args.output, tile, [&](u32 row) {
      return guard.follow(codes(row), [](u64 code) { return T(code); });
    });
  });
  count_out_of_range(args, guard);
}

// The host divides the rows into pages without nulls, each with the selection as its index.
class SelectedBytes {
 public:
  const u8* bytes;

  METHOD SelectedBytes(const Page& page, const Tile& tile)
      : SelectedBytes(*global((const Selection*)page.index), tile) {}

  METHOD Span at(u32 index) {
    const u32 row = index - first_index;
    if (validity && !(__ldg(validity + row / 32) >> row % 32 & 1)) return {};
    // The bytes are less than 2 GiB, so the low half of a 64-bit offset is all of it.
    return guard.follow(codes(row), [&](u64 code) {
      const u32 start = __ldg(offsets + code * stride);
      return Span{start, __ldg(offsets + code * stride + stride) - start};
    });
  }

  METHOD void finish(const Page& page) const {
    count_out_of_range(*(const Selection*)page.index, guard);
  }

 private:
  METHOD SelectedBytes(const Selection& selection, const Tile& tile)
      : bytes(selection.data),
        codes(selection, tile.base),
        guard{selection.entries},
        validity(selection.validity ? selection.validity + tile.base / 32 : nullptr),
        offsets((const u32*)selection.values),
        stride(selection.width / 4),
        first_index(tile.first_value) {}

  AnyCodes codes;
  CodeGuard guard;
  const u32 *validity, *offsets;
  u32 stride, first_index;
};

KERNEL(select_measure_bytes, Pages, TASK_THREADS) { measure_bytes<SelectedBytes>(args); }
KERNEL(select_write_bytes, ByteTasks, TASK_THREADS) { write_bytes<SelectedBytes>(args); }
