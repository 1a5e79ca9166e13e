// Dictionary codes: a byte with their width, then runs. Fixed-width dictionaries were decoded to
// the output type beforehand, so a lookup is one aligned load; byte arrays stay in their page.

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

// A tile's codes. One that has no entry is never followed: it reads as zero, and is counted.
class Codes {
 public:
  METHOD Codes(const Page& page, const Tile& tile)
      : cursor(page.values + 1, page.count ? page.values[0] : 0,
               checkpoint_for(page.index, tile.first_value, page.count)),
        entries(page.dictionary->count) {}

  template <class Entry>
  METHOD auto look_up(u32 index, Entry entry) {
    const u32 code = cursor.value(index);
    out_of_range += code >= entries;
    return code < entries ? entry(code) : decltype(entry(code)){};
  }

  METHOD void finish(const Page& page) const {
    if (out_of_range) atomicAdd(&page.outcome->out_of_range, out_of_range);
  }

 private:
  RunCursor cursor;
  u32 entries, out_of_range = 0;
};

// One task per tile.
KERNEL(dictionary_decode, Pages, TASK_THREADS) {
  Task task;
  if (!find_task(args, task)) return;
  const Page& page = args.pages[task.page];
  const Tile tile(page, task.number);
  const u8* const entries = global(page.dictionary->output);
  const u32 width = page.width;
  Codes codes(page, tile);
  auto through = [&](auto entry) {
    return [&codes, entry](u32 index) { return codes.look_up(index, entry); };
  };
  if (page.conversion == BOOLEAN) {
    place_booleans(page, tile,
                   through([=](u32 code) { return entries[code / 8] >> code % 8 & 1; }));
  } else if (is_machine_width(width)) {
    with_type_of_width(width, [&](auto zero) {
      using T = decltype(zero);
      place_values<T>(page, tile, through([=](u32 code) { return ((const T*)entries)[code]; }));
    });
  } else {
    place_verbatim(page, tile, through([=](u32 code) { return entries + u64(code) * width; }));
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
    return look_up(index, [&](u32 code) { return prefixed_span(starts, code); });
  }
};

KERNEL(dictionary_measure_bytes, Pages, TASK_THREADS) { measure_bytes<DictionaryBytes>(args); }
KERNEL(dictionary_write_bytes, ByteTasks, TASK_THREADS) { write_bytes<DictionaryBytes>(args); }
