// One run of one kernel on seeded random input.
#pragma once

#include <initializer_list>
#include <random>

#include "cpu/kernels.h"
#include "tensor.h"

namespace pydet::test {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInf = std::numeric_limits<double>::infinity();

class Trial {
 public:
  explicit Trial(int seed) : engine_(seed) {}

  // Not the standard distributions, whose values differ between libraries.
  double uniform(double low, double high) { return low + (high - low) * (engine_() * 0x1p-32); }
  int64_t below(int64_t end) { return engine_() % end; }
  bool chance(double probability) { return uniform(0, 1) < probability; }

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }

  DType dtype() {
    return pick({DType::Float32, DType::Float32, DType::Float64, DType::Half, DType::BFloat16});
  }

  // A tensor to be filled, in any layout that a caller might pass.
  Tensor input(DType dtype, const std::vector<int64_t>& sizes) {
    const Layout usual = sizes.size() == 4 && chance(0.5) ? Layout::ChannelsLast : Layout::Contiguous;
    return Tensor(dtype, sizes, pick({usual, usual, usual, Layout::Transposed, Layout::EveryOtherElement}));
  }

  // Runs the kernel on one, two or three threads.
  template <class Problem>
  void solve(const Problem& problem) {
    cpu::solve(problem, some_threads());
  }
  cpu::Threads some_threads();

  // Throws std::runtime_error unless `found` is within `tolerance` of `expected`.
  static void expect(const char* what, Index at, double found, double expected, double tolerance = 0);

 private:
  std::mt19937 engine_;
};

void check_iou(Trial& trial);
void check_iou_backward(Trial& trial);
void check_nms(Trial& trial);
void check_nms_of_many(Trial& trial);
void check_merging(Trial& trial);
void check_soft_nms(Trial& trial);
void check_rotated_iou(Trial& trial);
void check_rotated_nms(Trial& trial);
void check_matching(Trial& trial);
void check_assignment(Trial& trial);
void check_linear_assignment(Trial& trial);
void check_paired_iou(Trial& trial);
void check_focal_loss(Trial& trial);
void check_deformable_attention(Trial& trial);
void check_roi_align(Trial& trial);
void check_roi_pool(Trial& trial);

}  // namespace pydet::test
