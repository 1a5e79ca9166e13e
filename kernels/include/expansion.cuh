// For encodings that first expand a page to PLAIN values of one width, which `plain_decode` then
// converts and places.
#pragma once

#include "page.cuh"

// Byte arrays that become decimals are expanded to the decimal's width.
DEVICE u32 expanded_width(const Page& page) {
  return page.stored_width ? page.stored_width : page.width;
}

// Whether the expanded values are the output as they stand.
DEVICE bool expands_in_place(const Page& page) {
  return page.count == page.rows && page.conversion == INTEGER && page.stored_width == page.width;
}

// Aligned to a word, and for integers to their width.
DEVICE u8* expanded(const Page& page) {
  return expands_in_place(page) ? page.output + page.first_row * page.width : (u8*)page.index;
}

// The values that a tile's task expands. Nulls make them fewer than the page's rows.
struct Share {
  u32 first, count;

  METHOD Share(const Page& page, u32 number)
      : first(min(number * TILE_ROWS, page.count)), count(min(page.count - first, TILE_ROWS)) {}
};
