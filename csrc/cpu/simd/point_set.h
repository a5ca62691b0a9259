// Points in blocks of one vector's width. A grid's neighbours share a block, so the bounds of the blocks,
// which are in vectors too, rule out most of them.
#pragma once

#include "common/assignment.h"
#include "cpu/simd/box_blocks.h"

namespace pydet::cpu {
namespace {

template <class T>
class PointSet {
  using V = Vec<T>;
  static constexpr int kWidth = kLanes<V>;

 public:
  struct Site {
    Point<T> point;
    T reach;
  };

  // Spare lanes are NaN, and so are near to nothing.
  struct Block {
    Point<V> points;
    V reach;
  };

  template <class SiteOf>
  PointSet(int64_t size, SiteOf site_of)
      : groups_(ceil_div(size, kWidth * kWidth)), blocks_(groups_ * kWidth), bounds_(groups_) {
    constexpr T kNan = std::numeric_limits<T>::quiet_NaN(), kFar = kInfinity<T>;
    for (int64_t block = 0; block < groups_ * kWidth; ++block) {
      T x[kWidth], y[kWidth], reach[kWidth];
      T x1 = kFar, y1 = kFar, x2 = -kFar, y2 = -kFar, longest = 0;
      for (int lane = 0; lane < kWidth; ++lane) {
        const int64_t number = block * kWidth + lane;
        const Site site = number < size ? site_of(number) : Site{{kNan, kNan}, 0};
        x[lane] = site.point.x, y[lane] = site.point.y, reach[lane] = site.reach;
        x1 = minimum(x[lane], x1), y1 = minimum(y[lane], y1), x2 = maximum(x[lane], x2),
        y2 = maximum(y[lane], y2);
        longest = maximum(reach[lane], longest);
      }
      blocks_[block] = {{load<V>(x), load<V>(y)}, load<V>(reach)};
      Bounds& bounds = bounds_[block / kWidth];
      const int lane = block % kWidth;
      bounds.low.x.set(lane, x1), bounds.low.y.set(lane, y1), bounds.high.x.set(lane, x2),
          bounds.high.y.set(lane, y2);
      bounds.reach.set(lane, longest);
    }
  }

  // Calls visit(block's number, its lanes that are inside), in rising order.
  template <class Visit>
  PYDET_INLINE void for_each_inside(const Box<T>& box, Visit visit) const {
    const BoxBlock<T> wide = broadcast(box);
    for (int64_t group = 0; group < groups_; ++group) {
      const Bounds& of = bounds_[group];
      const BoxBlock<T> bounds{of.low.x, of.low.y, of.high.x, of.high.y, V(0)};
      for (unsigned hits = bits(may_overlap(bounds, wide)); hits;) {
        const int64_t block = group * kWidth + pop_lane(hits);
        if (const unsigned lanes = bits(is_inside(blocks_[block].points, wide))) visit(block, lanes);
      }
    }
  }

  // Calls visit(point) for those that have `centre` within their reach, in rising order.
  template <class Visit>
  PYDET_INLINE void for_each_near(const Point<T>& centre, Visit visit) const {
    const Point<V> wide{V(centre.x), V(centre.y)};
    for (int64_t group = 0; group < groups_; ++group) {
      for (unsigned hits = bits(is_near(bounds_[group].nearest_to(wide), wide, bounds_[group].reach));
           hits;) {
        const int64_t block = group * kWidth + pop_lane(hits);
        for (unsigned lanes = bits(is_near(blocks_[block].points, wide, blocks_[block].reach)); lanes;) {
          visit(block * kWidth + pop_lane(lanes));
        }
      }
    }
  }

  // Calls visit(point, squared distance), which returns the distance beyond which it wants no more. The
  // search goes outwards from the nearest block, so that limit is soon tight.
  template <class Visit>
  PYDET_INLINE void search_around(const Point<T>& centre, Visit visit) const {
    const Point<V> wide{V(centre.x), V(centre.y)};
    const auto gaps = [&](int64_t group) { return squared_distance(bounds_[group].nearest_to(wide), wide); };
    V least{kInfinity<T>}, limit = least;
    Mask<T> where(0);
    for (int64_t group = 0; group < groups_; ++group) {
      const V gap = gaps(group);
      where = select(gap < least, Mask<T>(IntegerOf<T>(group)), where), least = minimum(gap, least);
    }
    unsigned nearest = bits(least == V(smallest_lane(least)));
    const int64_t start = where[pop_lane(nearest)];

    const auto search = [&](int64_t group) {
      const V gap = gaps(group);
      for (unsigned hits = bits(limit >= gap); hits; hits &= bits(limit >= gap)) {
        const int64_t block = group * kWidth + pop_lane(hits);
        const V distance = squared_distance(blocks_[block].points, wide);
        for (unsigned lanes = bits(limit >= distance); lanes;) {
          const int lane = pop_lane(lanes);
          limit = V(visit(block * kWidth + lane, distance[lane]));
        }
      }
    };
    for (int64_t step = 0; step < groups_; ++step) {
      if (start + step < groups_) search(start + step);
      if (start - step > 0) search(start - step - 1);
    }
  }

 private:
  struct Bounds {
    Point<V> low, high;
    V reach;

    PYDET_INLINE Point<V> nearest_to(const Point<V>& point) const {
      return {clamp(point.x, low.x, high.x), clamp(point.y, low.y, high.y)};
    }
  };

  int64_t groups_;
  Buffer<Block> blocks_;
  Buffer<Bounds> bounds_;
};

}  // namespace
}  // namespace pydet::cpu
