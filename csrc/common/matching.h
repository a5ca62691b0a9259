// Anchor matching, and what an anchor's best IoU makes of it.
#pragma once

#include "common/view.h"

namespace pydet {

struct Match {
  View truth;    // [B, G, 4]
  View anchors;  // [B, N, 4]
  View counts;   // [B], int64, optional
  double high_threshold;
  double low_threshold;
  bool allow_low_quality_matches;
  int64_t* result;  // [B, N]

  PYDET_INLINE bool is_double() const { return truth.is_double() || anchors.is_double(); }

  PYDET_INLINE int objects_in(int64_t image) const { return real_rows(counts, image, truth.size[1]); }
};

constexpr int kBelowLowThreshold = -1;
constexpr int kBetweenThresholds = -2;

template <class V, class Index>
PYDET_INLINE Index match_of(V best_iou, Index best_object, V high_threshold, V low_threshold) {
  return select(best_iou < low_threshold, Index(kBelowLowThreshold),
                select(best_iou < high_threshold, Index(kBetweenThresholds), best_object));
}

}  // namespace pydet
