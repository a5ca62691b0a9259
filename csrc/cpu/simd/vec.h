// A SIMD vector on the compiler's vector extensions, with intrinsics only where those fall short.
#pragma once

#include "cpu/portable.h"

namespace pydet::cpu {
namespace {

// The native tests ask for wider vectors than their processor has, and the compiler then splits them.
#if defined(PYDET_AVX512)
#define PYDET_X86(name) _mm512_##name
constexpr int kVectorBytes = 64;
#elif defined(PYDET_AVX2)
#define PYDET_X86(name) _mm256_##name
constexpr int kVectorBytes = 32;
#elif defined(PYDET_PORTABLE_VECTOR_BYTES)
constexpr int kVectorBytes = PYDET_PORTABLE_VECTOR_BYTES;
#else
#if defined(__x86_64__)
#define PYDET_X86(name) _mm_##name
#endif
constexpr int kVectorBytes = 16;
#endif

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

// The bits of a vector of floats.
using Words = NativeVector<uint32_t>::type;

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
using pydet::convert;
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
#if defined(PYDET_AVX512)
  // In this form the compiler keeps a comparison's result in a mask register.
  return Vec<T>(mask.lanes != 0 ? if_true.lanes : if_false.lanes);
#elif defined(PYDET_AVX2)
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

// Between floats and integers of the same width, towards zero.
template <class To, class From>
PYDET_INLINE Vec<To> convert(Vec<From> vector) {
  return Vec<To>(__builtin_convertvector(vector.lanes, typename Vec<To>::Native));
}

template <class T>
PYDET_INLINE Vec<T> minimum(Vec<T> a, Vec<T> b) {
  return Vec<T>(a.lanes < b.lanes ? a.lanes : b.lanes);
}

template <class T>
PYDET_INLINE Vec<T> maximum(Vec<T> a, Vec<T> b) {
  return Vec<T>(a.lanes > b.lanes ? a.lanes : b.lanes);
}

#ifdef PYDET_X86

using Floats = Vec<float>;
using Doubles = Vec<double>;
PYDET_INLINE Floats minimum(Floats a, Floats b) { return Floats(PYDET_X86(min_ps)(a.lanes, b.lanes)); }
PYDET_INLINE Floats maximum(Floats a, Floats b) { return Floats(PYDET_X86(max_ps)(a.lanes, b.lanes)); }
PYDET_INLINE Doubles minimum(Doubles a, Doubles b) { return Doubles(PYDET_X86(min_pd)(a.lanes, b.lanes)); }
PYDET_INLINE Doubles maximum(Doubles a, Doubles b) { return Doubles(PYDET_X86(max_pd)(a.lanes, b.lanes)); }
PYDET_INLINE Floats square_root(Floats a) { return Floats(PYDET_X86(sqrt_ps)(a.lanes)); }
PYDET_INLINE Doubles square_root(Doubles a) { return Doubles(PYDET_X86(sqrt_pd)(a.lanes)); }
// One bit a lane.
#ifdef PYDET_AVX512
PYDET_INLINE unsigned bits(Mask<float> mask) { return _mm512_movepi32_mask(__m512i(mask.lanes)); }
PYDET_INLINE unsigned bits(Mask<double> mask) { return _mm512_movepi64_mask(__m512i(mask.lanes)); }
#else
PYDET_INLINE unsigned bits(Mask<float> mask) { return PYDET_X86(movemask_ps)(Floats::Native(mask.lanes)); }
PYDET_INLINE unsigned bits(Mask<double> mask) { return PYDET_X86(movemask_pd)(Doubles::Native(mask.lanes)); }
#endif

#else

template <class T>
PYDET_INLINE Vec<T> square_root(Vec<T> vector) {
  for (int lane = 0; lane < kLanes<Vec<T>>; ++lane) vector.set(lane, std::sqrt(vector[lane]));
  return vector;
}

template <class T>
PYDET_INLINE unsigned bits(Vec<T> mask) {
#if defined(__aarch64__)
  if constexpr (sizeof(T) == 4) return vaddvq_u32(uint32x4_t(mask.lanes) & uint32x4_t{1, 2, 4, 8});
#endif
  unsigned word = 0;
  for (int lane = 0; lane < kLanes<Vec<T>>; ++lane) word |= unsigned(mask[lane] & 1) << lane;
  return word;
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
#if defined(PYDET_AVX2) || defined(PYDET_AVX512)
  if constexpr (std::is_same_v<V, Vec<float>>) return V(PYDET_X86(fmadd_ps)(a.lanes, b.lanes, c.lanes));
  if constexpr (std::is_same_v<V, Vec<double>>) return V(PYDET_X86(fmadd_pd)(a.lanes, b.lanes, c.lanes));
#elif defined(__aarch64__)
  if constexpr (std::is_same_v<V, Vec<float>>) return V(vfmaq_f32(c.lanes, a.lanes, b.lanes));
  if constexpr (std::is_same_v<V, Vec<double>>) return V(vfmaq_f64(c.lanes, a.lanes, b.lanes));
#endif
  return a * b + c;
}

template <class Order, class V, size_t... kLane>
PYDET_INLINE V shuffle(V a, V b, std::index_sequence<kLane...>) {
#if defined(__clang__)
  return V(__builtin_shufflevector(a.lanes, b.lanes, Order::source(kLane, sizeof...(kLane))...));
#else
  using Indices = typename Mask<Element<V>>::Native;
  return V(__builtin_shuffle(a.lanes, b.lanes, Indices{Order::source(kLane, sizeof...(kLane))...}));
#endif
}

// Lane i is number Order::source(i, lanes) of a's lanes followed by b's.
template <class Order, class V>
PYDET_INLINE V shuffle(V a, V b) {
  return shuffle<Order>(a, b, std::make_index_sequence<kLanes<V>>{});
}

template <int kFirst>
struct EveryOther {
  static constexpr int source(int lane, int /*lanes*/) { return 2 * lane + kFirst; }
};

template <int kDistance>
struct Exchanged {
  static constexpr int source(int lane, int /*lanes*/) { return lane ^ kDistance; }
};

template <class V, class Combine, int kDistance = kLanes<V> / 2>
PYDET_INLINE Element<V> reduce_lanes(V vector, Combine combine) {
  if constexpr (kDistance == 0) {
    return vector[0];
  } else {
    const V halved = combine(vector, shuffle<Exchanged<kDistance>>(vector, vector));
    return reduce_lanes<V, Combine, kDistance / 2>(halved, combine);
  }
}

template <class T>
PYDET_INLINE T largest_lane(Vec<T> vector) {
  return reduce_lanes(vector, [](Vec<T> a, Vec<T> b) { return maximum(a, b); });
}

template <class T>
PYDET_INLINE T smallest_lane(Vec<T> vector) {
  return reduce_lanes(vector, [](Vec<T> a, Vec<T> b) { return minimum(a, b); });
}

template <class T>
PYDET_INLINE T sum_of_lanes(Vec<T> vector) {
  return reduce_lanes(vector, [](Vec<T> a, Vec<T> b) { return a + b; });
}

template <class T>
PYDET_INLINE Vec<T> lane_numbers() {
  Vec<T> numbers(T(0));
  PYDET_UNROLL
  for (int lane = 0; lane < kLanes<Vec<T>>; ++lane) numbers.set(lane, T(lane));
  return numbers;
}

// Lane i is the sum of the lanes of rows[i].
template <class V, int kRows = kLanes<V>>
PYDET_INLINE V sums_of_lanes(const V* rows) {
  if constexpr (kRows == 1) {
    return *rows;
  } else {
    const V first = sums_of_lanes<V, kRows / 2>(rows), second = sums_of_lanes<V, kRows / 2>(rows + kRows / 2);
    return shuffle<EveryOther<0>>(first, second) + shuffle<EveryOther<1>>(first, second);
  }
}

// The lane of the lowest set bit, which it clears.
PYDET_INLINE int pop_lane(unsigned& lanes) {
  const int lane = __builtin_ctz(lanes);
  lanes &= lanes - 1;
  return lane;
}

}  // namespace
}  // namespace pydet::cpu
