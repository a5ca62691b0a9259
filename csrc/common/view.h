// A tensor as the kernels see it: a pointer, an element type, sizes and strides.
#pragma once

#include <torch/headeronly/util/BFloat16.h>
#include <torch/headeronly/util/Half.h>

#include "common/scalar.h"

namespace pydet {

using Half = c10::Half;
using BFloat16 = c10::BFloat16;

enum class DType : int32_t { Float32, Float64, Half, BFloat16, Int32, Int64 };

// The type in which values stored as S are computed.
template <class S>
using Wide = std::conditional_t<std::is_same_v<S, double>, double, float>;

struct View {
  void* data = nullptr;  // null for an argument that was left out
  DType dtype = DType::Float32;
  int64_t size[4] = {1, 1, 1, 1};
  int64_t stride[4] = {0, 0, 0, 0};  // in elements

  PYDET_INLINE int64_t offset(int64_t i, int64_t j = 0, int64_t k = 0, int64_t l = 0) const {
    return i * stride[0] + j * stride[1] + k * stride[2] + l * stride[3];
  }

  template <class S>
  PYDET_INLINE S* as() const {
    return static_cast<S*>(data);
  }

  PYDET_INLINE bool is_double() const { return dtype == DType::Float64; }

  // One floating-point element of any type. Boxes and scores are read once and used many times, so a
  // branch here is cheaper than a kernel for every mix of types.
  template <class T>
  PYDET_INLINE T read(int64_t at) const {
    if (dtype == DType::Float32) return T(as<float>()[at]);
    if (dtype == DType::Float64) return T(as<double>()[at]);
    return T(dtype == DType::Half ? float(as<Half>()[at]) : float(as<BFloat16>()[at]));
  }
};

// How many of an image's padded rows are real. `counts` is [B], int64, and optional.
PYDET_INLINE int real_rows(const View& counts, int64_t image, int64_t rows) {
  return int(counts.data ? clamp<int64_t>(counts.as<int64_t>()[counts.offset(image)], 0, rows) : rows);
}

// These three are for views of shape [N, C, H, W].
PYDET_INLINE int64_t plane_size(const View& view) { return view.size[2] * view.size[3]; }
PYDET_INLINE int64_t element_count(const View& view) {
  return view.size[0] * view.size[1] * plane_size(view);
}

// Whether a plane's elements can be counted off with stride[3] alone.
PYDET_INLINE bool has_flat_planes(const View& view) {
  return view.size[2] == 1 || view.stride[2] == view.size[3] * view.stride[3];
}

// Calls `body` with a value of the floating-point type that `dtype` names.
template <class Body>
void with_storage_type(DType dtype, Body&& body) {
  if (dtype == DType::Float32) return body(float{});
  if (dtype == DType::Float64) return body(double{});
  if (dtype == DType::Half) return body(Half{});
  return body(BFloat16{});
}

// Calls `body` with a double or a float.
template <class Body>
void with_precision(bool is_double, Body&& body) {
  if (is_double) return body(double{});
  return body(float{});
}

}  // namespace pydet
