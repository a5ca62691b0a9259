// Greedy suppression within one group of boxes that are in rank order.
#pragma once

#include "cpu/simd/nms_grid.h"

namespace pydet::cpu {
namespace {

// Up to this many kept boxes, testing a candidate against all of them beats building an index.
constexpr int64_t kKeptBeforeGrid = 256;

template <class T>
PYDET_INLINE bool overlaps_any(const Box<T>& box, const BoxBlock<T>* blocks, int64_t count, T threshold) {
  const BoxBlock<T> candidate = broadcast(box);
  const Vec<T> limit(threshold);
  for (const BoxBlock<T>* const end = blocks + count; blocks < end; blocks += 2) {
    if (bits((iou(candidate, blocks[0]) > limit) | (iou(candidate, blocks[1]) > limit))) return true;
  }
  return false;
}

// Calls keep(i) for each of the first `limit` survivors.
template <class T, class Keep>
void suppress_greedily(const BoxBlock<T>* boxes, int64_t size, T threshold, int64_t limit, Keep keep) {
  if (threshold >= 1) {
    for (int64_t i = 0; i < minimum(size, limit); ++i) keep(i);
    return;
  }

  constexpr int64_t kPair = 2 * kBlockSize<T>;
  const int64_t scan_limit = minimum(size, limit) <= 2 * kKeptBeforeGrid ? limit : kKeptBeforeGrid;
  BoxBlock<T> kept[2 * kKeptBeforeGrid / kBlockSize<T>];
  int64_t count = 0, i = 0;
  for (; i < size && count < scan_limit; ++i) {
    const Box<T> box = box_at<T>(boxes, i);
    if (overlaps_any(box, kept, blocks_for<T>(count), threshold)) continue;
    if (count % kPair == 0) kept[count / kBlockSize<T>] = kept[count / kBlockSize<T> + 1] = {};
    set_box<T>(kept, count++, box);
    keep(i);
  }
  if (i == size || count == limit) return;

  CandidateGrid<T> grid(boxes, i, size, threshold);
  for (int64_t k = 0; k < count; ++k) grid.strike_overlapping(box_at<T>(kept, k));
  for (; i < size && count < limit; ++i) {
    if (grid.is_struck(i)) continue;
    grid.strike_overlapping(box_at<T>(boxes, i));
    ++count;
    keep(i);
  }
}

}  // namespace
}  // namespace pydet::cpu
