// The overlap of boxes pair by pair, the losses that are 1 minus it, and their gradients.
#pragma once

#include "common/rotated_gradient.h"

namespace pydet {

// IouKind's four, and then the shared area over that of the smaller, the first or the second box.
enum class PairKind : int32_t { Plain, Generalized, Distance, Complete, Smaller, First, Second };

struct Pairs {
  View boxes1, boxes2;  // [1, N, 4], or 5 if rotated; those have no penalty and are no loss
  PairKind kind;
  double eps;
  bool as_loss;
  void* result;  // contiguous, in the arithmetic type

  PYDET_INLINE bool is_double() const { return boxes1.is_double() || boxes2.is_double(); }
  PYDET_INLINE int64_t size() const { return boxes1.size[1]; }
  PYDET_INLINE bool is_rotated() const { return boxes1.size[2] == 5; }

  template <class T>
  PYDET_INLINE void read_rotated(int64_t pair, RotatedBox<T>& a, RotatedBox<T>& b) const {
    read_shape(boxes1, 0, pair, BoxFormat::Cxcywhr, a), read_shape(boxes2, 0, pair, BoxFormat::Cxcywhr, b);
  }

  template <class V>
  PYDET_INLINE V floor() const {
    return V(maximum(Element<V>(eps), Element<V>(kTiny<V>)));
  }

  template <class V>
  PYDET_INLINE V covered_area(const Box<V>& a, const Box<V>& b) const {
    return kind == PairKind::Smaller ? minimum(a.area, b.area) : kind == PairKind::First ? a.area : b.area;
  }

  // How much of the covered area is a's.
  template <class V>
  PYDET_INLINE V own_part(const Box<V>& a, const Box<V>& b) const {
    return kind == PairKind::Smaller ? share(b.area, a.area) : V(kind == PairKind::First ? 1 : 0);
  }
};

// 0, or NaN if a box was not finite.
template <class V>
PYDET_INLINE V poison_of(const Box<V>& a, const Box<V>& b) {
  return (a.area + b.area) * V(0);
}

// The result is [N].
struct PairedForward : Pairs {
  template <class V>
  PYDET_INLINE V value(const Box<V>& a, const Box<V>& b) const {
    return as_loss ? (V(1) - overlap(a, b)) + poison_of(a, b) : overlap(a, b);
  }

  template <class V>
  PYDET_INLINE V overlap(const Box<V>& a, const Box<V>& b) const {
    if (kind == PairKind::Plain) return iou(a, b);
    if (kind == PairKind::Generalized) return iou_variant<IouKind::Generalized>(a, b, V(0), floor<V>());
    if (kind == PairKind::Distance) return iou_variant<IouKind::Distance>(a, b, V(0), floor<V>());
    if (kind == PairKind::Complete)
      return iou_variant<IouKind::Complete>(a, b, aspect_angle(a) - aspect_angle(b), floor<V>());
    return ratio(overlap_of(a, b).shared, maximum(covered_area(a, b), V(kTiny<V>)));
  }

  template <class T>
  PYDET_INLINE void write_rotated(int64_t pair) const {
    RotatedBox<T> a, b;
    read_rotated(pair, a, b);
    static_cast<T*>(result)[pair] = kind == PairKind::Plain
                                        ? iou(a, b)
                                        : ratio(shared_area(a, b), maximum(covered_area<T>(a, b), kTiny<T>));
  }
};

// The result is [N, 4] or [N, 5]: the gradient of boxes1.
struct PairedBackward : Pairs {
  View grad;  // [N]

