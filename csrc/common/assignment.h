// Label assignment. In every rule an object claims some points, and a point goes to its best claim.
#pragma once

#include "common/box.h"
#include "common/ranking.h"

namespace pydet {

constexpr int kMostLevels = 16;

// A priority above an index, so that the smaller word is the better one, and the lower index wins a tie.
// Priorities are float32 whatever they were computed in, which hides how the devices' pow and log differ.
using Claim = uint64_t;
constexpr Claim kNoClaim = ~Claim(0);

PYDET_INLINE Claim make_claim(float priority, int64_t index) {
  return Claim(rank_key(priority)) << 32 | uint32_t(index);
}

// -1 for kNoClaim.
PYDET_INLINE int index_of(Claim claim) { return int(uint32_t(claim)); }

PYDET_INLINE Claim with_index(Claim claim, int64_t index) { return claim >> 32 << 32 | uint32_t(index); }

PYDET_INLINE float priority_of(Claim claim) {
  const uint32_t key = uint32_t(claim >> 32);
  return bit_cast<float>(key >> 31 ? key : key ^ 0x7fffffffu);
}

template <class V>
struct Point {
  V x, y;
};

template <class V>
PYDET_INLINE Point<V> centre_of(const Box<V>& box) {
  return {V(0.5) * (box.x1 + box.x2), V(0.5) * (box.y1 + box.y2)};
}

template <class V>
PYDET_INLINE auto is_inside(const Point<V>& point, const Box<V>& box) {
  return (box.x1 < point.x) & (point.x < box.x2) & (box.y1 < point.y) & (point.y < box.y2);
}

template <class V>
PYDET_INLINE auto is_near(const Point<V>& point, const Point<V>& centre, V reach) {
  const V dx = magnitude(point.x - centre.x), dy = magnitude(point.y - centre.y);
  return (dx < reach) & (dy < reach);
}

template <class V>
PYDET_INLINE V squared_distance(const Point<V>& a, const Point<V>& b) {
  return (a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y);
}

// Within [0, 1], and 0 for NaN.
template <class V>
PYDET_INLINE V as_probability(V score) {
  return minimum(maximum(score, V(0)), V(1));
}

struct Assignment {
  View truth;   // [B, G, 4]
  View counts;  // [B], int64, optional
  int64_t point_count;
  int64_t* index;  // [B, N]. It holds each point's best claim until the end.

  PYDET_INLINE int64_t images() const { return truth.size[0]; }
  PYDET_INLINE int objects_in(int64_t image) const { return real_rows(counts, image, truth.size[1]); }
  PYDET_INLINE Claim* claims_in(int64_t image) const {
    return reinterpret_cast<Claim*>(index) + image * point_count;
  }

  // One without area claims nothing.
  template <class T>
  PYDET_INLINE Box<T> object(int64_t image, int64_t number) const {
    return read_box<T>(truth, image, number);
  }
};

// The rules that look at what the network predicts.
struct ByPrediction : Assignment {
  View labels;  // [B, G], int64
  View points;  // [N, 2]
  View boxes;   // [B, N, 4]
  View scores;  // [B, N, C]
  int topk;
  void* quality;  // [B, N], in the arithmetic type

  PYDET_INLINE bool is_double() const {
    return truth.is_double() || points.is_double() || boxes.is_double() || scores.is_double();
  }

  // -1 if it is out of range, and then the object claims nothing.
  PYDET_INLINE int64_t label_of(int64_t image, int64_t number) const {
    const int64_t label = labels.as<int64_t>()[labels.offset(image, number)];
    return label >= 0 && label < scores.size[2] ? label : -1;
  }

  template <class T>
  PYDET_INLINE Point<T> point(int64_t number) const {
    return {points.read<T>(points.offset(number, 0)), points.read<T>(points.offset(number, 1))};
  }

  template <class T>
  PYDET_INLINE T score(int64_t image, int64_t point, int64_t label) const {
    return as_probability(scores.read<T>(scores.offset(image, point, label)));
  }
};

// x^exponent for x in [0, 1]. The usual exponents are whole or half numbers, and need no call of pow.
struct Power {
  double exponent;
  int halves;

  PYDET_INLINE explicit Power(double exponent = 1)
      : exponent(exponent), halves(int(2 * minimum(exponent, 64.0))) {}

  // With the exponent rounded down to a half.
  template <class V>
  PYDET_INLINE V upper_bound(V x) const {
    V result = halves & 1 ? square_root(x) : V(1);
    for (int rest = halves >> 1; rest > 0; rest >>= 1, x = x * x) {
      if (rest & 1) result = result * x;
    }
    return result;
  }

  PYDET_INLINE double operator()(double x) const {
    return halves == 2 * exponent ? upper_bound(x) : std::pow(x, exponent);
  }
};

// Feng et al. (2021).
struct TaskAligned : ByPrediction {
  Power alpha, beta;
  bool by_ciou = false;
  double min_side = 0;

  // Where an object looks for points: its box, with each side stretched to `min_side`.
  template <class T>
  PYDET_INLINE Box<T> region_of(Box<T> box) const {
    const Point<T> centre = centre_of(box);
    const T least = T(min_side);
    if (box.x2 - box.x1 < least) box.x1 = centre.x - least / 2, box.x2 = centre.x + least / 2;
    if (box.y2 - box.y1 < least) box.y1 = centre.y - least / 2, box.y2 = centre.y + least / 2;
    return box;
  }

