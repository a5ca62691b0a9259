// When one box suppresses another, and how soft NMS lowers a score instead.
#pragma once

#include "common/exponential.h"
#include "common/rotated_box.h"

namespace pydet {

enum class OverlapKind : int32_t { Iou, Distance, Smaller };

// Candidate n * C + c of an image is box n with score [n, c].
struct Nms {
  View boxes;   // [B, N, 4], or 5 if rotated
  View scores;  // [B, N, C]
  View labels;  // [B, N], int64; without it a candidate's label is c
  BoxFormat format;
  OverlapKind overlap;  // not Distance if rotated
  double iou_threshold;
  bool has_score_threshold;
  double score_threshold;  // exact in the scores' type
  int64_t max_det;
  int64_t* index;       // [B, max_det], padded with -1
  int64_t* label;       // likewise; when it is null, C is 1 and `index` is not padded
  int64_t* count;       // [B]
  double exponent = 1;  // of Distance's penalty; positive
  // [N], optional: for each box the place in `index` of the best survivor that suppresses it, or else its
  // own. Only for one image of upright boxes, with C = 1, no score threshold and max_det = N.
  uint32_t* owner = nullptr;

  PYDET_INLINE int64_t candidates() const { return scores.size[1] * scores.size[2]; }

  PYDET_INLINE bool has_classes() const { return labels.data || scores.size[2] > 1; }

  PYDET_INLINE int64_t box_of(uint32_t candidate) const {
    return scores.size[2] == 1 ? candidate : candidate / uint32_t(scores.size[2]);
  }

  PYDET_INLINE int64_t label_of(int64_t image, uint32_t candidate) const {
    if (labels.data) return labels.as<int64_t>()[labels.offset(image, candidate)];
    return scores.size[2] == 1 ? 0 : candidate % uint32_t(scores.size[2]);
  }

  template <class Score>
  PYDET_INLINE Score score_of(int64_t image, uint32_t candidate) const {
    const int64_t box = box_of(candidate);
    return scores.read<Score>(scores.offset(image, box, candidate - box * scores.size[2]));
  }
};

struct SoftNms {
  View boxes;   // [1, N, 4]
  View scores;  // [1, N]
  View labels;  // [1, N], int64, optional
  bool gaussian;
  double sigma, iou_threshold;
  double score_threshold;  // not negative
  void* result;            // [N], in the arithmetic type: each box's final score, or 0 if it is out

  PYDET_INLINE bool is_double() const { return boxes.is_double() || scores.is_double(); }

  PYDET_INLINE int64_t label_of(int64_t box) const {
    return labels.data ? labels.as<int64_t>()[labels.offset(0, box)] : 0;
  }
};

template <class T>
struct SuppressionRule {
  OverlapKind kind;
  T threshold;
  double exponent;

  PYDET_INLINE explicit SuppressionRule(const Nms& problem)
      : kind(problem.overlap), threshold(T(problem.iou_threshold)), exponent(problem.exponent) {}

  // This holds only where the boxes' upright bounds overlap.
  template <template <class> class Shape, class V>
  PYDET_INLINE auto suppresses(const Shape<V>& kept, const Shape<V>& candidate) const {
    if (__builtin_expect(kind == OverlapKind::Iou, true)) return iou(kept, candidate) > V(threshold);
    if constexpr (std::is_same_v<Shape<V>, Box<V>>) {
      if (kind == OverlapKind::Distance) {
        const V overlap = iou(kept, candidate);
        if (!any(overlap > V(threshold))) return overlap > V(threshold);
        const V penalty = distance_penalty(kept, candidate, V(T(1e-7)));  // distance_box_iou's default eps
        return overlap - (exponent == 1 ? penalty : power_of_fraction(penalty, exponent)) > V(threshold);
      }
    }
    const V smaller = maximum(minimum(kept.area, candidate.area), V(kTiny<V>));
    return ratio(shared_area(kept, candidate), smaller) > V(threshold);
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
  template <class V>
  PYDET_INLINE V admit(V score) const {
    return select(score > V(least_score), score, V(T(0)));
  }

  // For an IoU above least_iou.
  template <class V>
  PYDET_INLINE V lower(V score, V iou) const {
    return admit(score * (gaussian ? exp_of_negative(V(T(0)) - iou * iou / V(sigma)) : V(T(1)) - iou));
  }
};

}  // namespace pydet
