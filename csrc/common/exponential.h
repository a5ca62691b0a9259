// exp and pow from basic operations in double. Unlike the libraries', they give every device the same bits,
// which matters where they decide a threshold or an order.
#pragma once

#include "common/scalar.h"

namespace pydet {

// Moves the lowest twelve bits to the top, where a double has its sign and exponent.
PYDET_INLINE double low_bits_as_exponent(double value) {
  return bit_cast<double>(bit_cast<uint64_t>(value) << 52);
}

// e^x for x <= 0, within about one rounding. V is double or a SIMD vector of them.
template <class V>
PYDET_INLINE V exp_of_negative(V x) {
  // Adding this rounds to an integer k, and leaves the exponent field of 2^(k + 64) in the lowest bits.
  constexpr double kRounder = 0x1.8p52 + 1023 + 64;
  x = maximum(x, V(-746.0));
  const V rounded = x * V(1.4426950408889634) + V(kRounder), k = rounded - V(kRounder);
  // ln 2 is in two parts, so that the first product is exact.
  const V rest = (x - k * V(0x1.62e42feep-1)) - k * V(0x1.a39ef35793c76p-33);
  double factorial = 6227020800;  // 13!
  V sum(1 / factorial);
  PYDET_UNROLL
  for (int n = 13; n > 0; --n) factorial /= n, sum = sum * rest + V(1 / factorial);
  return sum * low_bits_as_exponent(rounded) * V(0x1p-64);
}

// base^exponent for a base from 0 to 1 and a positive exponent.
template <class T>
PYDET_INLINE IfScalar<T> power_of_fraction(T base, double exponent) {
  int twos;
  double mantissa = std::frexp(double(base), &twos);
  if (mantissa < 0.7071067811865476) mantissa *= 2, --twos;
  // ln m = 2 atanh((m - 1) / (m + 1))
  const double s = (mantissa - 1) / (mantissa + 1);
  double sum = 0;
  PYDET_UNROLL
  for (int n = 21; n > 0; n -= 2) sum = sum * (s * s) + 2.0 / n;
  const double logarithm = twos * 0.6931471805599453 + s * sum;
  return base > 0 ? T(exp_of_negative(minimum(logarithm * exponent, 0.0))) : T(0);
}

}  // namespace pydet
