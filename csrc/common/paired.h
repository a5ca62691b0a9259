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

  template <class V>
  PYDET_INLINE V floor() const {
    return V(maximum(Element<V>(eps), Element<V>(kTiny<V>)));
  }

  template <class V>
  PYDET_INLINE V covered_area(const Box<V>& a, const Box<V>& b) const {
    return kind == PairKind::Smaller ? minimum(a.area, b.area) : kind == PairKind::First ? a.area : b.area;
  }

  // What the area that rotated boxes share is divided by.
  template <class V>
  PYDET_INLINE V whole_area(const RotatedBox<V>& a, const RotatedBox<V>& b, V shared) const {
    return kind == PairKind::Plain ? (a.area + b.area) - shared : covered_area<V>(a, b);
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

  template <class V>
  PYDET_INLINE V value(const RotatedRow<V>& row1, const RotatedRow<V>& row2) const {
    const RotatedBox<V> a = make_box(row1), b = make_box(row2);
    const V shared = shared_area(a, b);
    return ratio(shared, maximum(whole_area(a, b, shared), V(kTiny<V>)));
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

  template <class V>
  PYDET_INLINE RotatedRow<V> gradient(const RotatedRow<V>& row1, const RotatedRow<V>& row2,
                                      V upstream) const {
    const RotatedBox<V> a = make_box(row1), b = make_box(row2);
    const V shared = shared_area(a, b), per_area = inverse_above(whole_area(a, b, shared), V(kTiny<V>));
    const V scale = upstream * per_area, overlap = shared * per_area;
    const bool is_iou = kind == PairKind::Plain;
    const V by_shared = is_iou ? scale * (V(1) + overlap) : scale;
    const V by_own = V(-2) * scale * overlap * (is_iou ? V(1) : own_part<V>(a, b));

    const RotatedGradient<V> by = shared_area_gradient(a, b);
    const V by_width = by_shared * by.width + by_own * a.half_height;
    const V by_height = by_shared * by.height + by_own * a.half_width;
    RotatedRow<V> result{{by_shared * by.cx, by_shared * by.cy,
                          select(row1.is_sideways(), by_height, by_width),
                          select(row1.is_sideways(), by_width, by_height),
                          by_shared * by.angle * V(Element<V>(kRadiansPerDegree))}};
    PYDET_UNROLL
    for (V& part : result.column) part = select(shared > V(0), part, V(0));
    return result;
  }
};

}  // namespace pydet
