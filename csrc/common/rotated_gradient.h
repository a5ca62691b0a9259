// The derivative of the area that two rotated boxes share. When a box moves, the area changes only where its
// sides lie inside the other box, so the derivative is an integral along those stretches.
#pragma once

#include "common/box_gradient.h"
#include "common/rotated_box.h"

namespace pydet {

// Part of a side, measured from the side's middle.
template <class V>
struct SidePart {
  V low, high;
  V weight = V(1);  // A side that lies on one of the other box counts half, as tied coordinates do.

  // Keeps the t for which |start + t * step| is within `reach`.
  PYDET_INLINE void clip(V start, V step, V reach) {
    const auto is_parallel = step == V(0);
    const V divisor = select(is_parallel, V(1), step);
    const V one = ((V(0) - reach) - start) / divisor, other = (reach - start) / divisor;
    weight = select(is_parallel, weight * share(reach, magnitude(start)), weight);
    low = select(is_parallel, low, maximum(low, minimum(one, other)));
    high = select(is_parallel, high, minimum(high, maximum(one, other)));
  }

  PYDET_INLINE V length() const { return select(high > low, weight * (high - low), V(0)); }
  PYDET_INLINE V moment() const { return select(high > low, length() * (low + high) * V(0.5), V(0)); }
};

// The part that lies inside b of the side whose middle is (x, y) from b's centre, and which runs along
// (run, fall). Both are in a's frame.
template <class V>
PYDET_INLINE SidePart<V> part_inside(const RotatedBox<V>& b, const Pose<V>& pose, V x, V y, V run, V fall,
                                     V half) {
  SidePart<V> part{V(0) - half, half};
  part.clip(x * pose.cos + y * pose.sin, run * pose.cos + fall * pose.sin, b.half_width);
  part.clip(y * pose.cos - x * pose.sin, fall * pose.cos - run * pose.sin, b.half_height);
  return part;
}

// By the centre, by the lengths of the sides, and by the angle in radians.
template <class V>
struct RotatedGradient {
  V cx, cy, width, height, angle;
};

template <class V>
PYDET_INLINE RotatedGradient<V> shared_area_gradient(const RotatedBox<V>& a, const RotatedBox<V>& b) {
  const Pose<V> pose = pose_of(b, a);
  const V x = V(0) - pose.x, y = V(0) - pose.y, w = a.half_width, h = a.half_height;
  const SidePart<V> left = part_inside(b, pose, x - w, y, V(0), V(1), h);
  const SidePart<V> right = part_inside(b, pose, x + w, y, V(0), V(1), h);
  const SidePart<V> top = part_inside(b, pose, x, y - h, V(1), V(0), w);
  const SidePart<V> bottom = part_inside(b, pose, x, y + h, V(1), V(0), w);
  const V along = right.length() - left.length(), across = bottom.length() - top.length();
  return {along * a.cos + across * a.sin, across * a.cos - along * a.sin,
          (left.length() + right.length()) * V(0.5), (top.length() + bottom.length()) * V(0.5),
          (right.moment() - left.moment()) + (top.moment() - bottom.moment())};
}

}  // namespace pydet
