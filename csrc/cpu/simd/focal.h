// The focal loss in stretches that stay in the first-level cache. Classes become targets only there.
#pragma once

#include "common/focal.h"
#include "cpu/simd/elementary.h"
#include "cpu/simd/transfer.h"

namespace pydet::cpu {
namespace {

template <class T>
class FocalStretch {
  using V = Vec<T>;

 public:
  static constexpr int64_t kSize = 1024;

  FocalStretch(const Focal& problem, int64_t number)
      : first(number * kSize), size(minimum(problem.size() - first, kSize)), problem_(problem) {}

  // The stretch of a contiguous view as whole vectors of T: in place if it can be, and else in `scratch`.
  const T* read(const View& view, T* scratch) const {
    if (size == kSize && view.dtype == (sizeof(T) == 4 ? DType::Float32 : DType::Float64))
      return view.as<T>() + first;
    with_storage_type(view.dtype, [&](auto stored) { copy(view.as<decltype(stored)>() + first, scratch); });
    std::fill(scratch + size, scratch + kSize, T(0));
    return scratch;
  }

  // Fills `values` with function(place, logits, decays, targets), and with 0 in ignored rows and past the
  // end.
  template <class Function>
  PYDET_INLINE void map(T* values, Function function) const {
    alignas(V) T logit_scratch[kSize], target_scratch[kSize];
    const T* const logits = read(problem_.logits, logit_scratch);
    const T* const targets =
        problem_.has_classes() ? one_hot(target_scratch) : read(problem_.targets, target_scratch);
    // Two short chains of dependent steps keep the processor busier than one long one.
    alignas(V) T decays[kSize];
    const T* const next =
        logits != logit_scratch && first + 2 * kSize <= problem_.size() ? logits + kSize : logits;
    for (int64_t i = 0; i < kSize; i += kLanes<V>) store(decays + i, decay_of(load<V>(logits + i)));
    for (int64_t i = 0; i < kSize; i += kLanes<V>) {
      __builtin_prefetch(next + i);
      store(values + i, function(i, load<V>(logits + i), load<V>(decays + i), load<V>(targets + i)));
    }
    std::fill(values + size, values + kSize, T(0));
    if (!problem_.has_classes()) return;
    for_each_row([&](int64_t begin, int64_t end, int64_t label) {
      if (label == kIgnoredRow)
        std::fill(values + maximum<int64_t>(begin, 0), values + minimum(end, size), T(0));
    });
  }

  // Calls fill(values) on the result itself if it can.
  template <class S, class Fill>
  PYDET_INLINE void write(S* result, Fill fill) const {
    alignas(V) T scratch[kSize];
    const bool in_place = std::is_same_v<S, T> && size == kSize;
    fill(in_place ? reinterpret_cast<T*>(result + first) : scratch);
    if (!in_place) copy(scratch, result + first);
  }

  const int64_t first, size;

 private:
  template <class From, class To>
  void copy(const From* from, To* to) const {
    int64_t i = 0;
    if constexpr (sizeof(From) <= 4 && sizeof(To) <= 4) {
      for (; i + kLanes<Vec<float>> <= size; i += kLanes<Vec<float>>)
        store(to + i, load<Vec<float>>(from + i));
    }
    for (; i < size; ++i) to[i] = To(Wide<To>(Wide<From>(from[i])));
  }

  // Calls visit(begin, end, class), with places that may lie outside the stretch.
  template <class Visit>
  PYDET_INLINE void for_each_row(Visit visit) const {
    const int64_t classes = problem_.logits.size[1];
    const int64_t* label = problem_.targets.as<int64_t>() + first / classes;
    for (int64_t begin = -(first % classes); begin < size; begin += classes)
      visit(begin, begin + classes, *label++);
  }

  const T* one_hot(T* targets) const {
    std::fill_n(targets, kSize, T(0));
    for_each_row([&](int64_t begin, int64_t, int64_t label) {
      if (label >= 0 && begin + label >= 0 && begin + label < size) targets[begin + label] = 1;
    });
    return targets;
  }

  const Focal& problem_;
};

// Calls body(stretch's number, stretch, rule).
template <class T, class Body>
void for_each_stretch(const Focal& problem, const Threads& threads, Body body) {
  threads.parallel_for(ceil_div(problem.size(), FocalStretch<T>::kSize), 16, [&](int64_t begin, int64_t end) {
    const FocalRule<Vec<T>> rule(problem);
    for (int64_t number = begin; number < end; ++number) body(number, FocalStretch<T>(problem, number), rule);
  });
}

template <class T>
void focal_forward(const FocalForward& problem, const Threads& threads) {
  using V = Vec<T>;
  using Stretch = FocalStretch<T>;
  T* const result = static_cast<T*>(problem.result);
  // A sum for each stretch, so that the total does not depend on the number of threads.
  std::vector<double> sums(problem.summed ? ceil_div(problem.size(), Stretch::kSize) : 0);
  for_each_stretch<T>(problem, threads,
                      [&](int64_t number, const Stretch& stretch, const FocalRule<V>& rule) {
                        const auto fill = [&](T* losses) {
                          stretch.map(losses, [rule](int64_t, V x, V e, V t) { return rule.loss(x, e, t); });
                        };
                        if (!problem.summed) return stretch.write(result, fill);
                        alignas(V) T losses[Stretch::kSize];
                        fill(losses);
                        V parts[4] = {};
                        for (int64_t i = 0; i < Stretch::kSize; i += 4 * kLanes<V>) {
                          for (int k = 0; k < 4; ++k)
                            parts[k] = parts[k] + load<V>(losses + i + k * kLanes<V>);
                        }
                        const V sum = (parts[0] + parts[1]) + (parts[2] + parts[3]);
                        for (int lane = 0; lane < kLanes<V>; ++lane) sums[number] += sum[lane];
                      });
  if (problem.summed) *result = T(std::accumulate(sums.begin(), sums.end(), 0.0));
}

template <class T>
void focal_backward(const FocalBackward& problem, const Threads& threads) {
  using V = Vec<T>;
  using Stretch = FocalStretch<T>;
  for_each_stretch<T>(problem, threads, [&](int64_t, const Stretch& stretch, const FocalRule<V>& rule) {
    alignas(V) T scratch[Stretch::kSize];
    if (problem.has_one_grad()) std::fill_n(scratch, Stretch::kSize, *problem.grad.as<T>());
    const T* const upstream = problem.has_one_grad() ? scratch : stretch.read(problem.grad, scratch);
    const auto fill = [&](T* gradients) __attribute__((noinline)) {
      stretch.map(gradients, [rule, upstream](int64_t i, V x, V e, V t) {
        return rule.derivative(x, e, t) * load<V>(upstream + i);
      });
    };
    with_storage_type(problem.result.dtype,
                      [&](auto stored) { stretch.write(problem.result.as<decltype(stored)>(), fill); });
  });
}

void run(const FocalForward& problem, const Threads& threads) {
  with_precision(problem.is_double(), [&](auto real) { focal_forward<decltype(real)>(problem, threads); });
}

void run(const FocalBackward& problem, const Threads& threads) {
  with_precision(problem.is_double(), [&](auto real) { focal_backward<decltype(real)>(problem, threads); });
}

}  // namespace
}  // namespace pydet::cpu
