// Greedy suppression within one group of boxes that are in rank order.
#pragma once

#include "cpu/simd/nms_grid.h"

namespace pydet::cpu {
namespace {

// While few boxes can be kept, testing a candidate against all of them beats building an index. Where many
// can be, the scan still runs for a while, since it often shows that they will not.
constexpr int64_t kFewKept = 512;

// The position among `kept` of the first that suppresses the box, or -1.
template <template <class> class Shape, class T>
PYDET_INLINE int64_t first_suppressor(const Shape<T>& box, const Shape<Vec<T>>* kept, int64_t blocks,
                                      SuppressionRule<T> rule) {
  const Shape<Vec<T>> candidate = broadcast(box);
  for (int64_t block = 0; block < blocks; block += 2) {
    const auto first = rule.suppresses(kept[block], candidate),
               second = rule.suppresses(kept[block + 1], candidate);
    if (!any(first | second)) continue;
    return block * kBlockSize<T> + __builtin_ctz(bits(first) | bits(second) << kBlockSize<T>);
  }
  return -1;
}

// Stops after `limit` survivors.
template <template <class> class Shape, class T>
void suppress_greedily(const Shape<Vec<T>>* boxes, int64_t size, SuppressionRule<T> rule, int64_t limit,
                       Verdicts verdicts) {
  if (rule.threshold >= 1) {
    for (int64_t i = 0; i < minimum(size, limit); ++i) verdicts.keep(i);
    return;
  }

  constexpr int64_t kPair = 2 * kBlockSize<T>;
  const int64_t scan_limit =
      minimum(size, limit) <= kFewKept ? limit : clamp<int64_t>(size / 8, 64, kFewKept / 2);
  Shape<Vec<T>> kept[kFewKept / kBlockSize<T>];
  uint32_t survivors[kFewKept];
  int64_t count = 0, i = 0;
  for (; i < size && count < scan_limit; ++i) {
    const Shape<T> box = box_at(boxes, i);
    if (const int64_t found = first_suppressor(box, kept, blocks_for<T>(count), rule); found >= 0) {
      if (verdicts.suppressors) verdicts.drop(i, survivors[found]);
      continue;
    }
    if (count % kPair == 0) kept[count / kBlockSize<T>] = kept[count / kBlockSize<T> + 1] = {};
    set_box(kept, count, box);
    survivors[count++] = uint32_t(i);
    verdicts.keep(i);
  }
  if (i == size || count == limit) return;

  CandidateGrid<Shape, T> grid(boxes, i, size, rule, verdicts);
  for (int64_t k = 0; k < count; ++k) grid.strike_overlapping(survivors[k]);
  grid.settle(limit - count);
}

}  // namespace
}  // namespace pydet::cpu
