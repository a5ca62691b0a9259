// What the bindings ask of a backend. Arguments have been checked, and results allocated but not filled.
#pragma once

#include "common/view.h"

namespace pydet {

enum class IouKind : int32_t { Plain, Generalized, Distance, Complete };
enum class BoxFormat : int32_t { Xyxy, Xywh, Cxcywh, Cxcywhr };
enum class OverlapKind : int32_t { Iou, Distance, Smaller };

// Calls `body` with `kind` as a compile-time constant.
template <class Body>
void with_kind(IouKind kind, Body&& body) {
  if (kind == IouKind::Plain) return body(std::integral_constant<IouKind, IouKind::Plain>{});
  if (kind == IouKind::Generalized) return body(std::integral_constant<IouKind, IouKind::Generalized>{});
  if (kind == IouKind::Distance) return body(std::integral_constant<IouKind, IouKind::Distance>{});
  return body(std::integral_constant<IouKind, IouKind::Complete>{});
}

struct BoxPairs {
  View boxes1;  // [B, N, 4], or 5 if rotated; those have only the plain kind, and no gradient
  View boxes2;  // [B, M, 4], likewise
  IouKind kind;
  BoxFormat format;
  double eps;

  bool is_double() const { return boxes1.is_double() || boxes2.is_double(); }
};

struct IouForward : BoxPairs {
  void* result;  // [B, N, M], contiguous, in the arithmetic type
};

struct IouBackward : BoxPairs {
  View grad;     // [B, N, M], in the arithmetic type
  void* result;  // [B, N, 4], contiguous, in the arithmetic type: the gradient of boxes1
};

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
  int64_t* index;  // [B, max_det], padded with -1
  int64_t* label;  // likewise; when it is null, C is 1 and `index` is not padded
  int64_t* count;  // [B]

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

  bool is_double() const { return boxes.is_double() || scores.is_double(); }

  PYDET_INLINE int64_t label_of(int64_t box) const {
    return labels.data ? labels.as<int64_t>()[labels.offset(0, box)] : 0;
  }
};

struct Match {
  View truth;    // [B, G, 4]
  View anchors;  // [B, N, 4]
  View counts;   // [B], int64, optional
  double high_threshold;
  double low_threshold;
  bool allow_low_quality_matches;
  int64_t* result;  // [B, N]

  bool is_double() const { return truth.is_double() || anchors.is_double(); }

  PYDET_INLINE int objects_in(int64_t image) const {
    if (!counts.data) return int(truth.size[1]);
    return int(clamp<int64_t>(counts.as<int64_t>()[counts.offset(image)], 0, truth.size[1]));
  }
};

// Going forward `map` is read and `pooled` written; going backward, with gradients, the reverse.
// Both have the same type, and the one that is written is contiguous or channels-last.
struct RoiOperands {
  View map;     // [N, C, H, W], with H * W < 2^31
  View pooled;  // [K, C, PH, PW]
  View rois;    // [K, 5]; the CPU kernels take only good rows
  double spatial_scale;
  // A level of a pyramid takes the RoIs with an area in [least_area, most_area) and leaves the other rows
  // alone.
  double least_area = 0, most_area = kInfinity<double>;
};

struct RoiAlignOperands : RoiOperands {
  int32_t sampling_ratio;  // adaptive unless positive
  bool aligned;
};

struct RoiPoolOperands : RoiOperands {
  View argmax;  // [K, C, PH, PW], int32; going forward it is optional and laid out as `pooled`
};

struct RoiAlignForward : RoiAlignOperands {};
struct RoiPoolForward : RoiPoolOperands {};

struct RoiAlignBackward : RoiAlignOperands {
  bool deterministic;
};

struct RoiPoolBackward : RoiPoolOperands {
  bool deterministic;
};

}  // namespace pydet
