// Multi-scale deformable attention (Zhu et al., 2021): a weighted sum of bilinear samples of a pyramid.
#pragma once

#include "common/view.h"

namespace pydet {

// The two pixels beside a location along one axis. One that is off the map has no weight, and its partner's
// index, so that it can be read.
template <class V>
struct BilinearAxis {
  V pixel[2], weight[2];
  V slope[2];  // of the weights, by the location
  V position, extent;

  PYDET_INLINE BilinearAxis(V location, V extent) : extent(extent) {
    // Rounded as in grid_sample: on a pixel's centre, the last bit decides which slope the gradient takes.
    position = ((V(2) * location - V(1)) + V(1)) * (V(0.5) * extent) - V(0.5);
    const V tame = clamp(position, V(-1), extent), zero(0);
    const V low = select(tame < zero, V(-1), convert<Element<V>>(convert<IntegerOf<Element<V>>>(tame)));
    const V high = low + V(1), fraction = tame - low;
    const auto has_low = low >= zero, has_high = high < extent;
    pixel[0] = clamp(low, zero, extent - V(1)), pixel[1] = minimum(high, extent - V(1));
    weight[0] = select(has_low, V(1) - fraction, zero), weight[1] = select(has_high, fraction, zero);
    slope[0] = select(has_low, zero - extent, zero), slope[1] = select(has_high, extent, zero);
  }

  // False for NaN.
  PYDET_INLINE auto touches_map() const { return (position >= V(-1)) & (position < extent); }
};

template <class V>
struct SampleGradient {
  V x, y, attention;
};

constexpr int kCorners = 4;

// A sampling point. If it does not touch the map, it adds nothing and has no gradient.
template <class V>
struct BilinearSample {
  BilinearAxis<V> x, y;
  V attention;

  PYDET_INLINE auto touches_map() const { return x.touches_map() & y.touches_map(); }

  // Counted from the start of its level.
  PYDET_INLINE auto pixel(int corner) const {
    using I = IntegerOf<Element<V>>;
    return convert<I>(y.pixel[corner / 2]) * convert<I>(x.extent) + convert<I>(x.pixel[corner % 2]);
  }

  PYDET_INLINE V weight(int corner) const { return attention * y.weight[corner / 2] * x.weight[corner % 2]; }

  // dots[corner] is the dot product of that pixel's value with the result's gradient.
  PYDET_INLINE SampleGradient<V> gradient(const V (&dots)[kCorners]) const {
    const auto blend = [&](const V(&across)[2], const V(&down)[2]) {
      return down[0] * (across[0] * dots[0] + across[1] * dots[1]) +
             down[1] * (across[0] * dots[2] + across[1] * dots[3]);
    };
    return {select(touches_map(), attention * blend(x.slope, y.weight), V(0)),
            select(touches_map(), attention * blend(x.weight, y.slope), V(0)),
            select(touches_map(), blend(x.weight, y.weight), V(0))};
  }
};

// A row is one head of one query of one image. It has K points, level by level. All tensors are contiguous.
struct Deformable {
  static constexpr int kMostLevels = 16;
  static constexpr int64_t kLongestSide = 1 << 24;  // Pixels are counted in float32.

  struct Level {
    int32_t height, width;  // at least 1
    int32_t first_pixel;    // along S
    int32_t end_point;      // along K
  };

  View value;             // [B, S, heads, D], with S < 2^31
  const void* locations;  // [B, Q, heads, K, 2], in the arithmetic type
  const void* weights;    // [B, Q, heads, K], likewise
  int64_t queries;
  int32_t points;
  Level levels[kMostLevels];

  PYDET_INLINE bool is_double() const { return value.is_double(); }
  PYDET_INLINE int64_t heads() const { return value.size[2]; }
  PYDET_INLINE int64_t channels() const { return value.size[3]; }
  PYDET_INLINE int64_t rows() const { return value.size[0] * queries * heads(); }
  PYDET_INLINE int64_t pixel_stride() const { return heads() * channels(); }

  // Of a head's first pixel in `value`.
  PYDET_INLINE int64_t origin(int64_t image, int64_t head) const {
    return image * value.size[1] * pixel_stride() + head * channels();
  }

  PYDET_INLINE Level level_of(int point) const {
    int level = 0;
    while (point >= levels[level].end_point) ++level;
    return levels[level];
  }
};

struct DeformableForward : Deformable {
  void* result;  // [B, Q, heads, D], in the type of `value`
};

struct DeformableBackward : Deformable {
  const void* grad;  // like the forward pass's result
  bool deterministic;
  void *by_value, *by_locations, *by_weights;  // in the arithmetic type
};

}  // namespace pydet
