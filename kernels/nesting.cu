// Repetition and definition levels of nested columns, which become the offsets and validity of the
// nodes from the column down to one leaf.
//
// A node's depth is the number of lists above it. An entry of the levels is a slot at that depth if
// its repetition level is at most the depth, and its definition level says that the list above is
// not empty. For a nullable list of nullable integers:
//
//   rows         [1, null]   []   null   [2]
//   repetition    0    1     0     0      0
//   definition    3    2     1     0      3
//   depth 0       x          x     x      x     null below level 1
//   depth 1       x    x                  x     null below level 3
//
// A lane takes 32 entries as such masks, and a warp takes a span of 32 masks. Pages are counted,
// then placed after the leaf's earlier pages, then written. After that they look like flat pages
// whose rows are the leaf's slots.

#include "include/page.cuh"
#include "include/runs.cuh"

constexpr u32 SPAN_ENTRIES = 32 * 32;

// These mirror src/encodings/parquet/nesting.rs.

struct Node {
  u32* validity;     // All ones at first. Null if the node has none, or if another leaf writes it.
  u8* offsets;       // Null likewise.
  u32 defined;       // The definition level from which it is not null.
  u32 offset_width;  // Zero unless it is a list.
};

struct Leaf {
  const Node* nodes;  // The last is the leaf itself.
  // Kept from wave to wave: the last definition level, slots per depth, and nulls per node.
  u64* totals;
  u64 most_rows;
  u32 node_count, depths;
  u32 highest[2];
  u32 first_page, page_count;

  METHOD u64& last_definition() const { return totals[0]; }
  METHOD u64& slots(u32 depth) const { return totals[1 + depth]; }
  METHOD u64& nulls(u32 node) const { return totals[1 + depths + node]; }
};

enum Kind : u32 { REPETITION, DEFINITION };

struct NestedPage {
  Page* page;
  const Leaf* leaf;
  const u8* levels[2];  // Null until `nesting_index` has run, if the page's body starts with them.
  Checkpoint* checkpoints[2];
  u32* counts;  // For each depth and then for the values, in or before each span, and in all.
  u64* starts;  // The first slot at each depth.
  u32 sizes[2];
  u32 entries;
  u32 starts_row;
  u32 continues_from, last_definition;

  METHOD u32 spans() const { return (entries + SPAN_ENTRIES - 1) / SPAN_ENTRIES; }
  METHOD u32* counts_at(u32 depth) const { return counts + u64(depth) * (spans() + 1); }
  METHOD u32 width(u32 kind) const { return 32 - __clz(leaf->highest[kind]); }

  METHOD RunCursor cursor(u32 kind, u32 index) const {
    const u32 stored = leaf->highest[kind] ? entries : 0;
    return {levels[kind], width(kind), checkpoint_for(checkpoints[kind], index, stored)};
  }

  METHOD u32 level(u32 kind, u32 index) const {
    return leaf->highest[kind] ? cursor(kind, index).value(index) : 0;
  }
};
static_assert(sizeof(Node) == 24 && sizeof(Leaf) == 48 && sizeof(NestedPage) == 88,
              "must match the host's layout");

// Each page has a task per span.
struct NestedPages {
  NestedPage* pages;
  const Leaf* leaves;
  const u32* first_tasks;
  u32 count, tasks;
  u64 leaf_count;
};

DEVICE NestedPage* page_of_warp(const NestedPages& all) {
  if (warp_task() >= all.count || has_failed(*all.pages[warp_task()].page)) return nullptr;
  return all.pages + warp_task();
}

DEVICE const NestedPage* find_span(const NestedPages& all, u32& span) {
  if (warp_task() >= all.tasks) return nullptr;
  const u32 index = warp_search(all.first_tasks, all.count, warp_task());
  span = warp_task() - all.first_tasks[index];
  return has_failed(*all.pages[index].page) ? nullptr : all.pages + index;
}

// One lane's entries of one kind.
class Levels {
 public:
  METHOD Levels(const NestedPage& page, Kind kind, u32 span)
      : first(min(span * SPAN_ENTRIES + 32 * lane_id(), page.entries)),
        count(min(page.entries - first, 32u)),
        stored_limit(1u << page.width(kind)),
        cursor(page.cursor(kind, first)) {
    if (count && stored_limit > 1) cursor.seek(first);
  }

  METHOD u32 at_least(u32 level) const {
    if (level == 0) return low_bits(count);
    return level < stored_limit ? RunCursor(cursor).at_least(first, count, level) : 0;
  }

  METHOD u32 at_most(u32 level) const { return low_bits(count) & ~at_least(level + 1); }

