// The axes along which NMS's grid measures boxes. A long, slanted box fills little of its upright bounds, so
// such boxes are sorted by direction, and each common direction has axes of its own.
#pragma once

#include "cpu/simd/box_blocks.h"

namespace pydet::cpu {
namespace {

struct Extent {
  double centre, side;
};

constexpr int kSlants = 8;  // from -45 to 45 degrees
constexpr int kDirectionClasses = 1 + 2 * kSlants;

// Class 0 is for boxes that their upright bounds fit well enough.
template <class T>
PYDET_INLINE int direction_class(const RotatedBox<T>& box) {
  if ((box.x2 - box.x1) * (box.y2 - box.y1) <= 8 * box.area) return 0;
  const int slant = clamp(int((box.sin * T(0.7071) + T(0.5)) * kSlants), 0, kSlants - 1);
  return 1 + slant + kSlants * (box.half_height > box.half_width);
}

// A bit for each class that holds at least an eighth of boxes [begin, end), judging by a sample. Axes for
// rare directions would cost every other box more than they save.
template <class T>
uint32_t common_directions(const RotatedBox<Vec<T>>* boxes, int64_t begin, int64_t end) {
  int counts[kDirectionClasses] = {}, sampled = 0;
  for (int64_t i = begin; i < end; i += 1 + (end - begin) / 256)
    ++counts[direction_class(box_at(boxes, i))], ++sampled;
  uint32_t common = 0;
  for (int direction = 0; direction < kDirectionClasses; ++direction)
    common |= uint32_t(8 * counts[direction] >= sampled) << direction;
  return common;
}

struct Frame {
  double cos = 0, sin = 0;  // both 0 for the upright axes

  template <class T>
  PYDET_INLINE void include(const RotatedBox<T>& box) {
    cos += box.cos, sin += box.sin;
  }

  // Turns the sums into the mean direction.
  void finish() {
    if (const double length = std::sqrt(cos * cos + sin * sin); length > 0) cos /= length, sin /= length;
  }

  // Along x and y. Two boxes with a positive overlap have extents that meet along both.
  template <class T>
  PYDET_INLINE std::array<Extent, 2> extents(const Box<T>& box) const {
    const auto between = [](double low, double high) { return Extent{0.5 * (low + high), high - low}; };
    return {between(box.x1, box.x2), between(box.y1, box.y2)};
  }

  template <class T>
  PYDET_INLINE std::array<Extent, 2> extents(const RotatedBox<T>& box) const {
    if (cos == 0) return extents(static_cast<const Box<T>&>(box));
    const double x = box.cx, y = box.cy, width = 2.0 * box.half_width, height = 2.0 * box.half_height;
    const double c = std::abs(cos * box.cos + sin * box.sin), s = std::abs(sin * box.cos - cos * box.sin);
    // Covers the rounding here, and in the test for a gap that shared_area makes.
    const double padding =
        32 * std::numeric_limits<T>::epsilon() * (width + height + std::abs(x) + std::abs(y));
    return {Extent{x * cos - y * sin, width * c + height * s + padding},
            Extent{x * sin + y * cos, width * s + height * c + padding}};
  }
};

}  // namespace
}  // namespace pydet::cpu
