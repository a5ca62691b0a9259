// The sigmoid focal loss (Lin et al., 2017) and its derivative, from e^-|x| so that nothing overflows or
// cancels.
#pragma once

#include "common/view.h"

namespace pydet {

// In place of a row's class.
constexpr int64_t kNoClass = -1, kIgnoredRow = -2;

// 0 whenever `weight` is, even if `value` is infinite.
template <class V>
PYDET_INLINE V weighted(V weight, V value) {
  return select(weight == V(0), V(0), weight * value);
}

template <class V>
PYDET_INLINE V decay_of(V logit) {
  return exp_of(V(0) - magnitude(logit));
}

// What the loss and its derivative share, for a logit x, e = decay_of(x) and a target t.
template <class V>
struct FocalTerms {
  V p, q;  // sigmoid(x) and 1 - sigmoid(x)
  V cross_entropy;
  V miss;  // 1 - p_t

  PYDET_INLINE FocalTerms(V x, V e, V t) {
    const V large = V(1) / (V(1) + e), small = e * large;
    const auto is_negative = x < V(0);
    p = select(is_negative, small, large), q = select(is_negative, large, small);
    cross_entropy = log1p_of(e) + weighted(select(is_negative, t, V(1) - t), magnitude(x));
    miss = p * (V(1) - t) + q * t;
  }
};

struct Focal {
  View logits;   // [R, C], contiguous
  View targets;  // the same in any floating-point type, or the classes [R] in int64
  double alpha;  // no weighting if negative
  double gamma;

  PYDET_INLINE bool is_double() const { return logits.is_double() || targets.is_double(); }
  PYDET_INLINE bool has_classes() const { return targets.dtype == DType::Int64; }
  PYDET_INLINE int64_t size() const { return logits.size[0] * logits.size[1]; }
};

// The options in the arithmetic type.
template <class V>
struct FocalRule {
  V negative_weight, weight_gap, gamma;
  bool is_square, is_plain;

  PYDET_INLINE explicit FocalRule(const Focal& problem)
      : negative_weight(Element<V>(problem.alpha < 0 ? 1 : 1 - problem.alpha)),
        weight_gap(Element<V>(problem.alpha < 0 ? 0 : 2 * problem.alpha - 1)),
        gamma(Element<V>(problem.gamma)),
        is_square(problem.gamma == 2),
        is_plain(problem.gamma == 0) {}

  PYDET_INLINE V modulation(V miss) const {
    if (is_square) return miss * miss;
    if (is_plain) return V(1);
    return select(miss < V(kTiny<V>), V(0), exp_of(gamma * log_of(clamp(miss, V(kTiny<V>), V(1)))));
  }

  PYDET_INLINE V loss(V x, V e, V t) const {
    const FocalTerms<V> terms(x, e, t);
    const V loss = weighted(negative_weight + weight_gap * t, modulation(terms.miss) * terms.cross_entropy);
    return select(x == x, loss, x);
  }

  PYDET_INLINE V derivative(V x, V e, V t) const {
    const FocalTerms<V> terms(x, e, t);
    const V error = terms.p * (V(1) - t) - terms.q * t;
    const V growth = gamma * ((V(1) - t) - t) * weighted(terms.p * terms.q, terms.cross_entropy);
    const V slope = is_square ? terms.miss * (terms.miss * error + growth)
                              : modulation(terms.miss) * (error + growth / maximum(terms.miss, V(kTiny<V>)));
    return (negative_weight + weight_gap * t) * slope;
  }
};

struct FocalForward : Focal {
  bool summed;
  void* result;  // [R, C] or one number, in the arithmetic type
};

struct FocalBackward : Focal {
  View grad;    // in the arithmetic type: [R, C], contiguous, or with strides of 0 one number for all
  View result;  // [R, C], contiguous, in the logits' type

  PYDET_INLINE bool has_one_grad() const { return grad.stride[0] == 0 && grad.stride[1] == 0; }
};

}  // namespace pydet
