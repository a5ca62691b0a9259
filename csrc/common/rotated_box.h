// The IoU of rotated rectangles, without building their intersection polygon.
//
// In a's frame, a is [-w, w] x [-h, h]. Clamping b's outline into it traces the intersection's outline, plus
// stretches along a's sides that enclose nothing. So by Green's theorem the shared area is the integral of
// clamp(x) d clamp(y) around b. That is continuous in both boxes: coincident sides and corners are not
// special.
#pragma once

#include "common/box.h"

namespace pydet {

// The base holds the upright box around it, and its own area.
template <class V>
struct RotatedBox : Box<V> {
  V cx, cy, half_width, half_height;
  V cos, sin;  // of at most 45 degrees either way; its width runs along (cos, -sin)
};

template <class A, class B, class Visit>
PYDET_INLINE void for_each_field(RotatedBox<A>& a, const RotatedBox<B>& b, Visit visit) {
  for_each_field(static_cast<Box<A>&>(a), static_cast<const Box<B>&>(b), visit);
  visit(a.cx, b.cx), visit(a.cy, b.cy), visit(a.half_width, b.half_width),
      visit(a.half_height, b.half_height);
  visit(a.cos, b.cos), visit(a.sin, b.sin);
}

// Taylor's series for cos(x) if kFirst is 1, or sin(x) / x if it is 2. Within 45 degrees it is as accurate as
// the library's, and unlike that it gives every device the same bits.
template <int kFirst>
PYDET_INLINE double alternating_series(double x) {
  double sum = 1;
  PYDET_UNROLL
  for (int n = kFirst + 16; n >= kFirst; n -= 2) sum = 1 - x * x * sum * (1.0 / (n * (n + 1)));
  return sum;
}

constexpr double kRadiansPerDegree = 0.017453292519943295;

// In double, and lane by lane, which the compiler vectorises.
template <class V>
PYDET_INLINE void cos_and_sin(V degrees, V& cos, V& sin) {
  using T = Element<V>;
  constexpr int kCount = sizeof(V) / sizeof(T);
  struct Lanes {
    T at[kCount];
  } angles = bit_cast<Lanes>(degrees), cosines, sines;
  for (int lane = 0; lane < kCount; ++lane) {
    const double radians = double(angles.at[lane]) * kRadiansPerDegree;
    cosines.at[lane] = T(alternating_series<1>(radians));
    sines.at[lane] = T(radians * alternating_series<2>(radians));
  }
  cos = bit_cast<V>(cosines), sin = bit_cast<V>(sines);
}

// (cx, cy, width, height, degrees anticlockwise), or the gradient of these.
template <class V>
struct RotatedRow {
  V column[5];

  // The nearest number of them, for less than 180 degrees either way.
  PYDET_INLINE V quarter_turns() const {
    const V turns = column[4] / V(90) + V(0.5);
    return select(turns >= V(0), select(turns >= V(1), select(turns >= V(2), V(2), V(1)), V(0)),
                  select(turns >= V(-1), V(-1), V(-2)));
  }