 private:
  u32 first, count, stored_limit;
  RunCursor cursor;
};

// Finds and checks the runs, and leaves `values` and `size` describing the page's values alone. One
// warp per page.
KERNEL(nesting_index, NestedPages, TASK_THREADS) {
  NestedPage* const nested = page_of_warp(args);
  if (!nested) return;
  Page& page = *nested->page;
  const u8* body = page.values;
  u32 left = page.size;
  for (u32 kind = 0; kind < 2; kind++) {
    if (!nested->leaf->highest[kind]) continue;
    const u8* levels = nested->levels[kind];
    u32 size = nested->sizes[kind];
    if (!levels) {
      if (left < 4 || (size = load_u32(body)) > left - 4) return fail(page, BAD_LEVELS);
      levels = body + 4, body += 4 + size, left -= 4 + size;
    }
    if (!index_runs(levels, size, nested->width(kind), nested->entries, nested->checkpoints[kind]))
      return fail(page, BAD_LEVELS);
    __syncwarp();
    if (lane_id() == 0) nested->levels[kind] = levels;
  }
  if (lane_id() == 0) page.values = body, page.size = left;
}

// Counts each span's slots and values. An entry may only go on with a list that has an item in it
// and in the entry before.
KERNEL(nesting_count, NestedPages, TASK_THREADS) {
  u32 span;
  const NestedPage* const nested = find_span(args, span);
  if (!nested) return;
  const Leaf& leaf = *nested->leaf;
  const Levels repetition(*nested, REPETITION, span), definition(*nested, DEFINITION, span);
  // For the first entry of a page, `nesting_place` checks it.
  const u32 before_span = span ? nested->level(DEFINITION, span * SPAN_ENTRIES - 1) : ~0u;
  u32 depth = 0, invalid = repetition.at_least(leaf.highest[REPETITION] + 1) |
                           definition.at_least(leaf.highest[DEFINITION] + 1);
  auto record = [&](u32 mask) {
    const u32 count = warp_sum(u32(__popc(mask)));
    if (lane_id() == 0) nested->counts_at(depth)[span] = count;
    depth++;
  };
  u32 starts = repetition.at_most(0);
  record(starts);
  for (u32 i = 0; i < leaf.node_count; i++) {
    if (!leaf.nodes[i].offset_width) continue;
    const u32 level = leaf.nodes[i].defined + 1, filled = definition.at_least(level);
    const u32 below = __shfl_up_sync(ALL_LANES, filled >> 31, 1);
    const u32 was_filled = filled << 1 | (lane_id() ? below : before_span >= level);
    invalid |= repetition.at_least(0) & ~starts & ~(filled & was_filled);
    starts = repetition.at_most(depth);
    record(starts & filled);
  }
  record(definition.at_least(leaf.highest[DEFINITION]));
  if (invalid) fail(*nested->page, BAD_LEVELS);
}

// Turns the counts into positions within the page. One warp per page.
KERNEL(nesting_scan, NestedPages, TASK_THREADS) {
  NestedPage* const nested = page_of_warp(args);
  if (!nested) return;
  const Leaf& leaf = *nested->leaf;
  Page& page = *nested->page;
  u32 rows = 0, slots = 0, values = 0;
  for (u32 depth = 0; depth <= leaf.depths; depth++) {
    slots = values, values = warp_scan_in_place(nested->counts_at(depth), nested->spans());
    if (depth == 0) rows = values;
  }
  if (lane_id() != 0) return;
  if (values > page.count) return fail(page, BAD_LEVELS);
  page.rows = slots, page.count = values, page.outcome->rows = rows;

  nested->last_definition = nested->level(DEFINITION, nested->entries - 1);
  for (u32 i = 0, lists = nested->level(REPETITION, 0); lists; i++)
    if (leaf.nodes[i].offset_width) nested->continues_from = leaf.nodes[i].defined + 1, lists--;
}

DEVICE void store_offset(const Node& node, u64 slot, u64 offset) {
  if (node.offset_width == 4) ((u32*)node.offsets)[slot] = offset;
  if (node.offset_width == 8) ((u64*)node.offsets)[slot] = offset;
}

