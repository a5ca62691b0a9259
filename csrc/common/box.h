// IoU and its variants. V is float, double or a SIMD vector, and every device gets the same bits.
#pragma once

#include "common/view.h"

namespace pydet {

enum class IouKind : int32_t { Plain, Generalized, Distance, Complete };
enum class BoxFormat : int32_t { Xyxy, Xywh, Cxcywh, Cxcywhr };

// Calls `body` with `kind` as a compile-time constant.
template <class Body>
void with_kind(IouKind kind, Body&& body) {
  if (kind == IouKind::Plain) return body(std::integral_constant<IouKind, IouKind::Plain>{});
  if (kind == IouKind::Generalized) return body(std::integral_constant<IouKind, IouKind::Generalized>{});
  if (kind == IouKind::Distance) return body(std::integral_constant<IouKind, IouKind::Distance>{});
  return body(std::integral_constant<IouKind, IouKind::Complete>{});
}

// Corners are always finite. A box that was given as non-finite is a point whose area is NaN.
template <class V>
struct Box {
  V x1, y1, x2, y2, area;
};

template <class A, class B, class Visit>
PYDET_INLINE void for_each_field(Box<A>& a, const Box<B>& b, Visit visit) {
  visit(a.x1, b.x1), visit(a.y1, b.y1), visit(a.x2, b.x2), visit(a.y2, b.y2), visit(a.area, b.area);
}

template <class V>
PYDET_INLINE V side(V low, V high) {
  return maximum(high - low, V(0));
}

template <class V>
PYDET_INLINE Box<V> make_box(V a, V b, V c, V d, BoxFormat format) {
  const V poison = ((a - a) + (b - b)) + ((c - c) + (d - d));  // zero, or NaN unless all are finite
  const V limit(kLargestCoordinate<V>);
  const auto tame = [&](V coordinate) {
    return select(poison == poison, clamp(coordinate, V(0) - limit, limit), V(0));
  };
  Box<V> box;
  if (format == BoxFormat::Xyxy) {
    box = {a, b, c, d, V(0)};
  } else if (format == BoxFormat::Xywh) {
    box = {a, b, a + c, b + d, V(0)};
  } else {
    box = {a - V(0.5) * c, b - V(0.5) * d, a + V(0.5) * c, b + V(0.5) * d, V(0)};
  }
  box = {tame(box.x1), tame(box.y1), tame(box.x2), tame(box.y2), V(0)};
  box.area = side(box.x1, box.x2) * side(box.y1, box.y2) + poison;
  return box;
}

template <class T>
PYDET_INLINE Box<T> read_box(const View& boxes, int64_t image, int64_t index,
                             BoxFormat format = BoxFormat::Xyxy) {
  const int64_t at = boxes.offset(image, index), step = boxes.stride[2];
  return make_box(boxes.read<T>(at), boxes.read<T>(at + step), boxes.read<T>(at + 2 * step),
                  boxes.read<T>(at + 3 * step), format);
}

// For code that serves rotated boxes too.
template <class T>
PYDET_INLINE void read_shape(const View& boxes, int64_t image, int64_t index, BoxFormat format, Box<T>& box) {
  box = read_box<T>(boxes, image, index, format);
}

// A cheap test that is true whenever the IoU is positive.
template <class V>
PYDET_INLINE auto may_overlap(const Box<V>& a, const Box<V>& b) {
  return (a.x1 < b.x2) & (b.x1 < a.x2) & (a.y1 < b.y2) & (b.y1 < a.y2);
}

template <class V>
struct Overlap {
  V width, height;   // of the intersection; negative where there is a gap
  V shared, united;  // the areas of the intersection and the union
  V iou;
};

template <class V>
PYDET_INLINE Overlap<V> overlap_of(const Box<V>& a, const Box<V>& b) {
  const V width = minimum(a.x2, b.x2) - maximum(a.x1, b.x1);
  const V height = minimum(a.y2, b.y2) - maximum(a.y1, b.y1);
  const V shared = maximum(width, V(0)) * maximum(height, V(0));
  const V united = (a.area + b.area) - shared;
  return {width, height, shared, united, ratio(shared, maximum(united, V(kTiny<V>)))};
}

template <class V>
PYDET_INLINE V shared_area(const Box<V>& a, const Box<V>& b) {
  return overlap_of(a, b).shared;
}

template <class V>
PYDET_INLINE V iou(const Box<V>& a, const Box<V>& b) {
  return overlap_of(a, b).iou;
}

// One side of the box that encloses all corners, inverted ones too.
template <class V>
PYDET_INLINE V enclosing_side(V a1, V a2, V b1, V b2) {
  return maximum(maximum(a1, a2), maximum(b1, b2)) - minimum(minimum(a1, a2), minimum(b1, b2));
}

template <class V>
PYDET_INLINE V centre_gap(V a1, V a2, V b1, V b2) {
  return V(0.5) * ((a1 + a2) - (b1 + b2));
}

// Distance IoU's d^2 / c^2.
template <class V>
PYDET_INLINE V distance_penalty(const Box<V>& a, const Box<V>& b, V floor) {
  const V width = enclosing_side(a.x1, a.x2, b.x1, b.x2), height = enclosing_side(a.y1, a.y2, b.y1, b.y2);
  const V dx = centre_gap(a.x1, a.x2, b.x1, b.x2), dy = centre_gap(a.y1, a.y2, b.y1, b.y2);
  return ratio(dx * dx + dy * dy, maximum(width * width + height * height, floor));
}

// Complete IoU compares aspect ratios as angles. They are worked out once a box, not once a pair.
template <class V>
PYDET_INLINE V aspect_angle(const Box<V>& box) {
  return angle_of(side(box.x1, box.x2), side(box.y1, box.y2));
}

constexpr double kAspectScale = 0.40528473456935109;  // 4 / pi^2

template <class V>
struct AspectPenalty {
  V mismatch, weight;  // the paper's v and alpha
};

template <class V>
PYDET_INLINE AspectPenalty<V> aspect_penalty(V angle_gap, V iou, V floor) {
  const V mismatch = V(Element<V>(kAspectScale)) * (angle_gap * angle_gap);
  return {mismatch, ratio(mismatch, maximum((V(1) - iou) + mismatch, floor))};
}

// `floor` is eps, or kTiny if that is more. The variants are -1 for a pair with a non-finite box.
template <IouKind kKind, class V>
PYDET_INLINE V iou_variant(const Box<V>& a, const Box<V>& b, V angle_gap, V floor) {
  const Overlap<V> overlap = overlap_of(a, b);
  if (kKind == IouKind::Plain) return overlap.iou;

  if (kKind == IouKind::Generalized) {
    const V enclosed = enclosing_side(a.x1, a.x2, b.x1, b.x2) * enclosing_side(a.y1, a.y2, b.y1, b.y2);
    return overlap.iou - clamp((enclosed - overlap.united) / maximum(enclosed, floor), V(0), V(1));
  }

  V value = overlap.iou - distance_penalty(a, b, floor);
  if (kKind == IouKind::Complete) {
    const AspectPenalty<V> aspect = aspect_penalty(angle_gap, overlap.iou, floor);
    value = value - aspect.weight * aspect.mismatch;
  }
  return select(overlap.united == overlap.united, value, V(-1));
}

}  // namespace pydet
