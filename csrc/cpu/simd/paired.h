// Overlaps pair by pair, a pair to a lane.
#pragma once

#include "common/paired.h"
#include "cpu/simd/box_blocks.h"
#include "cpu/simd/elementary.h"

namespace pydet::cpu {
namespace {

constexpr int64_t kPairTile = 256;

// Calls body(first pair, number of pairs, blocks of boxes1, blocks of boxes2).
template <class Block, class T, class Body>
void for_each_pair_tile(const Pairs& pairs, const Threads& threads, Body body) {
  threads.parallel_for(
      ceil_div(pairs.size(), kPairTile), pairs.is_rotated() ? 8 : 64, [&](int64_t begin, int64_t end) {
        Block a[kPairTile / kBlockSize<T>], b[kPairTile / kBlockSize<T>];
        for (int64_t first = begin * kPairTile; first < end * kPairTile; first += kPairTile) {
          const int64_t count = minimum(pairs.size() - first, kPairTile);
          read_boxes(pairs.boxes1, 0, BoxFormat::Xyxy, first, count, a);
          read_boxes(pairs.boxes2, 0, BoxFormat::Xyxy, first, count, b);
          body(first, count, a, b);
        }
      });
}

// Calls body(a number of the arithmetic type, first pair, number of pairs, both blocks).
template <class Body>
void for_each_pair_tile(const Pairs& pairs, const Threads& threads, Body body) {
  with_precision(pairs.is_double(), [&](auto real) {
    using T = decltype(real);
    const auto on_tile = [&](auto... tile) { body(real, tile...); };
    if (pairs.is_rotated()) return for_each_pair_tile<RotatedRow<Vec<T>>, T>(pairs, threads, on_tile);
    for_each_pair_tile<BoxBlock<T>, T>(pairs, threads, on_tile);
  });
}

void run(const PairedForward& problem, const Threads& threads) {
  for_each_pair_tile(problem, threads, [&](auto real, int64_t first, int64_t count, auto* a, auto* b) {
    using T = decltype(real);
    T values[kPairTile];
    for (int64_t i = 0; i < count; i += kBlockSize<T>) store(values + i, problem.value(*a++, *b++));
    std::copy_n(values, count, static_cast<T*>(problem.result) + first);
  });
}

void run(const PairedBackward& problem, const Threads& threads) {
  for_each_pair_tile(problem, threads, [&](auto real, int64_t first, int64_t count, auto* a, auto* b) {
    using T = decltype(real);
    using Gradient = decltype(problem.gradient(*a, *b, Vec<T>()));
    constexpr int kColumns = sizeof(Gradient) / sizeof(Vec<T>);
    T upstream[kPairTile] = {}, columns[kColumns][kPairTile];
    const View grad = problem.grad;
    for (int64_t i = 0; i < count; ++i) upstream[i] = grad.as<T>()[grad.offset(first + i)];
    for (int64_t i = 0; i < count; i += kBlockSize<T>) {
      const auto by =
          bit_cast<std::array<Vec<T>, kColumns>>(problem.gradient(*a++, *b++, load<Vec<T>>(upstream + i)));
      for (int k = 0; k < kColumns; ++k) store(columns[k] + i, by[k]);
    }
    T* const rows = static_cast<T*>(problem.result) + kColumns * first;
    for (int64_t i = 0; i < count; ++i) {
      for (int k = 0; k < kColumns; ++k) rows[kColumns * i + k] = columns[k][i];
    }
  });
}

}  // namespace
}  // namespace pydet::cpu
