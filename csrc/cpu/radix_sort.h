// Sorting and merging by unsigned key, in linear time. The sort is stable.
#pragma once

#include <algorithm>
#include <utility>

#include "common/ranking.h"

namespace pydet::cpu {

// Sorts `items`, with `spare` of the same size to work in, and returns the one that holds the result.
template <class Key>
Ranked<Key>* radix_sort(Ranked<Key>* items, Ranked<Key>* spare, int64_t size) {
  if (size <= 24) {
    for (int64_t i = 1; i < size; ++i) {
      for (int64_t j = i; j > 0 && items[j].key < items[j - 1].key; --j) std::swap(items[j], items[j - 1]);
    }
    return items;
  }

  // Only the bits in which keys differ are sorted, in digits that suit the number of items.
  Key lowest = items[0].key, highest = lowest;
  for (int64_t i = 1; i < size; ++i) {
    lowest = std::min(lowest, items[i].key), highest = std::max(highest, items[i].key);
  }
  if (lowest == highest) return items;
  constexpr int kWidestDigit = 11;
  const auto bit_length = [](uint64_t value) { return 64 - __builtin_clzll(value); };
  const int width = std::clamp(bit_length(size), 7, kWidestDigit), key_bits = bit_length(highest - lowest);
  // The highest bits settle nearly all of the order, so the rest are left to the end.
  const int passes = int(ceil_div(std::min(key_bits, bit_length(size) + 7), width));
  const int digit_bits = std::min(width, int(ceil_div(key_bits, passes)));
  const int low_bits = std::max(key_bits - passes * digit_bits, 0);
  const uint32_t digits = 1u << digit_bits;

  uint32_t counts[2][1 << kWidestDigit];
  const auto digit = [=](Key key, int shift) { return uint32_t((key - lowest) >> shift) & (digits - 1); };
  std::fill_n(counts[0], digits, 0);
  for (int64_t i = 0; i < size; ++i) ++counts[0][digit(items[i].key, low_bits)];

  for (int pass = 0; pass < passes; ++pass) {
    uint32_t *const place = counts[pass % 2], *const next = counts[(pass + 1) % 2];
    for (uint32_t d = 0, total = 0; d < digits; ++d) total += std::exchange(place[d], total);
    const int shift = low_bits + pass * digit_bits;
    if (pass + 1 == passes) {
      for (int64_t i = 0; i < size; ++i) spare[place[digit(items[i].key, shift)]++] = items[i];
    } else {
      std::fill_n(next, digits, 0);
      for (int64_t i = 0; i < size; ++i) {
        const Ranked<Key> item = items[i];
        spare[place[digit(item.key, shift)]++] = item;
        ++next[digit(item.key, shift + digit_bits)];
      }
    }
    std::swap(items, spare);
  }

  // Sorts each run with equal high bits that is out of order.
  const auto high_bits = [=](int64_t i) { return (items[i].key - lowest) >> low_bits; };
  for (int64_t end = low_bits > 0 ? 1 : size; end < size; ++end) {
    if (items[end - 1].key <= items[end].key) continue;
    int64_t begin = end - 1;
    while (begin > 0 && high_bits(begin - 1) == high_bits(end)) --begin;
    while (end < size && high_bits(end) == high_bits(begin)) ++end;
    if (radix_sort(items + begin, spare, end - begin) == spare)
      std::copy_n(spare, end - begin, items + begin);
  }
  return items;
}

// Merges two sorted lists into the first, which has room for both. Which comes next is unpredictable, so
// that is not a branch.
template <class Key>
void merge_into(Ranked<Key>* items, int64_t size, const Ranked<Key>* others, int64_t others_size) {
  while (size > 0 && others_size > 0) {
    const bool mine = others[others_size - 1] < items[size - 1];
    items[size + others_size - 1] = *(mine ? items + size - 1 : others + others_size - 1);
    size -= mine, others_size -= !mine;
  }
  std::copy_n(others, others_size, items);
}

}  // namespace pydet::cpu
