// Overlaps pair by pair, a pair to a lane.
#pragma once

#include "common/paired.h"
#include "cpu/simd/box_blocks.h"
#include "cpu/simd/elementary.h"

namespace pydet::cpu {
namespace {

constexpr int64_t kPairTile = 256;

// Calls body(first pair, number of pairs, blocks of boxes1, blocks of boxes2).
template <class T, class Body>
void for_each_pair_tile(const Pairs& pairs, const Threads& threads, Body body) {
  threads.parallel_for(ceil_div(pairs.size(), kPairTile), 64, [&](int64_t begin, int64_t end) {
    BoxBlock<T> a[kPairTile / kBlockSize<T>], b[kPairTile / kBlockSize<T>];
    for (int64_t first = begin * kPairTile; first < end * kPairTile; first += kPairTile) {
      const int64_t count = minimum(pairs.size() - first, kPairTile);
      read_boxes(pairs.boxes1, 0, BoxFormat::Xyxy, first, count, a);
      read_boxes(pairs.boxes2, 0, BoxFormat::Xyxy, first, count, b);
      body(first, count, a, b);
    }
  });
}

// One at a time, since reading a rotated box takes most of the time.
template <class Problem>
void solve_rotated_pairs(const Problem& problem, const Threads& threads) {
  threads.parallel_for(problem.size(), 4 * kPairTile, [&](int64_t begin, int64_t end) {
    with_precision(problem.is_double(), [&](auto real) {
      for (int64_t pair = begin; pair < end; ++pair) problem.template write_rotated<decltype(real)>(pair);
    });
  });
}

void run(const PairedForward& problem, const Threads& threads) {
  if (problem.is_rotated()) return solve_rotated_pairs(problem, threads);
  with_precision(problem.is_double(), [&](auto real) {
    using T = decltype(real);
    for_each_pair_tile<T>(problem, threads,
                          [&](int64_t first, int64_t count, const BoxBlock<T>* a, const BoxBlock<T>* b) {
                            T values[kPairTile];
                            for (int64_t i = 0; i < count; i += kBlockSize<T>)
                              store(values + i, problem.value(*a++, *b++));
                            std::copy_n(values, count, static_cast<T*>(problem.result) + first);
                          });
  });
}

void run(const PairedBackward& problem, const Threads& threads) {
  if (problem.is_rotated()) return solve_rotated_pairs(problem, threads);
  with_precision(problem.is_double(), [&](auto real) {
    using T = decltype(real);
    for_each_pair_tile<T>(
        problem, threads, [&](int64_t first, int64_t count, const BoxBlock<T>* a, const BoxBlock<T>* b) {
          T upstream[kPairTile] = {}, corners[4][kPairTile];
          const View grad = problem.grad;
          for (int64_t i = 0; i < count; ++i) upstream[i] = grad.as<T>()[grad.offset(first + i)];
          for (int64_t i = 0; i < count; i += kBlockSize<T>) {
            const CornerGradient<Vec<T>> by = problem.gradient(*a++, *b++, load<Vec<T>>(upstream + i));
            store(corners[0] + i, by.x1), store(corners[1] + i, by.y1), store(corners[2] + i, by.x2),
                store(corners[3] + i, by.y2);
          }
          T* const rows = static_cast<T*>(problem.result) + 4 * first;
          for (int64_t i = 0; i < count; ++i) {
            for (int k = 0; k < 4; ++k) rows[4 * i + k] = corners[k][i];
          }
        });
  });
}

}  // namespace
}  // namespace pydet::cpu
