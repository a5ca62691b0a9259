// A SIMD vector on the compiler's vector extensions, with intrinsics only where those fall short.
#pragma once

#include "cpu/portable.h"

namespace pydet::cpu {
namespace {

#ifdef PYDET_AVX2
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

// A signed integer as wide as T.
template <class T>
using IntegerOf = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <class T>
struct NativeVector {
  typedef T type __attribute__((vector_size(kVectorBytes)));
};

template <class T>
struct alignas(kVectorBytes) Vec {
  using Native = typename NativeVector<T>::type;
  Native lanes;

  Vec() = default;
  PYDET_INLINE explicit Vec(Native native) : lanes(native) {}
  PYDET_INLINE explicit Vec(T value) : lanes(value - Native{}) {}

  PYDET_INLINE T operator[](int64_t lane) const { return lanes[lane]; }
  PYDET_INLINE void set(int64_t lane, T value) { lanes[lane] = value; }
};

// All ones in a lane where a comparison holds, otherwise zero.
template <class T>
using Mask = Vec<IntegerOf<T>>;

}  // namespace
}  // namespace pydet::cpu

template <class T>
struct pydet::ElementOf<pydet::cpu::Vec<T>> {
  using type = T;
};

namespace pydet::cpu {
namespace {

using pydet::clamp;
using pydet::magnitude;
using pydet::maximum;
using pydet::minimum;
using pydet::select;
using pydet::square_root;

template <class V>
constexpr int kLanes = sizeof(V) / sizeof(Element<V>);

#define PYDET_VEC_OPERATOR(Result, op)                                \
  template <class T>                                                  \
  PYDET_INLINE Result<T> operator op(Vec<T> a, Vec<T> b) {            \
    return Result<T>(typename Result<T>::Native(a.lanes op b.lanes)); \
  }
PYDET_VEC_OPERATOR(Vec, +)
PYDET_VEC_OPERATOR(Vec, -)
PYDET_VEC_OPERATOR(Vec, *)
PYDET_VEC_OPERATOR(Vec, /)
PYDET_VEC_OPERATOR(Vec, &)
PYDET_VEC_OPERATOR(Vec, |)
PYDET_VEC_OPERATOR(Mask, <)
PYDET_VEC_OPERATOR(Mask, >)
PYDET_VEC_OPERATOR(Mask, >=)
PYDET_VEC_OPERATOR(Mask, ==)
#undef PYDET_VEC_OPERATOR

template <class T>
PYDET_INLINE Vec<T> select(Mask<T> mask, Vec<T> if_true, Vec<T> if_false) {
#ifdef PYDET_AVX2
  const __m256 blended = _mm256_blendv_ps(__m256(if_false.lanes), __m256(if_true.lanes), __m256(mask.lanes));
  return Vec<T>(typename Vec<T>::Native(blended));
#else
  using Bits = typename Mask<T>::Native;
  const Bits blended = (mask.lanes & Bits(if_true.lanes)) | (~mask.lanes & Bits(if_false.lanes));
  return Vec<T>(typename Vec<T>::Native(blended));
#endif
}

template <class T>
PYDET_INLINE Vec<T> ratio(Vec<T> numerator, Vec<T> denominator) {
  return numerator / denominator;
}

#if defined(__x86_64__)

#ifdef PYDET_AVX2
#define PYDET_X86(name) _mm256_##name
#else
#define PYDET_X86(name) _mm_##name
#endif
using Floats = Vec<float>;
using Doubles = Vec<double>;
PYDET_INLINE Floats minimum(Floats a, Floats b) { return Floats(PYDET_X86(min_ps)(a.lanes, b.lanes)); }
PYDET_INLINE Floats maximum(Floats a, Floats b) { return Floats(PYDET_X86(max_ps)(a.lanes, b.lanes)); }
PYDET_INLINE Doubles minimum(Doubles a, Doubles b) { return Doubles(PYDET_X86(min_pd)(a.lanes, b.lanes)); }
PYDET_INLINE Doubles maximum(Doubles a, Doubles b) { return Doubles(PYDET_X86(max_pd)(a.lanes, b.lanes)); }
PYDET_INLINE Floats square_root(Floats a) { return Floats(PYDET_X86(sqrt_ps)(a.lanes)); }
PYDET_INLINE Doubles square_root(Doubles a) { return Doubles(PYDET_X86(sqrt_pd)(a.lanes)); }
// One bit a lane.
PYDET_INLINE unsigned bits(Mask<float> mask) { return PYDET_X86(movemask_ps)(Floats::Native(mask.lanes)); }
PYDET_INLINE unsigned bits(Mask<double> mask) { return PYDET_X86(movemask_pd)(Doubles::Native(mask.lanes)); }
#undef PYDET_X86

#else

template <class T>
PYDET_INLINE Vec<T> minimum(Vec<T> a, Vec<T> b) {
  return select(a < b, a, b);
}

template <class T>
PYDET_INLINE Vec<T> maximum(Vec<T> a, Vec<T> b) {
  return select(a > b, a, b);
}

template <class T>
PYDET_INLINE Vec<T> square_root(Vec<T> vector) {
  for (int lane = 0; lane < kLanes<Vec<T>>; ++lane) vector.set(lane, std::sqrt(vector[lane]));
  return vector;
}

PYDET_INLINE unsigned bits(Mask<double> mask) { return unsigned(mask[0] & 1) | unsigned(mask[1] & 2); }

PYDET_INLINE unsigned bits(Mask<float> mask) {
  const auto weighted = mask.lanes & Mask<float>::Native{1, 2, 4, 8};
#if defined(__aarch64__)
  return vaddvq_u32(uint32x4_t(weighted));
#else
  return weighted[0] | weighted[1] | weighted[2] | weighted[3];
#endif
}

#endif

template <class T>
PYDET_INLINE Vec<T> clamp(Vec<T> value, Vec<T> low, Vec<T> high) {
  return maximum(minimum(value, high), low);
}

template <class T>
PYDET_INLINE Vec<T> magnitude(Vec<T> value) {
  using Bits = typename Mask<T>::Native;
  return Vec<T>(typename Vec<T>::Native(Bits(value.lanes) & std::numeric_limits<IntegerOf<T>>::max()));
}

template <class T>
PYDET_INLINE bool any(Vec<T> mask) {
  return bits(mask) != 0;
}

// a * b + c, fused where the processor can. Only for sums that decide no threshold.
template <class V>
PYDET_INLINE V multiply_add(V a, V b, V c) {
#if defined(PYDET_AVX2)
  if constexpr (std::is_same_v<V, Vec<float>>) return V(_mm256_fmadd_ps(a.lanes, b.lanes, c.lanes));
  if constexpr (std::is_same_v<V, Vec<double>>) return V(_mm256_fmadd_pd(a.lanes, b.lanes, c.lanes));
#elif defined(__aarch64__)
  if constexpr (std::is_same_v<V, Vec<float>>) return V(vfmaq_f32(c.lanes, a.lanes, b.lanes));
  if constexpr (std::is_same_v<V, Vec<double>>) return V(vfmaq_f64(c.lanes, a.lanes, b.lanes));
#endif
  return a * b + c;
}

template <class T>
PYDET_INLINE T largest_lane(Vec<T> vector) {
  T largest = vector[0];
  for (int lane = 1; lane < kLanes<Vec<T>>; ++lane) largest = maximum(largest, vector[lane]);
  return largest;
}

template <class T>
PYDET_INLINE T smallest_lane(Vec<T> vector) {
  return -largest_lane(Vec<T>(T(0)) - vector);
}

// The lane of the lowest set bit, which it clears.
PYDET_INLINE int pop_lane(unsigned& lanes) {
  const int lane = __builtin_ctz(lanes);
  lanes &= lanes - 1;
  return lane;
}

}  // namespace
}  // namespace pydet::cpu