  // Never above the IoU. CIoU is computed in double, so that rounding hides how the devices' atan2 differ.
  template <class T>
  PYDET_INLINE T overlap(const Box<T>& object, const Box<T>& predicted) const {
    const T plain = iou(object, predicted);
    if (!by_ciou || !(plain > 0)) return plain;
    const auto widen = [](const Box<T>& box) {
      return make_box<double>(box.x1, box.y1, box.x2, box.y2, BoxFormat::Xyxy);
    };
    const Box<double> a = widen(object), b = widen(predicted);
    return T(maximum(iou_variant<IouKind::Complete>(a, b, aspect_angle(a) - aspect_angle(b), 1e-7), 0.0));
  }

  template <class T>
  PYDET_INLINE T predicted_overlap(int64_t image, int64_t point, const Box<T>& object) const {
    return overlap(object, read_box<T>(boxes, image, point));
  }

  // The paper's t.
  template <class T>
  PYDET_INLINE T alignment(T score, T iou) const {
    return T(alpha(score) * beta(iou));
  }

  // The paper's normalised t: among an object's points, the largest equals the largest IoU.
  template <class T>
  PYDET_INLINE static T normalised(T alignment, T largest_alignment, T largest_iou) {
    return ratio(alignment, maximum(largest_alignment, kTiny<T>)) * largest_iou;
  }
};

// Ge et al. (2021). The class cost is the cross-entropy of sqrt(score), summed over the classes.
struct SimOta : ByPrediction {
  static constexpr double kLeastChance = 3.720075976020836e-44;  // e^-100, as in torch's cross-entropy
  static constexpr double kSmallProduct = 1e-70;  // Below this a product of chances becomes a logarithm.

  View strides;  // [N]
  double radius, iou_weight;

  template <class T>
  PYDET_INLINE T predicted_iou(int64_t image, int64_t point, const Box<T>& box) const {
    return iou(box, read_box<T>(boxes, image, point));
  }

  template <class T>
  PYDET_INLINE T reach(int64_t point) const {
    return T(radius) * strides.read<T>(strides.offset(point));
  }

  template <class V>
  PYDET_INLINE static V chance_of_absence(V probability) {
    return maximum(V(1) - square_root(probability), V(kLeastChance));
  }

  // What the classes from `first` on cost a point if the object is of none of them.
  PYDET_INLINE double background_cost(int64_t image, int64_t point, int64_t first = 0,
                                      double product = 1) const {
    double cost = 0;
    for (int64_t label = first; label < scores.size[2]; ++label) {
      if (product < kSmallProduct) cost -= std::log(product), product = 1;
      product *= chance_of_absence(score<double>(image, point, label));
    }
    return cost - std::log(product);
  }

  // Minus the cost of a pair.
  PYDET_INLINE float priority(double background, double score, double iou) const {
    const double odds = maximum(square_root(score), double(kLeastChance)) / chance_of_absence(score);
    return float(std::log(odds) + iou_weight * std::log(iou + 1e-8) - background);
  }

  PYDET_INLINE static int dynamic_k(double sum_of_best_ious) { return maximum(int(sum_of_best_ious), 1); }
};

// The rules that look at anchors, which come level by level, the finest first.
struct ByAnchor : Assignment {
  View anchors;  // [1, N, 4]
  int levels;
  int32_t level_starts[kMostLevels + 1];

  PYDET_INLINE bool is_double() const { return truth.is_double() || anchors.is_double(); }

  template <class T>
  PYDET_INLINE Box<T> anchor(int64_t number) const {
    return read_box<T>(anchors, 0, number);
  }
};

// Zhang et al. (2020).
struct Atss : ByAnchor {
  int topk;

  // The mean plus the sample's standard deviation.
  PYDET_INLINE static float threshold(double mean, double squared_deviations, int count) {
    return float(mean + std::sqrt(squared_deviations / maximum(count - 1, 1)));
  }
};

// Tian et al. (2019), with centre sampling. An anchor is a square whose side is its level's stride.
struct Fcos : ByAnchor {
  double radius;

  template <class T>
  PYDET_INLINE T reach(const Box<T>& anchor) const {
    return T(radius) * (anchor.x2 - anchor.x1);
  }

  // A level takes the objects whose farthest side is 4 to 8 strides away. The outer levels take the rest.
  template <class T>
  PYDET_INLINE bool suits(int64_t number, const Box<T>& box) const {
    const Box<T> own = anchor<T>(number);
    const Point<T> point = centre_of(own);
    const T stride = own.x2 - own.x1;
    const T farthest =
        maximum(maximum(point.x - box.x1, box.x2 - point.x), maximum(point.y - box.y1, box.y2 - point.y));
    return is_near(point, centre_of(box), reach(own)) && is_inside(point, box) &&
           (number < level_starts[1] || farthest > 4 * stride) &&
           (number >= level_starts[levels - 1] || farthest < 8 * stride);
  }
};

}  // namespace pydet
