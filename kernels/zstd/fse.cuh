// Finite state entropy tables (RFC 8878, 4.1), each built by one thread.
#pragma once

#include "block.cuh"

struct Distribution {
  short counts[56];  // -1 stands for less than one.
  u32 symbols, log;

  // Moves `at` past a description, and returns whether that is valid.
  METHOD bool read(const u8* input, u32& at, u32 end, u32 most_symbols, u32 most_log) {
    if (at >= end) return false;
    const u64 origin = bit_address(input + at);
    const u32 available = 8 * (end - at);
    u32 bit = 4;
    log = 5 + __ldg(input + at) % 16, symbols = 0;
    if (log > most_log) return false;
    for (u32 left = 1u << log; left;) {
      if (bit >= available || symbols >= most_symbols) return false;
      // The smallest values take a bit less.
      const u32 width = 31 - __clz(left + 1), short_values = (2u << width) - (left + 2);
      const u32 bits = load_bits(origin + bit), low = bits & low_bits(width);
      const bool is_long = low >= short_values;
      const u32 value = is_long && bits >> width & 1 ? low + (1u << width) - short_values : low;
      bit += width + is_long;
      counts[symbols++] = value - 1;
      left -= value ? value - 1 : 1;
      for (u32 zeros = value == 1 ? 3 : 0; zeros == 3; bit += 2) {
        zeros = load_bits(origin + bit) % 4;
        if (bit >= available || symbols + zeros >= most_symbols) return false;
        for (u32 i = 0; i < zeros; i++) counts[symbols++] = 0;
      }
    }
    at += (bit + 7) / 8;
    return at <= end;
  }

  // Fills a table with `entry(symbol, bits, base)`: the next state is `base` plus that many bits.
  template <class Entry>
  METHOD void build(u32* table, Entry entry) {
    const u32 size = 1u << log, stride = size / 2 + size / 8 + 3;
    u32 spread = size;
    for (u32 symbol = 0; symbol < symbols; symbol++)
      if (counts[symbol] < 0) table[--spread] = symbol;
    for (u32 symbol = 0, state = 0; symbol < symbols; symbol++) {
      const int count = counts[symbol];
      for (int i = 0; i < count; i++) {
        table[state] = symbol;
        do state = (state + stride) & (size - 1);
        while (state >= spread);
      }
      if (count < 0) counts[symbol] = 1;
    }
    for (u32 state = 0; state < size; state++) {
      const u32 symbol = table[state], number = counts[symbol]++;
      const u32 bits = log - (31 - __clz(number));
      table[state] = entry(symbol, bits, (number << bits) - size);
    }
  }
};
