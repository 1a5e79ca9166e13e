// Dictionary codes: a byte with their width, then runs. Dictionaries of fixed-width values or views
// were decoded beforehand, so a lookup is one aligned load; other byte arrays stay in their page.

#include "include/bytes.cuh"
#include "include/place.cuh"
#include "include/runs.cuh"

// One warp per page.
KERNEL(dictionary_index, Pages, TASK_THREADS) {
  const Page* page = page_of_warp(args);
  if (!page || page->count == 0) return;
  if (page->size == 0 || page->values[0] > 32 ||
      !index_runs(page->values + 1, page->size - 1, page->values[0], page->count,
                  (Checkpoint*)page->index))
    fail(*page, BAD_RUNS);
}

// A tile's codes.
struct Codes {
  RunCursor cursor;
  CodeGuard guard;

  METHOD Codes(const Page& page, const Tile& tile)
      : cursor(page.values + 1, page.count ? page.values[0] : 0,
               checkpoint_for(page.index, tile.first_value, page.count)),
        guard{page.dictionary->count} {}

  METHOD void finish(const Page& page) const {
    if (guard.out_of_range) atomicAdd(&page.outcome->out_of_range, guard.out_of_range);
  }
};

// One task per tile.
KERNEL(dictionary_decode, Pages, TASK_THREADS) {
  Task task;
  if (!find_tile(args, task)) return;
  const Page& page = args.pages[task.page];
  const Tile tile(page, task.number);
  const u64 entries =
      page.width ? u64(page.dictionary->output) : bit_address(page.dictionary->output);
  Codes codes(page, tile);
  auto code = [&](u32 index) { return codes.cursor.value(index); };
  if (page.conversion == CODE) {
    const u32 first = page.dictionary->first_code;
    place_values<u32>(page.output, tile, [&](u32 index) {
      return codes.guard.follow(code(index), [=](u32 entry) { return first + entry; });
    });
  } else {
    place_entries(page.output, page.width, tile, entries, codes.guard, code);
  }
  codes.finish(page);
}

struct DictionaryBytes : Codes {
  const u8* bytes;
  const u32* starts;

  METHOD DictionaryBytes(const Page& page, const Tile& tile)
      : Codes(page, tile),
        bytes(page.dictionary->values),
        starts((const u32*)page.dictionary->index) {}

  METHOD Span at(u32 index) {
    return guard.follow(cursor.value(index), [&](u32 code) { return prefixed_span(starts, code); });
  }
};

KERNEL(dictionary_measure_bytes, Pages, TASK_THREADS) { measure_bytes<DictionaryBytes>(args); }
KERNEL(dictionary_write_bytes, ByteTasks, 32, 32) { write_bytes<DictionaryBytes>(args); }
