// Copies parts of Arrow buffers into longer ones, and validates them on the way.

#include "include/bits.cuh"
#include "include/utf8.cuh"
#include "include/warp.cuh"

// Mirrors src/encodings/append.rs, which explains the fields.
enum Kind : u32 { BYTES, BITS, OFFSETS, VIEWS, RUN_ENDS };

struct Copy {
  u8* target;
  const u8* source;
  const void* data;
  Tally* tally;
  u64 from, at, count;
  i64 shift, low, high;
  Kind kind;
  u16 width, is_text;
};
static_assert(sizeof(Copy) == 88, "must match the host's layout");

struct Copies {
  const Copy* copies;
  const u32* first_tasks;
  u32 count, tasks;
};

struct DataBuffer {
  const u8* bytes;
  u64 size;
};

// A task is this many blocks of 16 bytes, words of bits, or other items.
constexpr u32 TASK_ITEMS = 1024;

template <class Body>
DEVICE void for_each_item(u32 task, u64 count, Body body) {
  const u64 stop = min((u64(task) + 1) * TASK_ITEMS, count);
#pragma unroll 2
  for (u64 item = u64(task) * TASK_ITEMS + lane_id(); item < stop; item += 32) body(item);
}

DEVICE void fail(const Copy& copy, Fault fault) { record_fault(&copy.tally->fault, fault); }

DEVICE void store_integer(u8* integers, u64 index, u32 width, i64 value) {
  if (width == 8) ((i64*)integers)[index] = value;
  if (width == 4) ((int*)integers)[index] = value;
  if (width == 2) ((short*)integers)[index] = value;
}

DEVICE void copy_bytes(const Copy& copy, u32 task) {
  u8* const target = global(copy.target) + copy.at;
  const u8* const source = copy.source + copy.from;
  const i64 skew = u64(target) % 16, size = copy.count;
  for_each_item(task, (skew + size + 15) / 16, [&](u64 item) {
    const i64 block = 16 * item - skew, begin = max(block, 0ll), end = min(block + 16, size);
    const uint4 bytes = load_16_bytes(u64(source) + block, begin - block, end - block);
    store_16_bytes(target + block, bytes, begin - block, end - block);
    if (copy.is_text && !is_ascii(bytes) && !is_utf8(source, begin, end, size))
      fail(copy, BAD_UTF8);
  });
}

DEVICE void copy_bits(const Copy& copy, u32 task) {
  const u32 lead = copy.at % 32;
  u32 zeros = 0;
  for_each_item(task, (lead + copy.count + 31) / 32, [&](u64 word) {
    const u32 skipped = word ? 0 : lead;
    const u64 first = 32 * word + skipped - lead;
    const u32 mask = low_bits(min(copy.count - first, 32ull)) << skipped;
    const u32 bits =
        copy.source ? load_bits(bit_address(copy.source) + copy.from + first) << skipped : ~0u;
    store_bits(global((u32*)copy.target) + copy.at / 32 + word, bits, mask);
    zeros += __popc(~bits & mask);
  });
  zeros = warp_sum(zeros);
  if (copy.tally && zeros && lane_id() == 0) atomicAdd(&copy.tally->nulls, u64(zeros));
}

DEVICE void copy_offsets(const Copy& copy, u32 task) {
  u8* const target = global(copy.target);
  if (copy.at == 0 && task == 0 && lane_id() == 0) store_integer(target, 0, copy.width, 0);
  for_each_item(task, copy.count, [&](u64 row) {
    const i64 start = load_signed(copy.source, copy.from + row, copy.width);
    const i64 end = load_signed(copy.source, copy.from + row + 1, copy.width);
    if (start < copy.low || end < start || end > copy.high) return fail(copy, BAD_OFFSETS);
    if (copy.is_text && start < end && is_continuation(__ldg((const u8*)copy.data + start)))
      fail(copy, BAD_UTF8);
    store_integer(target, copy.at + row + 1, copy.width, end + copy.shift);
  });
}

DEVICE void copy_views(const Copy& copy, u32 task) {
  for_each_item(task, copy.count, [&](u64 row) {
    const u8* const stored = copy.source + 16 * (copy.from + row);
    uint4 view = load_16_bytes(u64(stored), 0, 16);
    const u8* bytes = stored + 4;
    if (view.x <= INLINE_BYTES) {
      const uint4 padding = splice(uint4{}, view, 4 + view.x);
      if (padding.y | padding.z | padding.w) return fail(copy, BAD_VIEWS);
    } else {
      if (view.z >= copy.high) return fail(copy, BAD_VIEWS);
      const DataBuffer buffer = ((const DataBuffer*)copy.data)[view.z];
      bytes = buffer.bytes + view.w;
      if (u64(view.w) + view.x > buffer.size || load_u32(bytes) != view.y)
        return fail(copy, BAD_VIEWS);
      view.z += copy.shift;
    }
    if (copy.is_text && !is_utf8(bytes, 0, view.x, view.x)) fail(copy, BAD_UTF8);
    global((uint4*)copy.target)[copy.at + row] = view;
  });
}

DEVICE void copy_run_ends(const Copy& copy, u32 task) {
  for_each_item(task, copy.count, [&](u64 item) {
    const u64 run = copy.from + item;
    const i64 start = run ? load_signed(copy.source, run - 1, copy.width) : 0;
    const i64 end = load_signed(copy.source, run, copy.width);
    if (start < 0 || end <= start || (item + 1 == copy.count && end < copy.high))
      return fail(copy, BAD_RUN_ENDS);
    if (copy.target)
      store_integer(copy.target, copy.at + item, copy.width, min(end, copy.high) + copy.shift);
  });
}

KERNEL(append_copies, Copies, TASK_THREADS) {
  if (warp_task() >= args.tasks) return;
  const u32 index = warp_search(args.first_tasks, args.count, warp_task());
  const u32 task = warp_task() - args.first_tasks[index];
  const Copy copy = args.copies[index];
  switch (copy.kind) {
    case BYTES:
      return copy_bytes(copy, task);
    case BITS:
      return copy_bits(copy, task);
    case OFFSETS:
      return copy_offsets(copy, task);
    case VIEWS:
      return copy_views(copy, task);
    case RUN_ENDS:
      return copy_run_ends(copy, task);
  }
}
