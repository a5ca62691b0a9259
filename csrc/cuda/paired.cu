// Overlaps pair by pair, a pair to a thread.
#include "common/paired.h"
#include "cuda/launch.cuh"

namespace pydet::cuda {
namespace {

constexpr int kThreads = 128;

template <class T>
__global__ void __launch_bounds__(kThreads) paired_kernel(PairedForward problem) {
  const int64_t pair = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (pair >= problem.size()) return;
  static_cast<T*>(problem.result)[pair] =
      problem.value(read_box<T>(problem.boxes1, 0, pair), read_box<T>(problem.boxes2, 0, pair));
}

template <class T>
__global__ void __launch_bounds__(kThreads) paired_gradient_kernel(PairedBackward problem) {
  const int64_t pair = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (pair >= problem.size()) return;
  const CornerGradient<T> by =
      problem.gradient(read_box<T>(problem.boxes1, 0, pair), read_box<T>(problem.boxes2, 0, pair),
                       problem.grad.as<T>()[problem.grad.offset(pair)]);
  static_cast<Quad<T>*>(problem.result)[pair] = {{by.x1, by.y1, by.x2, by.y2}};
}

template <class T>
__global__ void __launch_bounds__(kThreads) rotated_pair_kernel(PairedForward problem) {
  const int64_t pair = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (pair >= problem.size()) return;
  static_cast<T*>(problem.result)[pair] = problem.value(read_rotated_row<T>(problem.boxes1, 0, pair),
                                                        read_rotated_row<T>(problem.boxes2, 0, pair));
}

template <class T>
__global__ void __launch_bounds__(kThreads) rotated_pair_gradient_kernel(PairedBackward problem) {
  const int64_t pair = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (pair >= problem.size()) return;
  static_cast<RotatedRow<T>*>(problem.result)[pair] = problem.gradient(
      read_rotated_row<T>(problem.boxes1, 0, pair), read_rotated_row<T>(problem.boxes2, 0, pair),
      problem.grad.as<T>()[problem.grad.offset(pair)]);
}

}  // namespace

template <>
void solve(const PairedForward& problem, Context& context) {
  with_precision(problem.is_double(), [&](auto real) {
    using T = decltype(real);
    const auto kernel = problem.is_rotated() ? rotated_pair_kernel<T> : paired_kernel<T>;
    launch(context, kernel, ceil_div(problem.size(), kThreads), kThreads, problem);
  });
}

template <>
void solve(const PairedBackward& problem, Context& context) {
  with_precision(problem.is_double(), [&](auto real) {
    using T = decltype(real);
    const auto kernel = problem.is_rotated() ? rotated_pair_gradient_kernel<T> : paired_gradient_kernel<T>;
    launch(context, kernel, ceil_div(problem.size(), kThreads), kThreads, problem);
  });
}

}  // namespace pydet::cuda
