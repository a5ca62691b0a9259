// When one box suppresses another, and how soft NMS lowers a score instead.
#pragma once

#include "common/rotated_box.h"

namespace pydet {

// Every measure is positive only where the boxes' upright bounds overlap.
template <template <class> class Shape, class V>
PYDET_INLINE V overlap_measure(OverlapKind kind, const Shape<V>& kept, const Shape<V>& candidate) {
  if (kind == OverlapKind::Iou) return iou(kept, candidate);
  if constexpr (std::is_same_v<Shape<V>, Box<V>>) {
    constexpr Element<V> kDefaultEps = Element<V>(1e-7);  // distance_box_iou's
    if (kind == OverlapKind::Distance)
      return iou_variant<IouKind::Distance>(kept, candidate, V(0), V(kDefaultEps));
  }
  return ratio(shared_area(kept, candidate), maximum(minimum(kept.area, candidate.area), V(kTiny<V>)));
}

template <class T>
struct SuppressionRule {
  OverlapKind kind;
  T threshold;

  template <template <class> class Shape, class V>
  PYDET_INLINE auto suppresses(const Shape<V>& kept, const Shape<V>& candidate) const {
    return overlap_measure(kind, kept, candidate) > V(threshold);
  }
};

template <class T>
struct ScoreDecay {
  bool gaussian;
  T sigma, least_iou, least_score;

  PYDET_INLINE explicit ScoreDecay(const SoftNms& problem)
      : gaussian(problem.gaussian),
        sigma(T(problem.sigma)),
        least_iou(gaussian ? T(0) : T(problem.iou_threshold)),
        least_score(T(problem.score_threshold)) {}

  // A candidate that is out has score 0.
  PYDET_INLINE T admit(T score) const { return score > least_score ? score : T(0); }

  // For an IoU above least_iou. Rounding exp from double hides the differences between devices' libraries.
  PYDET_INLINE T lower(T score, T iou) const {
    return admit(score * (gaussian ? T(std::exp(-double(iou * iou / sigma))) : 1 - iou));
  }
};

}  // namespace pydet
