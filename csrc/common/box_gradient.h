// The derivative of iou_variant(a, b) by a's corners. Tied coordinates share it, as in autograd.
#pragma once

#include "common/box.h"

namespace pydet {

template <class V>
struct CornerGradient {
  V x1, y1, x2, y2;

  PYDET_INLINE void add(const CornerGradient& other) {
    x1 = x1 + other.x1, y1 = y1 + other.y1, x2 = x2 + other.x2, y2 = y2 + other.y2;
  }
};

// The derivatives by the lengths that are measured along one axis.
template <class V>
struct AxisGradient {
  V shared, own, enclosing, centre_gap;
};

// How much of max(a, b)'s gradient goes to a.
template <class V>
PYDET_INLINE V share(V a, V b) {
  return select(a > b, V(1), select(a == b, V(0.5), V(0)));
}

// 1 / denominator, or 0 where the denominator has hit its floor.
template <class V>
PYDET_INLINE V inverse_above(V denominator, V floor) {
  return select(denominator > floor, V(1) / maximum(denominator, floor), V(0));
}

template <IouKind kKind, class V>
PYDET_INLINE void lengths_to_corners(const AxisGradient<V>& by, V a1, V a2, V b1, V b2, V& by_a1, V& by_a2) {
  const V shared = select(minimum(a2, b2) > maximum(a1, b1), by.shared, V(0));
  const V own = select(a2 > a1, by.own, V(0));
  by_a1 = V(0) - (shared * share(a1, b1) + own);
  by_a2 = shared * share(b2, a2) + own;
  if (kKind == IouKind::Plain) return;

  const V high = by.enclosing * share(maximum(a1, a2), maximum(b1, b2));
  const V low = by.enclosing * share(minimum(b1, b2), minimum(a1, a2));
  const V upright = share(a2, a1), inverted = V(1) - upright;
  by_a1 = by_a1 + (high * inverted - low * upright) + V(0.5) * by.centre_gap;
  by_a2 = by_a2 + (high * upright - low * inverted) + V(0.5) * by.centre_gap;
}

// A pair with a non-finite box has none.
template <IouKind kKind, class V>
PYDET_INLINE CornerGradient<V> corner_gradient(const AxisGradient<V>& x, const AxisGradient<V>& y,
                                               const Box<V>& a, const Box<V>& b, V upstream) {
  CornerGradient<V> by;
  lengths_to_corners<kKind>(x, a.x1, a.x2, b.x1, b.x2, by.x1, by.x2);
  lengths_to_corners<kKind>(y, a.y1, a.y2, b.y1, b.y2, by.y1, by.y2);
  const V areas = a.area + b.area;
  const auto scaled = [&](V part) { return select(areas == areas, part * upstream, V(0)); };
  return {scaled(by.x1), scaled(by.y1), scaled(by.x2), scaled(by.y2)};
}

template <IouKind kKind, class V>
PYDET_INLINE CornerGradient<V> iou_gradient(const Box<V>& a, const Box<V>& b, V angle_gap, V floor,
                                            V upstream) {
  const Overlap<V> overlap = overlap_of(a, b);
  const V own_width = side(a.x1, a.x2), own_height = side(a.y1, a.y2);
  const V width = enclosing_side(a.x1, a.x2, b.x1, b.x2), height = enclosing_side(a.y1, a.y2, b.y1, b.y2);
  AxisGradient<V> x{V(0), V(0), V(0), V(0)}, y = x;

  const V per_union = inverse_above(overlap.united, V(kTiny<V>));
  V by_union = V(0) - overlap.iou * per_union;
  if (kKind == IouKind::Generalized) {
    const V per_enclosed = inverse_above(width * height, floor);
    const V by_enclosed = V(0) - overlap.united * per_enclosed * per_enclosed;
    by_union = by_union + per_enclosed;
    x.enclosing = by_enclosed * height, y.enclosing = by_enclosed * width;
  }
  const V by_shared = per_union - by_union;
  x.shared = by_shared * maximum(overlap.height, V(0)), y.shared = by_shared * maximum(overlap.width, V(0));
  x.own = by_union * own_height, y.own = by_union * own_width;

  if (kKind == IouKind::Distance || kKind == IouKind::Complete) {
    const V dx = centre_gap(a.x1, a.x2, b.x1, b.x2), dy = centre_gap(a.y1, a.y2, b.y1, b.y2);
    const V per_diagonal = inverse_above(width * width + height * height, floor);
    const V by_diagonal = (dx * dx + dy * dy) * per_diagonal * per_diagonal;
    x.centre_gap = V(-2) * dx * per_diagonal, y.centre_gap = V(-2) * dy * per_diagonal;
    x.enclosing = V(2) * width * by_diagonal, y.enclosing = V(2) * height * by_diagonal;
  }
  if (kKind == IouKind::Complete) {
    // The weight is held constant, as in the paper.
    const V weight = aspect_penalty(angle_gap, overlap.iou, floor).weight;
    const V by_angle = V(Element<V>(-2 * kAspectScale)) * weight * angle_gap *
                       inverse_above(own_width * own_width + own_height * own_height, V(kTiny<V>));
    x.own = x.own + by_angle * own_height, y.own = y.own - by_angle * own_width;
  }

  return corner_gradient<kKind>(x, y, a, b, upstream);
}

// Writes the gradient of the four numbers that the box was given as.
template <class T>
PYDET_INLINE void write_gradient(CornerGradient<T> by, BoxFormat format, T* out) {
  if (format == BoxFormat::Xywh) {
    by = {by.x1 + by.x2, by.y1 + by.y2, by.x2, by.y2};
  } else if (format == BoxFormat::Cxcywh) {
    by = {by.x1 + by.x2, by.y1 + by.y2, T(0.5) * (by.x2 - by.x1), T(0.5) * (by.y2 - by.y1)};
  }
  out[0] = by.x1, out[1] = by.y1, out[2] = by.x2, out[3] = by.y2;
}

}  // namespace pydet
