// exp and pow from basic operations. Unlike the libraries', they give every device the same bits,
// which matters where they decide a threshold or an order.
#pragma once

#include "common/ranking.h"

namespace pydet {

template <class T>
constexpr int kMantissaBits = std::numeric_limits<T>::digits - 1;

// Moves the lowest bits to the top, where a number has its sign and exponent.
template <class T>
PYDET_INLINE IfScalar<T> low_bits_as_exponent(T value) {
  return bit_cast<T>(bit_cast<BitsOf<T>>(value) << kMantissaBits<T>);
}

// e^x for x <= 0, within two roundings. V is float, double or a SIMD vector.
template <class V>
PYDET_INLINE V exp_of_negative(V x) {
  using T = Element<V>;
  constexpr bool kIsFloat = sizeof(T) == 4;
  // Adding this rounds to an integer k, and leaves the exponent field of 2^(k + 64) in the lowest bits.
  constexpr T kRounder = T((kIsFloat ? 0x1.8p23 + 127 : 0x1.8p52 + 1023) + 64);
  x = maximum(x, V(T(kIsFloat ? -104 : -746)));
  const V rounded = x * V(T(1.4426950408889634)) + V(kRounder), k = rounded - V(kRounder);
  // ln 2 is in two parts, so that the first product is exact.
  const V rest = (x - k * V(T(0x1.62e4p-1))) - k * V(T(1.4286068203094173e-6));

  // Taylor's series, two terms at a time, which halves the chain of operations that wait for each other.
  double factorial = kIsFloat ? 720 : 479001600;  // of kLastEven
  constexpr int kLastEven = kIsFloat ? 6 : 12;
  V sum = V(T(1 / factorial)) + rest * V(T(1 / (factorial * (kLastEven + 1))));
  PYDET_UNROLL
  for (int n = kLastEven - 2; n > 0; n -= 2) {
    factorial /= (n + 1) * (n + 2);
    sum = sum * (rest * rest) + (V(T(1 / factorial)) + rest * V(T(1 / (factorial * (n + 1)))));
  }
  return ((sum * (rest * rest) + rest) + V(T(1))) * low_bits_as_exponent(rounded) * V(T(0x1p-64));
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
