// Expands dictionary, run-end and constant arrays: each row selects an entry by a code.

#include "include/bytes.cuh"
#include "include/vectors.cuh"

// Mirrors src/encodings/arrays/select.rs.
struct Selection {
  u64 codes;      // The bit address of the first code, or the address of the run ends.
  u64 code_bits;  // The width of either.
  u64 runs;       // Zero unless the codes are run numbers.
  u64 first_row;  // Within the runs.
  u64 rows, spanned, entries;
  u64 values;  // The address of the first value or offset; a bit address for booleans.
  u64 width;   // Of a value or offset; zero for booleans.
  const u8* data;
  u64 code_validity, value_validity;  // Bit addresses, or zero.
  u32* validity;
  u8* output;
  Tally* tally;
};

// Which run each of ROWS rows is in. The run ends must have been validated.
template <u32 ROWS>
class RunNumbers {
 public:
  METHOD RunNumbers(const Selection& selection, u64 base) {
    __shared__ Starts starts_of_warp[TASK_THREADS / 32];
    starts = starts_of_warp + threadIdx.x / 32;
    const u64 ends = selection.codes, runs = selection.runs, position = selection.first_row + base;
    if (runs && selection.code_bits == 16) find(global((const u16*)ends), runs, u16(position));
    if (runs && selection.code_bits == 32) find(global((const u32*)ends), runs, u32(position));
    if (runs && selection.code_bits == 64) find(global((const u64*)ends), runs, u64(position));
  }

  template <u32 N>
  METHOD Several<u32, N> load(u32 row) const {
    const u32 before = starts->runs[row / 32], bits = starts->bits[row / 32];
    Several<u32, N> runs = {{before + __popc(bits << (31 - row % 32))}};
#pragma unroll
    for (u32 i = 1; i < N; i++) runs.at[i] = runs.at[i - 1] + (bits >> row % 32 >> i & 1);
    return runs;
  }

 private:
  static constexpr u32 WORDS = ROWS / 32;

  template <class End>
  METHOD void find(const End* ends, u32 runs, End position) {
    u32 first = __ldg(ends) > position ? 0 : warp_search(ends, runs, position) + 1;
    for (u32 word = lane_id(); word < WORDS; word += 32) starts->bits[word] = 0;
    __syncwarp();
    for (u32 run = first + lane_id();; run += 64) {
      auto row_at = [&](u32 run) {
        return run < runs ? End(__ldg(ends + run) - position) : End(ROWS);
      };
      const End rows[2] = {row_at(run), row_at(run + 32)};
#pragma unroll
      for (u32 i = 0; i < 2; i++)
        if (rows[i] < ROWS) atomicOr(starts->bits + rows[i] / 32, 1u << rows[i] % 32);
      if (__any_sync(ALL_LANES, rows[1] >= ROWS)) break;
    }
    __syncwarp();
    for (u32 word = lane_id(); word - lane_id() < WORDS; word += 32) {
      const u32 count = word < WORDS ? __popc(starts->bits[word]) : 0,
                through = first + warp_scan(count);
      if (word < WORDS) starts->runs[word] = through - count;
      first = from_lane(through, 31);
    }
    __syncwarp();
  }

  struct Starts {
    u32 bits[WORDS];  // Set at the rows where a run starts, but for row zero.
    u32 runs[WORDS];  // The run before each word's first set bit.
  };
  Starts* starts;
};

// The codes of the tile at `base`, one at a time, if they are packed into at most 32 bits.
class NarrowCodes {
 public:
  METHOD NarrowCodes(const Selection& selection, u64 base) {
    const u64 origin = selection.codes + base * selection.code_bits;
    fields = {(const u32*)(origin / 32 * 4), u32(origin % 32), u32(selection.code_bits)};
    prefetch_bits(origin, min(selection.rows - base, u64(TILE_ROWS)) * fields.bits);
  }

  METHOD u32 operator()(u32 row) const { return fields.load<1>(row).at[0]; }

 private:
  NarrowFields<1> fields;
};

// The same for codes in any form.
class AnyCodes {
 public:
  METHOD AnyCodes(const Selection& selection, u64 base)
      : origin(selection.codes + base * selection.code_bits),
        bits(selection.code_bits),
        has_runs(selection.runs),
        runs(selection, base) {}

  METHOD u64 operator()(u32 row) const {
    return has_runs ? runs.load<1>(row).at[0] : load_field(origin + row * bits, bits);
  }

