// Moving values between memory and vectors, converting and transposing on the way.
#pragma once

#include "cpu/simd/vec.h"

namespace pydet::cpu {
namespace {

// V is a vector or a scalar; `from` need not be aligned.
template <class V, class S>
PYDET_INLINE V load(const S* from) {
  using T = Element<V>;
  if constexpr (std::is_arithmetic_v<V>) {
    return V(*from);
  } else if constexpr (std::is_same_v<S, T>) {
    V vector;
    memcpy(&vector.lanes, from, sizeof vector);
    return vector;
#ifdef PYDET_AVX2
  } else if constexpr (std::is_same_v<S, float> && sizeof(T) == 8) {
    return V(_mm256_cvtps_pd(_mm_loadu_ps(from)));
  } else if constexpr (std::is_same_v<S, Half> && sizeof(T) == 4) {
    return V(_mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
  } else if constexpr (std::is_same_v<S, BFloat16> && sizeof(T) == 4) {
    const __m256i words = _mm256_cvtepu16_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
    return V(_mm256_castsi256_ps(_mm256_slli_epi32(words, 16)));
#endif
  } else {
    V vector{};
    for (int lane = 0; lane < kLanes<V>; ++lane) vector.set(lane, T(from[lane]));
    return vector;
  }
}

template <class V, class S>
PYDET_INLINE void store(S* to, V vector) {
  if constexpr (std::is_arithmetic_v<V>) {
    *to = S(vector);
  } else if constexpr (std::is_same_v<S, Element<V>>) {
    memcpy(to, &vector.lanes, sizeof vector);
#ifdef PYDET_AVX2
  } else if constexpr (std::is_same_v<S, Half>) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to),
                     _mm256_cvtps_ph(vector.lanes, _MM_FROUND_TO_NEAREST_INT));
  } else if constexpr (std::is_same_v<S, BFloat16>) {
    typedef uint32_t Words __attribute__((vector_size(kVectorBytes)));
    const Words words = Words(vector.lanes), nearest_even = (words + 0x7fff + (words >> 16 & 1)) >> 16;
    const auto narrow = __m256i(vector.lanes == vector.lanes ? nearest_even : 0x7fc0 + Words{});
    const __m128i packed =
        _mm_packus_epi32(_mm256_castsi256_si128(narrow), _mm256_extracti128_si256(narrow, 1));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), packed);
#endif
  } else {
    for (int lane = 0; lane < kLanes<V>; ++lane) to[lane] = S(vector[lane]);
  }
}

// Interleaves the first (kHalf = 0) or last two of every four lanes.
template <int kHalf, class V>
PYDET_INLINE V interleave(V a, V b) {
  using Native = typename V::Native;
#ifdef PYDET_AVX2
  const __m256 x = __m256(a.lanes), y = __m256(b.lanes);
  return V(Native(kHalf == 0 ? _mm256_unpacklo_ps(x, y) : _mm256_unpackhi_ps(x, y)));
#else
  return V(Native{a[2 * kHalf], b[2 * kHalf], a[2 * kHalf + 1], b[2 * kHalf + 1]});
#endif
}

// Four values from row(first), and with eight lanes four more from row(first + 4).
template <class V, class Row>
PYDET_INLINE V load_quads(Row row, int first) {
#ifdef PYDET_AVX2
  using S = std::remove_cv_t<std::remove_pointer_t<decltype(row(0))>>;
  if constexpr (sizeof(S) == 4) {
    const __m128 low = _mm_loadu_ps(reinterpret_cast<const float*>(row(first)));
    const __m128 high = _mm_loadu_ps(reinterpret_cast<const float*>(row(first + 4)));
    return V(typename V::Native(_mm256_insertf128_ps(_mm256_castps128_ps256(low), high, 1)));
  } else {
    const __m128i both =
        _mm_unpacklo_epi64(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(row(first))),
                           _mm_loadl_epi64(reinterpret_cast<const __m128i*>(row(first + 4))));
    return load<V>(reinterpret_cast<const S*>(&both));
  }