  template <class V>
  PYDET_INLINE CornerGradient<V> gradient(const Box<V>& a, const Box<V>& b, V upstream) const {
    const CornerGradient<V> by = of_overlap(a, b, as_loss ? V(0) - upstream : upstream);
    if (!as_loss) return by;

    // Around a box with no area IoU is 0 in every direction, so its true gradient would leave it collapsed
    // for good. Such a pair takes that of its corners' squared distance, in units of the pair's squared size.
    const V x1 = a.x1 - b.x1, y1 = a.y1 - b.y1, x2 = a.x2 - b.x2, y2 = a.y2 - b.y2;
    const V size = ((x1 * x1 + y1 * y1) + (x2 * x2 + y2 * y2)) + (squared_diagonal(a) + squared_diagonal(b));
    const V scale = V(2) / maximum(size, V(kTiny<V>)) + poison_of(a, b);
    const auto have_area = (a.x1 < a.x2) & (a.y1 < a.y2) & (b.x1 < b.x2) & (b.y1 < b.y2);
    return {select(have_area, by.x1, x1 * scale * upstream), select(have_area, by.y1, y1 * scale * upstream),
            select(have_area, by.x2, x2 * scale * upstream), select(have_area, by.y2, y2 * scale * upstream)};
  }

  template <class V>
  PYDET_INLINE static V squared_diagonal(const Box<V>& box) {
    return (box.x2 - box.x1) * (box.x2 - box.x1) + (box.y2 - box.y1) * (box.y2 - box.y1);
  }

  template <class V>
  PYDET_INLINE CornerGradient<V> of_overlap(const Box<V>& a, const Box<V>& b, V upstream) const {
    if (kind == PairKind::Plain) return iou_gradient<IouKind::Plain>(a, b, V(0), floor<V>(), upstream);
    if (kind == PairKind::Generalized)
      return iou_gradient<IouKind::Generalized>(a, b, V(0), floor<V>(), upstream);
    if (kind == PairKind::Distance) return iou_gradient<IouKind::Distance>(a, b, V(0), floor<V>(), upstream);
    if (kind == PairKind::Complete)
      return iou_gradient<IouKind::Complete>(a, b, aspect_angle(a) - aspect_angle(b), floor<V>(), upstream);

    const Overlap<V> overlap = overlap_of(a, b);
    const V per_area = inverse_above(covered_area(a, b), V(kTiny<V>));
    const V by_area = V(0) - overlap.shared * per_area * per_area * own_part(a, b);
    const AxisGradient<V> x{per_area * maximum(overlap.height, V(0)), by_area * side(a.y1, a.y2), V(0), V(0)};
    const AxisGradient<V> y{per_area * maximum(overlap.width, V(0)), by_area * side(a.x1, a.x2), V(0), V(0)};
    return corner_gradient<IouKind::Plain>(x, y, a, b, upstream);
  }

  template <class T>
  PYDET_INLINE void write_rotated(int64_t pair) const {
    RotatedBox<T> a, b;
    read_rotated(pair, a, b);
    T* const out = static_cast<T*>(result) + 5 * pair;
    const T shared = shared_area(a, b);
    if (!(shared > 0)) return void(out[0] = out[1] = out[2] = out[3] = out[4] = 0);

    const bool is_iou = kind == PairKind::Plain;
    const T per_area = inverse_above(is_iou ? (a.area + b.area) - shared : covered_area<T>(a, b), kTiny<T>);
    const T scale = grad.as<T>()[grad.offset(pair)] * per_area, overlap = shared * per_area;
    const T by_shared = scale * (is_iou ? 1 + overlap : 1);
    const T by_own = -scale * overlap * (is_iou ? 1 : own_part<T>(a, b));
    const RotatedGradient<T> by = shared_area_gradient(a, b);
    const bool sideways = ReducedAngle<T>(boxes1.read<T>(boxes1.offset(0, pair, 4))).is_sideways;
    out[0] = by_shared * by.cx, out[1] = by_shared * by.cy;
    out[2 + sideways] = by_shared * by.width + by_own * 2 * a.half_height;
    out[3 - sideways] = by_shared * by.height + by_own * 2 * a.half_width;
    out[4] = by_shared * by.angle * T(kRadiansPerDegree);
  }
};

}  // namespace pydet
