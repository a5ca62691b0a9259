// What an anchor's best IoU makes of it.
#pragma once

#include "common/scalar.h"

namespace pydet {

constexpr int kBelowLowThreshold = -1;
constexpr int kBetweenThresholds = -2;

template <class V, class Index>
PYDET_INLINE Index match_of(V best_iou, Index best_object, V high_threshold, V low_threshold) {
  return select(best_iou < low_threshold, Index(kBelowLowThreshold),
                select(best_iou < high_threshold, Index(kBetweenThresholds), best_object));
}

}  // namespace pydet
