// What common/exponential.h needs to serve vectors.
#pragma once

#include "common/exponential.h"
#include "cpu/simd/vec.h"

namespace pydet::cpu {
namespace {

template <class T>
PYDET_INLINE Vec<T> low_bits_as_exponent(Vec<T> value) {
  using Bits = typename NativeVector<BitsOf<T>>::type;
  return Vec<T>(typename Vec<T>::Native(Bits(value.lanes) << kMantissaBits<T>));
}

// Out of line, so that it does not crowd the loops of plain NMS.
template <class T>
__attribute__((noinline)) Vec<T> power_of_fraction(Vec<T> base, double exponent) {
  Vec<T> power = base;
  for (int lane = 0; lane < kLanes<Vec<T>>; ++lane)
    power.set(lane, pydet::power_of_fraction(base[lane], exponent));
  return power;
}

}  // namespace
}  // namespace pydet::cpu