// Gives each page its slots. One warp per leaf, which runs after that of the wave before.
KERNEL(nesting_place, NestedPages, TASK_THREADS) {
  if (warp_task() >= args.leaf_count) return;
  const Leaf& leaf = args.leaves[warp_task()];
  for (u32 first = 0; first < leaf.page_count; first += 32) {
    const u32 last = min(leaf.page_count - first, 32u) - 1;
    const NestedPage& nested = args.pages[leaf.first_page + first + min(lane_id(), last)];
    Page& page = *nested.page;
    const bool is_mine = lane_id() <= last && !is_faulty(page);

    const u32 below = __shfl_up_sync(ALL_LANES, nested.last_definition, 1);
    const u32 before = nested.starts_row ? 0 : lane_id() ? below : u32(leaf.last_definition());
    if (is_mine && before < nested.continues_from) fail(page, BAD_LEVELS);
    __syncwarp();
    if (lane_id() == last) leaf.last_definition() = nested.last_definition;

    u64 start = 0;
    for (u32 depth = 0; depth < leaf.depths; depth++) {
      const u64 count = is_mine ? nested.counts_at(depth)[nested.spans()] : 0;
      const u64 earlier = leaf.slots(depth), end = earlier + warp_scan(count);
      // The host has made room for a slot per entry at all other depths.
      const u64 most = depth ? ~0ull : leaf.most_rows;
      if (is_mine && end > most) fail(page, TOO_MANY_ROWS);
      start = end - count;
      if (is_mine) nested.starts[depth] = start;
      __syncwarp();
      if (lane_id() == 31) leaf.slots(depth) = min(end, most);
    }
    if (is_mine) {
      page.first_row = start;
      page.tiles = page.rows ? (start % TILE_ROWS + page.rows + TILE_ROWS - 1) / TILE_ROWS : 0;
      page.tile_values[0] = 0;
    }
    __syncwarp();
  }
  // The ends of the last lists, so far.
  for (u32 i = 0, depth = 0; lane_id() == 0 && i < leaf.node_count; i++) {
    const Node& node = leaf.nodes[i];
    if (node.offsets) store_offset(node, leaf.slots(depth), leaf.slots(depth + 1));
    depth += node.offset_width != 0;
  }
}

// The bits of `bits` where `mask` has ones, moved together.
DEVICE u32 compress_bits(u32 bits, u32 mask) {
  u32 result = mask == ~0u ? bits : 0;
  for (u32 left = mask == ~0u ? 0 : bits & mask; left; left &= left - 1)
    result |= 1u << __popc(mask & low_bits(__ffs(left) - 1));
  return result;
}

DEVICE void clear_bits(u32* bitmap, u64 first, u32 bits) {
  const u64 shifted = u64(bits) << first % 32;
  if (u32(shifted)) atomicAnd(bitmap + first / 32, ~u32(shifted));
  if (shifted >> 32) atomicAnd(bitmap + first / 32 + 1, ~u32(shifted >> 32));
}

// Writes a span's offsets and nulls, and the number of values before each tile that starts in it.
KERNEL(nesting_write, NestedPages, TASK_THREADS) {
  u32 span;
  const NestedPage* const nested = find_span(args, span);
  if (!nested) return;
  const Leaf& leaf = *nested->leaf;
  const Page& page = *nested->page;
  const Levels repetition(*nested, REPETITION, span), definition(*nested, DEFINITION, span);
  auto before_lane = [&](u32 depth, u32 mask) {
    return nested->counts_at(depth)[span] + warp_scan(u32(__popc(mask))) - __popc(mask);
  };
  u32 depth = 0, slots = repetition.at_most(0), nulls = 0;
  u64 position = nested->starts[0] + before_lane(0, slots);
  for (u32 i = 0; i < leaf.node_count; i++) {
    const Node node = leaf.nodes[i];
    nulls = node.validity ? compress_bits(~definition.at_least(node.defined), slots) : 0;
    if (__any_sync(ALL_LANES, nulls)) {
      clear_bits(node.validity, position, nulls);
      const u32 count = warp_sum(u32(__popc(nulls)));
      if (lane_id() == 0) atomicAdd(&leaf.nulls(i), u64(count));
    }
    if (!node.offset_width) continue;

    depth++;
    const u32 items = repetition.at_most(depth) & definition.at_least(node.defined + 1);
    const u64 first_item = nested->starts[depth] + before_lane(depth, items);
    for (u32 left = node.offsets ? slots : 0; left; left &= left - 1)
      store_offset(node, position++, first_item + __popc(items & low_bits(__ffs(left) - 1)));
    slots = items, position = first_item;
  }

  if (page.count == page.rows) return;
  const u32 count = __popc(slots), valid = low_bits(count) & ~nulls;
  const u32 first_value = before_lane(leaf.depths, valid), to_tile = -position % TILE_ROWS;
  if (to_tile < count)
    page.tile_values[(position + to_tile) / TILE_ROWS - page.first_row / TILE_ROWS] =
        first_value + __popc(valid & low_bits(to_tile));
}
