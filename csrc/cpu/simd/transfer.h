// Moving values between memory and vectors, converting and transposing on the way.
#pragma once

#include "cpu/simd/vec.h"

namespace pydet::cpu {
namespace {

#if defined(PYDET_AVX512)
#define PYDET_CONVERTS
using PackedHalves = __m256i;
PYDET_INLINE __m256 load_narrow(const float* from) { return _mm256_loadu_ps(from); }
PYDET_INLINE __m256i pack(Words words) { return _mm512_cvtepi32_epi16(__m512i(words)); }
PYDET_INLINE __m256i join(__m128i low, __m128i high) { return _mm256_set_m128i(high, low); }
PYDET_INLINE __m512 join(__m256 low, __m256 high) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(low), high, 1);
}
#elif defined(PYDET_AVX2)
#define PYDET_CONVERTS
using PackedHalves = __m128i;
PYDET_INLINE __m128 load_narrow(const float* from) { return _mm_loadu_ps(from); }
PYDET_INLINE __m128i pack(Words words) {
  return _mm_packus_epi32(_mm256_castsi256_si128(__m256i(words)),
                          _mm256_extracti128_si256(__m256i(words), 1));
}
#endif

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
#ifdef PYDET_CONVERTS
  } else if constexpr (std::is_same_v<S, float> && sizeof(T) == 8) {
    return V(PYDET_X86(cvtps_pd)(load_narrow(from)));
  } else if constexpr (sizeof(S) == 2 && sizeof(T) == 4) {
    PackedHalves halves;
    memcpy(&halves, from, sizeof halves);
    if constexpr (std::is_same_v<S, Half>) return V(PYDET_X86(cvtph_ps)(halves));
    return V(typename V::Native(Words(PYDET_X86(cvtepu16_epi32)(halves)) << 16));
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
#ifdef PYDET_CONVERTS
  } else if constexpr (std::is_same_v<S, Half>) {
    const PackedHalves halves = PYDET_X86(cvtps_ph)(vector.lanes, _MM_FROUND_TO_NEAREST_INT);
    memcpy(static_cast<void*>(to), &halves, sizeof halves);
  } else if constexpr (std::is_same_v<S, BFloat16>) {
    const Words words = Words(vector.lanes), nearest_even = (words + 0x7fff + (words >> 16 & 1)) >> 16;
    const PackedHalves halves = pack(vector.lanes == vector.lanes ? nearest_even : 0x7fc0 + Words{});
    memcpy(static_cast<void*>(to), &halves, sizeof halves);
#endif
  } else {
    for (int lane = 0; lane < kLanes<V>; ++lane) to[lane] = S(vector[lane]);
  }
}

// Only the first `count` lanes touch memory. The others are read as 0.
template <class V, class S>
PYDET_INLINE V load_first(const S* from, int count) {
#ifdef PYDET_AVX512
  if constexpr (std::is_same_v<S, float>) return V(_mm512_maskz_loadu_ps((1u << count) - 1, from));
#endif
  S values[kLanes<V>] = {};
  std::copy_n(from, count, values);
  return load<V>(values);
}

template <class V, class S>
PYDET_INLINE void store_first(S* to, V vector, int count) {
#ifdef PYDET_AVX512
  if constexpr (std::is_same_v<S, float>) return _mm512_mask_storeu_ps(to, (1u << count) - 1, vector.lanes);
#endif
  for (int lane = 0; lane < count; ++lane) to[lane] = S(vector[lane]);
}

// Interleaves the first (kHalf = 0) or last two of every four lanes.
template <int kHalf>
struct InterleavedQuads {
  static constexpr int source(int lane, int lanes) {
    return lane / 4 * 4 + 2 * kHalf + lane % 4 / 2 + lane % 2 * lanes;
  }
};

template <int kHalf, class V>
PYDET_INLINE V interleave(V a, V b) {
  return shuffle<InterleavedQuads<kHalf>>(a, b);
}

// Four values from row(first), four more from row(first + 4), and so on.
template <class V, class Row>
PYDET_INLINE V load_quads(Row row, int first) {
  using S = std::remove_cv_t<std::remove_pointer_t<decltype(row(0))>>;
#ifdef PYDET_CONVERTS
  // Eight values from the rows `at` and `at` + 4.
  const auto two_quads = [&](int at) __attribute__((always_inline)) {
    if constexpr (sizeof(S) == 4) {
      return _mm256_loadu2_m128(reinterpret_cast<const float*>(row(at + 4)),
                                reinterpret_cast<const float*>(row(at)));
    } else {
      return _mm_unpacklo_epi64(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(row(at))),
                                _mm_loadl_epi64(reinterpret_cast<const __m128i*>(row(at + 4))));
    }
  };
#ifdef PYDET_AVX512
  const auto quads = join(two_quads(first), two_quads(first + 8));
#else
  const auto quads = two_quads(first);
#endif
  return load<V>(reinterpret_cast<const S*>(&quads));
#else
  if constexpr (kLanes<V> == 4) return load<V>(row(first));
  S quads[kLanes<V>];
  for (int lane = 0; lane < kLanes<V>; lane += 4) std::copy_n(row(first + lane), 4, quads + lane);
  return load<V>(quads);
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
  PYDET_INLINE Matrix from_row(int64_t row) const { return {at(row, 0), row_stride, column_stride}; }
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