  // The width and the height then change places.
  PYDET_INLINE auto is_sideways() const { return magnitude(quarter_turns()) == V(1); }
};

// It takes whole half turns off the angle.
template <class T>
PYDET_INLINE RotatedRow<T> read_rotated_row(const View& boxes, int64_t image, int64_t index) {
  RotatedRow<T> row;
  PYDET_UNROLL
  for (int k = 0; k < 5; ++k) row.column[k] = boxes.read<T>(boxes.offset(image, index, k));
  if (magnitude(row.column[4]) >= 180) row.column[4] = std::fmod(row.column[4], T(180));
  return row;
}

// Whole quarter turns come off exactly, so every way of writing a rectangle gives the same numbers.
template <class V>
PYDET_INLINE RotatedBox<V> make_box(RotatedRow<V> row) {
  V poison = V(0);
  PYDET_UNROLL
  for (const V& given : row.column) poison = poison + (given - given);
  const auto is_finite = poison == V(0);
  PYDET_UNROLL
  for (V& given : row.column) given = select(is_finite, given, V(0));

  const V limit = V(kLargestCoordinate<V>);
  const V width = clamp(select(row.is_sideways(), row.column[3], row.column[2]), V(0), limit);
  const V height = clamp(select(row.is_sideways(), row.column[2], row.column[3]), V(0), limit);
  RotatedBox<V> box;
  box.cx = clamp(row.column[0], V(0) - limit, limit), box.cy = clamp(row.column[1], V(0) - limit, limit);
  box.half_width = width * V(0.5), box.half_height = height * V(0.5), box.area = width * height + poison;
  cos_and_sin(row.column[4] - V(90) * row.quarter_turns(), box.cos, box.sin);

  // Padded, so that rounding cannot flatten the bounds of a small box far from the origin.
  const V padding = V(2 * std::numeric_limits<Element<V>>::epsilon()), sin = magnitude(box.sin);
  const V reach_x = box.half_width * box.cos + box.half_height * sin + magnitude(box.cx) * padding;
  const V reach_y = box.half_height * box.cos + box.half_width * sin + magnitude(box.cy) * padding;
  box.x1 = box.cx - reach_x, box.x2 = box.cx + reach_x, box.y1 = box.cy - reach_y, box.y2 = box.cy + reach_y;
  return box;
}

template <class T>
PYDET_INLINE void read_shape(const View& boxes, int64_t image, int64_t index, BoxFormat, RotatedBox<T>& box) {
  box = make_box(read_rotated_row<T>(boxes, image, index));
}

// part / whole, kept within [0, 1].
template <class V>
PYDET_INLINE V fraction(V part, V whole) {
  return minimum(ratio(maximum(part, V(0)), maximum(whole, V(kTiny<V>))), V(1));
}

// The integral of clamp(x, -w, w) d clamp(y, -h, h) from (x0, y0) to (x1, y1).
template <class V>
PYDET_INLINE V edge_integral(V x0, V y0, V x1, V y1, V w, V h) {
  const V ya = clamp(y0, V(0) - h, h), yb = clamp(y1, V(0) - h, h), rise = magnitude(y1 - y0);
  const V xa = x0 + (x1 - x0) * fraction(magnitude(ya - y0), rise);
  const V xb = x1 - (x1 - x0) * fraction(magnitude(y1 - yb), rise);
  const V low = minimum(xa, xb), high = maximum(xa, xb);
  const V left = fraction((V(0) - w) - low, high - low), right = fraction(high - w, high - low);
  const V middle = V(0.5) * (clamp(low, V(0) - w, w) + clamp(high, V(0) - w, w));
  return (w * (right - left) + middle * (V(1) - left - right)) * (yb - ya);
}

// A box's centre and direction in the frame of another.
template <class V>
struct Pose {
  V x, y, cos, sin;
};

template <class V>
PYDET_INLINE Pose<V> pose_of(const RotatedBox<V>& box, const RotatedBox<V>& frame) {
  const V dx = box.cx - frame.cx, dy = box.cy - frame.cy, sin = frame.sin * box.cos - frame.cos * box.sin;
  return {dx * frame.cos - dy * frame.sin, dx * frame.sin + dy * frame.cos,
          select(sin == V(0), V(1), frame.cos * box.cos + frame.sin * box.sin), sin};
}

template <class V>
PYDET_INLINE V shared_area(const RotatedBox<V>& a, const RotatedBox<V>& b) {
  const auto near = may_overlap(a, b);
  if (!any(near)) return V(0);

  const auto [x, y, cos, sin] = pose_of(b, a);

  // Separate boxes would integrate to rounding noise, not to 0, so look for a gap along all four sides.
  const V c = magnitude(cos), s = magnitude(sin), w = a.half_width, h = a.half_height;
  const auto touching = near & (magnitude(x) < w + (b.half_width * c + b.half_height * s)) &
                        (magnitude(y) < h + (b.half_width * s + b.half_height * c)) &
                        (magnitude(x * cos + y * sin) < b.half_width + (w * c + h * s)) &
                        (magnitude(y * cos - x * sin) < b.half_height + (w * s + h * c));
  if (!any(touching)) return V(0);

  // (px, py) and (qx, qy) lead from b's centre to two neighbouring corners.
  const V px = b.half_width * cos + b.half_height * sin, py = b.half_width * sin - b.half_height * cos;
  const V qx = b.half_width * cos - b.half_height * sin, qy = b.half_width * sin + b.half_height * cos;
  const V area = (edge_integral(x + px, y + py, x + qx, y + qy, w, h) +
                  edge_integral(x + qx, y + qy, x - px, y - py, w, h)) +
                 (edge_integral(x - px, y - py, x - qx, y - qy, w, h) +
                  edge_integral(x - qx, y - qy, x + px, y + py, w, h));
  return select(touching, clamp(area, V(0), minimum(a.area, b.area)), V(0));
}

template <class V>
PYDET_INLINE V iou(const RotatedBox<V>& a, const RotatedBox<V>& b) {
  const V shared = shared_area(a, b);
  return ratio(shared, maximum((a.area + b.area) - shared, V(kTiny<V>)));
}

template <IouKind kKind, class V>
PYDET_INLINE V iou_variant(const RotatedBox<V>& a, const RotatedBox<V>& b, V /*angle_gap*/, V /*floor*/) {
  static_assert(kKind == IouKind::Plain, "rotated boxes have no other kind of IoU");
  return iou(a, b);
}

}  // namespace pydet
