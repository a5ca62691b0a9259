// The focal loss, a few elements to a thread. Sums go through the blocks in a fixed order.
#include "common/focal.h"
#include "cuda/launch.cuh"

namespace pydet::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPerBlock = 8 * kThreads;

// Calls visit(element, function(logit, target)) for this thread's elements. A bad class gives NaN.
template <class T, class Function, class Visit>
PYDET_DEVICE void for_each_element(const Focal& problem, Function function, Visit visit) {
  const int64_t first = int64_t(blockIdx.x) * kPerBlock + threadIdx.x, classes = problem.logits.size[1];
  const int64_t end = minimum(int64_t(blockIdx.x + 1) * kPerBlock, problem.size());
  const int64_t row_step = kThreads / classes, column_step = kThreads % classes;
  for (int64_t at = first, row = first / classes, column = first % classes; at < end; at += kThreads) {
    const int64_t label = problem.has_classes() ? problem.targets.as<int64_t>()[row] : int64_t(kNoClass);
    const T target = problem.has_classes() ? T(label == column) : problem.targets.read<T>(at);
    const T value = label == kIgnoredRow ? T(0) : function(problem.logits.read<T>(at), target);
    visit(at, label < kIgnoredRow || label >= classes ? std::numeric_limits<T>::quiet_NaN() : value);
    row += row_step, column += column_step;
    if (column >= classes) ++row, column -= classes;
  }
}

// Only the first thread gets it.
PYDET_DEVICE double block_sum(double value) {
  __shared__ double of_warp[kThreads / kWarp];
  value = warp_sum(value);
  if (lane_index() == 0) of_warp[warp_index()] = value;
  __syncthreads();
  for (int warp = 1; threadIdx.x == 0 && warp < kThreads / kWarp; ++warp) value += of_warp[warp];
  return value;
}

// With `sums`, it writes one for each block in place of the losses.
template <class T>
__global__ void __launch_bounds__(kThreads) focal_kernel(FocalForward problem, double* sums) {
  const FocalRule<T> rule(problem);
  T sum = 0;
  for_each_element<T>(
      problem, [&](T x, T t) { return rule.loss(x, decay_of(x), t); },
      [&](int64_t at, T loss) { sums ? sum += loss : static_cast<T*>(problem.result)[at] = loss; });
  if (!sums) return;
  const double total = block_sum(sum);
  if (threadIdx.x == 0) sums[blockIdx.x] = total;
}

template <class T>
__global__ void __launch_bounds__(kThreads) total_kernel(const double* sums, int64_t count, T* result) {
  double sum = 0;
  for (int64_t i = threadIdx.x; i < count; i += kThreads) sum += sums[i];
  sum = block_sum(sum);
  if (threadIdx.x == 0) *result = T(sum);
}

template <class T, class S>
__global__ void __launch_bounds__(kThreads) focal_gradient_kernel(FocalBackward problem) {
  const FocalRule<T> rule(problem);
  for_each_element<T>(
      problem, [&](T x, T t) { return rule.derivative(x, decay_of(x), t); },
      [&](int64_t at, T slope) {
        problem.result.as<S>()[at] =
            S(Wide<S>(slope * problem.grad.as<T>()[problem.has_one_grad() ? 0 : at]));
      });
}

}  // namespace

template <>
void solve(const FocalForward& problem, Context& context) {
  with_precision(problem.is_double(), [&](auto real) {
    using T = decltype(real);
    const int64_t blocks = ceil_div(problem.size(), kPerBlock);
    double* const sums = problem.summed ? context.allocate<double>(blocks) : nullptr;
    launch(context, focal_kernel<T>, blocks, kThreads, problem, sums);
    if (problem.summed)
      launch(context, total_kernel<T>, 1, kThreads, sums, blocks, static_cast<T*>(problem.result));
  });
}

template <>
void solve(const FocalBackward& problem, Context& context) {
  with_storage_type(problem.result.dtype, [&](auto stored) {
    using S = decltype(stored);
    const auto kernel =
        problem.is_double() ? focal_gradient_kernel<double, S> : focal_gradient_kernel<Wide<S>, S>;
    launch(context, kernel, ceil_div(problem.size(), kPerBlock), kThreads, problem);
  });
}

}  // namespace pydet::cuda
