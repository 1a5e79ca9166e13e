// UTF-8 validation that threads can share by ranges.
#pragma once

#include "base.cuh"

DEVICE bool is_continuation(u32 byte) { return (byte & 0xc0) == 0x80; }
DEVICE bool is_ascii(uint4 bytes) {
  return !((bytes.x | bytes.y | bytes.z | bytes.w) & 0x80808080);
}

// The length of the well-formed character at `text` (Unicode, table 3-7), or zero.
DEVICE u32 character_length(const u8* text, i64 available) {
  const u32 lead = __ldg(text);
  if (lead < 0x80) return 1;
  const u32 length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
  if (lead < 0xc2 || lead > 0xf4 || length > available) return 0;
  const u32 lowest = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : 0x80;
  const u32 highest = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : 0xbf;
  const u32 second = __ldg(text + 1);
  bool valid = second >= lowest && second <= highest;
  for (u32 i = 2; i < length; i++) valid &= is_continuation(__ldg(text + i));
  return valid ? length : 0;
}

// Checks the characters that start in [at, stop), and any stray continuation bytes after them. The
// range before this one must be checked too, unless it is all ASCII.
DEVICE bool is_utf8(const u8* text, i64 at, i64 stop, i64 size) {
  if (at > 0 && __ldg(text + at - 1) >= 0x80) {
    while (is_continuation(__ldg(text + at)))
      if (++at == stop) return true;
  }
  while (at < stop || (at < size && is_continuation(__ldg(text + at)))) {
    const u32 length = character_length(text + at, size - at);
    if (length == 0) return false;
    at += length;
  }
  return true;
}