 private:
  u64 origin;
  u32 bits;
  bool has_runs;
  RunNumbers<TILE_ROWS> runs;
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

// Entries of 32 bytes are two of T each, as `halves` says.
template <class T, class Codes>
DEVICE void select_span(const Selection& selection, u64 base, const Codes& codes,
                        CodeGuard& guard) {
  constexpr u32 N = 16 / sizeof(T);
  const u32 halves = N == 1 && selection.width == 32;
  const T* const entries = global((const T*)selection.values) + (lane_id() & halves);
  const u32* const validity = selection.validity ? selection.validity + base / 32 : nullptr;
  auto entry = [=](auto code) { return entries[u64(code) << halves]; };
  auto first_row = [=](u32 vector) { return (vector >> halves) * N; };
  auto load = [&](u32 vector) { return codes.template load<N>(first_row(vector)); };
  place_vectors<T>(selection.output + base * selection.width, SPAN_ROWS / N << halves, load,
                   [&](u32 vector, const auto& loaded) {
                     auto highest = loaded.at[0];
#pragma unroll
                     for (u32 i = 1; i < N; i++) highest = max(highest, loaded.at[i]);
                     if (!validity && highest < guard.entries)
                       return make_vector<T>([&](u32 i) { return entry(loaded.at[i]); });
                     const u32 row = first_row(vector),
                               valid = validity ? __ldg(validity + row / 32) >> row % 32 : ~0u;
                     return make_vector<T>([&](u32 i) {
                       return valid >> i & 1 ? guard.follow(loaded.at[i], entry) : T{};
                     });
                   });
  if (lane_id() & halves) guard.out_of_range = 0;
}

// The rows before `spanned`, for aligned entries. One warp per span.
template <class T>
DEVICE void select_spans(const Selection& selection) {
  const u64 base = u64(warp_task()) * SPAN_ROWS;
  if (base >= selection.spanned) return;
  CodeGuard guard = {selection.entries};
  auto select = [&](const auto& codes) { select_span<T>(selection, base, codes, guard); };
  if (selection.runs) {
    select(RunNumbers<SPAN_ROWS>(selection, base));
  } else {
    with_fields<T, 64>(selection.codes + base * selection.code_bits, selection.code_bits, select);
  }
  count_out_of_range(selection, guard);
}

// A kernel per width, since narrow values take many more registers.
KERNEL(select_spans_1, Selection, TASK_THREADS, 8) { select_spans<u8>(args); }
KERNEL(select_spans_2, Selection, TASK_THREADS, 8) { select_spans<u16>(args); }
KERNEL(select_spans_4, Selection, TASK_THREADS, 10) { select_spans<u32>(args); }
KERNEL(select_spans_8, Selection, TASK_THREADS, 10) { select_spans<u64>(args); }
KERNEL(select_spans_16, Selection, TASK_THREADS, 10) { select_spans<Words<4>>(args); }

// The rows from `spanned` on. One warp per tile.
KERNEL(select_values, Selection, TASK_THREADS) {
  if (args.spanned + tile_base() >= args.rows) return;
  const ArrayTile tile(args.spanned + tile_base(), args.rows, args.validity);
  CodeGuard guard = {args.entries};
  place_entries(args.output, args.width, tile, args.values, guard, AnyCodes(args, tile.base));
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
template <class Codes>
class SelectedBytes {
 public:
  const u8* bytes;

  METHOD SelectedBytes(const Page& page, const Tile& tile)
      : SelectedBytes(*global((const Selection*)page.index), tile) {}

  METHOD Span at(u32 index) {
    const u32 row = index - first_index;
    if (validity && !(__ldg(validity + row / 32) >> row % 32 & 1)) return {};
    // The bytes are less than 2 GiB, so the low half of a 64-bit offset is all of it.
    return guard.follow(codes(row), [&](auto code) {
      const u32* const entry = offsets + u64(code) * stride;
      const u32 start = __ldg(entry);
      return Span{start, __ldg(entry + stride) - start};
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

  Codes codes;
  CodeGuard guard;
  const u32 *validity, *offsets;
  u32 stride, first_index;
};

using AnyBytes = SelectedBytes<AnyCodes>;
using NarrowBytes = SelectedBytes<NarrowCodes>;

KERNEL(select_measure_bytes, Pages, TASK_THREADS) { measure_bytes<AnyBytes>(args); }
KERNEL(select_write_bytes, ByteTasks, 32, 32) { write_bytes<AnyBytes>(args); }
KERNEL(select_measure_narrow, Pages, TASK_THREADS) { measure_bytes<NarrowBytes>(args); }
KERNEL(select_write_narrow, ByteTasks, 32, 32) { write_bytes<NarrowBytes>(args); }
