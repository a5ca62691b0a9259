// The vocabulary that the shared arithmetic is written in. SIMD vectors overload the same names.
#pragma once

#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

// Always inlined, so that the linker never picks a copy built for another instruction set.
#ifdef __CUDACC__
#define PYDET_INLINE __host__ __device__ __forceinline__
#else
#define PYDET_INLINE inline __attribute__((always_inline))
#endif

#if defined(__CUDACC__) && !defined(__CUDA_ARCH__)
#define PYDET_UNROLL  // nvcc and its host compiler have no spelling in common
#elif defined(__CUDACC__) || defined(__clang__)
#define PYDET_UNROLL _Pragma("unroll")
#else
#define PYDET_UNROLL _Pragma("GCC unroll 16")
#endif

namespace pydet {

template <class T>
using IfScalar = std::enable_if_t<std::is_arithmetic_v<T>, T>;

// `minimum` and `maximum` return `b` when `a` is NaN. The box arithmetic relies on that.
template <class T>
PYDET_INLINE IfScalar<T> minimum(T a, T b) {
#ifdef __CUDA_ARCH__
  return ::min(a, b);
#else
  return a < b ? a : b;
#endif
}

template <class T>
PYDET_INLINE IfScalar<T> maximum(T a, T b) {
#ifdef __CUDA_ARCH__
  return ::max(a, b);
#else
  return a > b ? a : b;
#endif
}

template <class T>
PYDET_INLINE IfScalar<T> select(bool condition, T if_true, T if_false) {
  return condition ? if_true : if_false;
}

PYDET_INLINE bool any(bool condition) { return condition; }

// For a numerator that is not negative. Most are zero, which takes a GPU's division down its slow path.
template <class T>
PYDET_INLINE IfScalar<T> ratio(T numerator, T denominator) {
  return numerator == 0 ? T(0) : numerator / denominator;
}

template <class T>
PYDET_INLINE IfScalar<T> clamp(T value, T low, T high) {
  return maximum(minimum(value, high), low);
}

template <class T>
PYDET_INLINE IfScalar<T> square_root(T value) {
  return std::sqrt(value);
}

template <class T>
PYDET_INLINE IfScalar<T> magnitude(T value) {
  return std::abs(value);
}

// A signed integer as wide as T.
template <class T>
using IntegerOf = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;

template <class To, class From, class = IfScalar<From>>
PYDET_INLINE To convert(From value) {
  return To(value);
}

// These four may round differently on each device, and so decide no threshold.

// For x <= 0.
template <class T>
PYDET_INLINE IfScalar<T> exp_of(T x) {
  return std::exp(x);
}

// For x in [0, 1].
template <class T>
PYDET_INLINE IfScalar<T> log1p_of(T x) {
  return std::log1p(x);
}

// For a normal x in (0, 1].
template <class T>
PYDET_INLINE IfScalar<T> log_of(T x) {
  return std::log(x);
}

// atan(width / height), for lengths that are not negative.
template <class T>
PYDET_INLINE IfScalar<T> angle_of(T width, T height) {
  return std::atan2(width, height);
}

PYDET_INLINE constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <class To, class From>
PYDET_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// The element type of V, which is a scalar or a SIMD vector.
template <class V>
struct ElementOf {
  using type = V;
};
template <class V>
using Element = typename ElementOf<V>::type;

// The smallest normal number: the floor under every denominator.
template <class V>
constexpr Element<V> kTiny = std::numeric_limits<Element<V>>::min();

template <class V>
constexpr Element<V> kInfinity = std::numeric_limits<Element<V>>::infinity();

// Coordinates saturate here, so that no area or squared distance overflows.
template <class V>
constexpr Element<V> kLargestCoordinate = Element<V>(sizeof(Element<V>) == 4 ? 0x1p60 : 0x1p500);

}  // namespace pydet