#else
  return load<V>(row(first));
#endif
}

template <class V>
struct Columns {
  V column[4];
};

// Lane i of column k is row(i)[k].
template <class V, class Row>
PYDET_INLINE Columns<V> load_columns(Row row) {
  if constexpr (sizeof(Element<V>) == 4) {
    const V a = load_quads<V>(row, 0), b = load_quads<V>(row, 1);
    const V c = load_quads<V>(row, 2), d = load_quads<V>(row, 3);
    const V ac0 = interleave<0>(a, c), bd0 = interleave<0>(b, d);
    const V ac1 = interleave<1>(a, c), bd1 = interleave<1>(b, d);
    return {
        {interleave<0>(ac0, bd0), interleave<1>(ac0, bd0), interleave<0>(ac1, bd1), interleave<1>(ac1, bd1)}};
  } else {
    Element<V> values[4][kLanes<V>];
    for (int k = 0; k < 4; ++k) {
      for (int lane = 0; lane < kLanes<V>; ++lane) values[k][lane] = row(lane)[k];
    }
    return {{load<V>(values[0]), load<V>(values[1]), load<V>(values[2]), load<V>(values[3])}};
  }
}

template <class S>
struct Matrix {
  S* data;
  int64_t row_stride, column_stride;

  PYDET_INLINE S* at(int64_t row, int64_t column) const {
    return data + row * row_stride + column * column_stride;
  }
  PYDET_INLINE Matrix transposed() const { return {data, column_stride, row_stride}; }
};

// In the loops below a last, short step moves back to overlap the one before it.
template <class V, class From, class To>
void copy_rows(Matrix<From> from, Matrix<To> to, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const From* source = from.at(row, 0);
    To* target = to.at(row, 0);
    for (int64_t step = 0; step < columns; step += kLanes<V>) {
      const int64_t column = minimum(step, columns - kLanes<V>);
      store(target + column, load<V>(source + column));
    }
  }
}

// `from` is contiguous along its rows and `to` along its columns.
template <class V, class From, class To>
void copy_transposing(Matrix<From> from, Matrix<To> to, int64_t rows, int64_t columns) {
  const auto copy_block = [=](int64_t row, int64_t column) __attribute__((always_inline)) {
    row = minimum(row, rows - kLanes<V>), column = minimum(column, columns - 4);
    const From* source = from.data + row * from.row_stride + column;
    To* target = to.data + column * to.column_stride + row;
    const Columns<V> block = load_columns<V>([&](int lane) { return source + lane * from.row_stride; });
    PYDET_UNROLL
    for (int k = 0; k < 4; ++k) store(target + k * to.column_stride, block.column[k]);
  };
  // The inner loop follows the side with the longer stride, so that few streams of memory are open.
  if (from.row_stride > to.column_stride) {
    for (int64_t row = 0; row < rows; row += kLanes<V>) {
      for (int64_t column = 0; column < columns; column += 4) copy_block(row, column);
    }
  } else {
    for (int64_t column = 0; column < columns; column += 4) {
      for (int64_t row = 0; row < rows; row += kLanes<V>) copy_block(row, column);
    }
  }
}

// Copies a matrix between any two layouts, through vectors of T.
template <class T, class From, class To>
void copy_matrix(Matrix<From> from, Matrix<To> to, int64_t rows, int64_t columns) {
  using V = Vec<T>;
  for (int turn = 0; turn < 2; ++turn) {
    if (from.column_stride == 1 && to.column_stride == 1 && columns >= kLanes<V>) {
      return copy_rows<V>(from, to, rows, columns);
    }
    if (from.column_stride == 1 && to.row_stride == 1 && columns >= 4 && rows >= kLanes<V>) {
      return copy_transposing<V>(from, to, rows, columns);
    }
    from = from.transposed(), to = to.transposed();
    std::swap(rows, columns);
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) *to.at(row, column) = To(T(*from.at(row, column)));
  }
}

}  // namespace
}  // namespace pydet::cpu
