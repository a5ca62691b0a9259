// The derivative of the area that two rotated boxes share. When a box moves, the area changes only where its
// sides lie inside the other box, so the derivative is an integral along those stretches.
#pragma once

#include "common/box_gradient.h"
#include "common/rotated_box.h"

namespace pydet {

// Part of a side, measured from the side's middle.
template <class T>
struct SidePart {
  T low, high;
  T weight = 1;  // A side that lies on one of the other box counts half, as tied coordinates do.

  // Keeps the t for which |start + t * step| is within `reach`.
  PYDET_INLINE void clip(T start, T step, T reach) {
    if (step == 0) {
      weight *= share(reach, magnitude(start));
    } else {
      const T one = (-reach - start) / step, other = (reach - start) / step;
      low = maximum(low, minimum(one, other)), high = minimum(high, maximum(one, other));
    }
  }

  PYDET_INLINE T length() const { return high > low ? weight * (high - low) : T(0); }
  PYDET_INLINE T moment() const { return high > low ? length() * (low + high) / 2 : T(0); }
};

// By the centre, by the lengths of the sides, and by the angle in radians.
template <class T>
struct RotatedGradient {
  T cx, cy, width, height, angle;
};

template <class T>
PYDET_INLINE RotatedGradient<T> shared_area_gradient(const RotatedBox<T>& a, const RotatedBox<T>& b) {
  const Pose<T> pose = pose_of(b, a);
  // The side whose middle is (x, y) in a's frame, and which runs along (run, fall).
  const auto inside_b = [&](T x, T y, T run, T fall) {
    const T half = run * a.half_width + fall * a.half_height, dx = x - pose.x, dy = y - pose.y;
    SidePart<T> part{-half, half};
    part.clip(dx * pose.cos + dy * pose.sin, run * pose.cos + fall * pose.sin, b.half_width);
    part.clip(dy * pose.cos - dx * pose.sin, fall * pose.cos - run * pose.sin, b.half_height);
    return part;
  };
  const SidePart<T> left = inside_b(-a.half_width, 0, 0, 1), right = inside_b(a.half_width, 0, 0, 1);
  const SidePart<T> top = inside_b(0, -a.half_height, 1, 0), bottom = inside_b(0, a.half_height, 1, 0);
  const T along = right.length() - left.length(), across = bottom.length() - top.length();
  return {along * a.cos + across * a.sin, across * a.cos - along * a.sin,
          (left.length() + right.length()) / 2, (top.length() + bottom.length()) / 2,
          (right.moment() - left.moment()) + (top.moment() - bottom.moment())};
}

}  // namespace pydet
