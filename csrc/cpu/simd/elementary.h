// The elementary functions of common/scalar.h on vectors. Floats take Taylor's series on a reduced range, and
// are right to a few roundings. Doubles take the library's function lane by lane.
#pragma once

#include "cpu/simd/vec.h"

namespace pydet::cpu {
namespace {

using pydet::angle_of;
using pydet::exp_of;
using pydet::log1p_of;
using pydet::log_of;

// The coefficients rise in degree.
template <class... Rest>
PYDET_INLINE Vec<float> polynomial([[maybe_unused]] Vec<float> x, double first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return Vec<float>(float(first));
  } else {
    return multiply_add(polynomial(x, rest...), x, Vec<float>(float(first)));
  }
}

// 2^k e^r, with k the whole number nearest to x / ln 2. It gives 0 where the result would be subnormal.
PYDET_INLINE Vec<float> exp_of(Vec<float> x) {
  using V = Vec<float>;
  const V rounder(0x1.8p23f + 127);  // In the sum, the lowest bits are k plus the exponent's bias.
  const V shifted = multiply_add(x, V(1.44269504f), rounder), k = shifted - rounder;
  const V r = multiply_add(k, V(-1.42860677e-6f), multiply_add(k, V(-0.693145752f), x));  // ln 2 in two parts
  const V series = polynomial(r, 1, 1, 1 / 2., 1 / 6., 1 / 24., 1 / 120., 1 / 720.);
  return select(x < V(-87.f), V(0.f), series * V(V::Native(Words(shifted.lanes) << 23)));
}

// 2 atanh(s), with s = x / (2 + x) of at most 1 / 3.
PYDET_INLINE Vec<float> log1p_of(Vec<float> x) {
  const Vec<float> s = x / (Vec<float>(2.f) + x);
  return s * polynomial(s * s, 2, 2 / 3., 2 / 5., 2 / 7., 2 / 9., 2 / 11., 2 / 13.);
}

PYDET_INLINE Vec<float> log_of(Vec<float> x) {
  using V = Vec<float>;
  const auto word = Mask<float>::Native(x.lanes);
  const V exponent(convert<float>(Mask<float>((word >> 23) - 127)));
  const V mantissa(V::Native((word & 0x007fffff) | 0x3f800000));
  return multiply_add(exponent, V(0.693147181f), log1p_of(mantissa - V(1.f)));
}

// The angle is measured from the nearest of 0, 45 and 90 degrees.
PYDET_INLINE Vec<float> angle_of(Vec<float> width, Vec<float> height) {
  using V = Vec<float>;
  const V low = minimum(width, height), high = maximum(width, height);
  const Mask<float> is_steep = low > V(0.41421356f) * high;
  const V u =
      select(is_steep, low - high, low) / select(is_steep, low + high, select(high > V(0.f), high, V(1.f)));
  const V turn = u * polynomial(u * u, 1, -1 / 3., 1 / 5., -1 / 7., 1 / 9., -1 / 11., 1 / 13., -1 / 15.);
  const V angle = turn + select(is_steep, V(0.785398163f), V(0.f));
  return select(width > height, V(1.57079633f) - angle, angle);
}

template <class Function>
PYDET_INLINE Vec<double> in_each_lane(Function function) {
  Vec<double> result(0.0);
  for (int lane = 0; lane < kLanes<Vec<double>>; ++lane) result.set(lane, function(lane));
  return result;
}

PYDET_INLINE Vec<double> exp_of(Vec<double> x) {
  return in_each_lane([&](int lane) { return exp_of(x[lane]); });
}
PYDET_INLINE Vec<double> log1p_of(Vec<double> x) {
  return in_each_lane([&](int lane) { return log1p_of(x[lane]); });
}
PYDET_INLINE Vec<double> log_of(Vec<double> x) {
  return in_each_lane([&](int lane) { return log_of(x[lane]); });
}
PYDET_INLINE Vec<double> angle_of(Vec<double> width, Vec<double> height) {
  return in_each_lane([&](int lane) { return angle_of(width[lane], height[lane]); });
}

}  // namespace
}  // namespace pydet::cpu
