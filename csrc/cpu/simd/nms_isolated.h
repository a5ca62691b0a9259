// Finds the boxes of a group that neither suppress nor are suppressed, whatever their rank. In a sparse
// scene, such as one class of many, that is nearly all. One sweep from left to right then costs a fraction of
// what greedy suppression would spend on them.
#pragma once

#include "common/suppression.h"
#include "cpu/simd/box_blocks.h"
#include "cpu/simd/exponential.h"

namespace pydet::cpu {
namespace {

// Judges by a few of the boxes. A poor guess costs time but changes no result.
template <class T>
bool looks_sparse(const BoxBlock<T>* boxes, int64_t size) {
  constexpr int kSamples = 8, kMostCrowded = 2;
  int crowded = 0;
  for (int sample = 0; sample < kSamples && crowded <= kMostCrowded; ++sample) {
    // Its middle alone, so that a box which it only grazes does not count.
    const Box<T> box = box_at(boxes, sample * size / kSamples);
    const T x = (box.x1 + box.x2) / 2, y = (box.y1 + box.y2) / 2;
    const BoxBlock<T> middle = broadcast(Box<T>{x, y, x, y, 0});
    int covering = 0;  // the box itself is one
    for (int64_t block = 0; block < size / kBlockSize<T> && covering < 2; ++block) {
      for (unsigned lanes = bits(may_overlap(middle, boxes[block])); lanes; pop_lane(lanes)) ++covering;
    }
    crowded += covering > 1;
  }
  return crowded <= kMostCrowded;
}

// Sets has_rival[i] to whether box i overlaps some other too much. It gives up, and returns false, if too
// many boxes lie above one another.
template <class T>
bool find_rivals(const BoxBlock<T>* boxes, int64_t size, SuppressionRule<T> rule, uint8_t* has_rival) {
  using V = Vec<T>;
  constexpr int64_t kLongestMeanSweep = 64;

  // A counting sort by left edge, into as many columns as there are boxes.
  V low = boxes[0].x1, high = low;
  for (int64_t block = 1; block < blocks_for<T>(size); ++block)
    low = minimum(low, boxes[block].x1), high = maximum(high, boxes[block].x1);
  const double left = smallest_lane(low), scale = size / maximum(largest_lane(high) - left, 1e-100);
  const auto column = [=](T x) { return uint32_t(clamp((x - left) * scale, 0.0, double(size - 1))); };
  const Buffer<uint32_t> integers(4 * size);
  uint32_t *const ends = integers.data(), *const first = ends + size, *const last = first + size;
  uint32_t* const box_of = last + size;
  std::fill_n(ends, size, 0);
  for (int64_t i = 0; i < size; ++i) {
    const Box<T> box = box_at(boxes, i);
    first[i] = column(box.x1), last[i] = maximum(first[i], column(box.x2));
    ++ends[first[i]];
  }
  std::exclusive_scan(ends, ends + size, ends, 0u);

  const int64_t padded = size + kBlockSize<T>;
  const Buffer<T> numbers(5 * padded);
  T* const data = numbers.data();
  const Box<T*> sorted{data, data + padded, data + 2 * padded, data + 3 * padded, data + 4 * padded};
  for (int field = 0; field < 5; ++field) store(data + field * padded + size, V(T(0)));
  for (int64_t i = 0; i < size; ++i) {
    const uint32_t place = ends[first[i]]++;
    Box<T> box = box_at(boxes, i);
    for_each_field(box, sorted, [place](T field, T* all) { all[place] = field; });
    box_of[place] = uint32_t(i);
  }

  // Each box meets those after it that start in a column which it reaches.
  std::fill_n(has_rival, size, 0);
  int64_t budget = kLongestMeanSweep * size;
  for (int64_t place = 0; place < size; ++place) {
    const int64_t end = ends[last[box_of[place]]];
    if ((budget -= end - place) < 0) return false;
    BoxBlock<T> mine, others;
    for_each_field(mine, sorted, [place](V& field, const T* all) { field = V(all[place]); });
    int64_t next = place + 1;
    do {
      for_each_field(others, sorted, [next](V& field, const T* all) { field = load<V>(all + next); });
      for (unsigned hits = bits(rule.suppresses(mine, others)); hits;)
        has_rival[box_of[place]] = has_rival[box_of[next + pop_lane(hits)]] = 1;
    } while ((next += kBlockSize<T>) < end);
  }
  return true;
}

}  // namespace
}  // namespace pydet::cpu
