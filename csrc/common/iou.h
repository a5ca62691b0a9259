// IoU matrices and their gradients.
#pragma once

#include "common/box_gradient.h"

namespace pydet {

struct BoxPairs {
  View boxes1;  // [B, N, 4], or 5 if rotated; those have only the plain kind, and no gradient
  View boxes2;  // [B, M, 4], likewise
  IouKind kind;
  BoxFormat format;
  double eps;

  PYDET_INLINE bool is_double() const { return boxes1.is_double() || boxes2.is_double(); }
};

struct IouForward : BoxPairs {
  void* result;  // [B, N, M], contiguous, in the arithmetic type
};

struct IouBackward : BoxPairs {
  View grad;     // [B, N, M], in the arithmetic type
  void* result;  // [B, N, 4], contiguous, in the arithmetic type: the gradient of boxes1
};

template <class T>
PYDET_INLINE T denominator_floor(const BoxPairs& pairs) {
  return maximum(T(pairs.eps), T(kTiny<T>));
}

}  // namespace pydet
