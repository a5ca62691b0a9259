// Greedy suppression within one group of boxes that are in rank order.
#pragma once

#include "cpu/simd/nms_grid.h"

namespace pydet::cpu {
namespace {

// While few boxes can be kept, testing a candidate against all of them beats building an index. Where many
// can be, the scan still runs for a while, since it often shows that they will not.
constexpr int64_t kFewKept = 512;

template <template <class> class Shape, class T>
PYDET_INLINE bool is_suppressed(const Shape<T>& box, const Shape<Vec<T>>* kept, int64_t blocks,
                                SuppressionRule<T> rule) {
  const Shape<Vec<T>> candidate = broadcast(box);
  for (const Shape<Vec<T>>* const end = kept + blocks; kept < end; kept += 2) {
    if (any(rule.suppresses(kept[0], candidate) | rule.suppresses(kept[1], candidate))) return true;
  }
  return false;
}

// Calls keep(i) for each of the first `limit` survivors.
template <template <class> class Shape, class T, class Keep>
void suppress_greedily(const Shape<Vec<T>>* boxes, int64_t size, SuppressionRule<T> rule, int64_t limit,
                       Keep keep) {
  if (rule.threshold >= 1) {
    for (int64_t i = 0; i < minimum(size, limit); ++i) keep(i);
    return;
  }

  constexpr int64_t kPair = 2 * kBlockSize<T>;
  const int64_t scan_limit =
      minimum(size, limit) <= kFewKept ? limit : clamp<int64_t>(size / 8, 64, kFewKept / 2);
  Shape<Vec<T>> kept[kFewKept / kBlockSize<T>];
  int64_t count = 0, i = 0;
  for (; i < size && count < scan_limit; ++i) {
    const Shape<T> box = box_at(boxes, i);
    if (is_suppressed(box, kept, blocks_for<T>(count), rule)) continue;
    if (count % kPair == 0) kept[count / kBlockSize<T>] = kept[count / kBlockSize<T> + 1] = {};
    set_box(kept, count++, box);
    keep(i);
  }
  if (i == size || count == limit) return;

  CandidateGrid<Shape, T> grid(boxes, i, size, rule);
  for (int64_t k = 0; k < count; ++k) grid.strike_overlapping(box_at(kept, k));
  grid.settle(limit - count, keep);
}

}  // namespace
}  // namespace pydet::cpu
