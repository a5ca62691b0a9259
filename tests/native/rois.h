// Random operands for both RoI operators.
#pragma once

#include "common/roi.h"
#include "trial.h"

namespace pydet::test {

class RoiInputs {
 public:
  explicit RoiInputs(Trial& trial)
      : trial_(trial),
        dtype_(trial.dtype()),
        sizes_(pick_sizes(trial)),
        scale(trial.pick({1.0, 0.25, 0.3})),
        map(trial.input(dtype_, sizes_.map)),
        rois(trial.input(trial.dtype(), {sizes_.pooled[0], 5})),
        pooled_grad(trial.input(dtype_, sizes_.pooled)) {
    map.fill([&] { return trial.uniform(-1, 1); });
    pooled_grad.fill([&] { return trial.uniform(-1, 1); });
    for (int64_t row = 0; row < rois.size(0); ++row) {
      rois.set({row, 0}, trial.below(map.size(0)));
      draw_side(row, 1, map.size(3) / scale);
      draw_side(row, 2, map.size(2) / scale);
    }
  }

  Layout result_layout() { return trial_.pick({Layout::Contiguous, Layout::ChannelsLast}); }
  Tensor new_pooled(Layout layout) const { return Tensor(dtype_, sizes_.pooled, layout); }
  Tensor new_argmax(Layout layout) const { return Tensor(DType::Int32, sizes_.pooled, layout); }
  Tensor new_map(Layout layout) const { return Tensor(dtype_, sizes_.map, layout); }
  Tensor zeros_like_map() const {
    Tensor zeros(DType::Float64, sizes_.map);
    zeros.fill([] { return 0; });
    return zeros;
  }

  // Field `column` of a row of `rois`, in the map's pixels.
  template <class T>
  T coordinate(int64_t row, int64_t column) const {
    return T(rois.get({row, column})) * T(scale);
  }

  // Allows for sums in the arithmetic type and one rounding to the stored type.
  double tolerance(double expected) const {
    const double rounding = dtype_ == DType::Half ? 0x1p-11 : dtype_ == DType::BFloat16 ? 0x1p-8 : 0;
    return (dtype_ == DType::Float64 ? 1e-10 : 3e-5) * (1 + std::abs(expected)) +
           rounding * std::abs(expected);
  }

  void expect_map_grad(const Tensor& found, const Tensor& expected) const {
    found.for_each_index([&](Index at) {
      Trial::expect("gradient", at, found.get(at), expected.get(at), tolerance(expected.get(at)));
    });
  }

 private:
  struct Sizes {
    std::vector<int64_t> map, pooled;
  };

  static Sizes pick_sizes(Trial& trial) {
    const int64_t channels = trial.pick({0, 1, 1, 2, 3, 4, 7, 8, 9, 16, 17, 31, 33, 67});
    const int64_t rois = trial.pick({0, 1, 2, 5, 5, channels > 9 ? 19 : 70});
    const auto extent = [&] { return trial.pick<int64_t>({1, 2, 5, 9, 16, channels > 9 ? 11 : 37}); };
    const auto bins = [&] { return trial.pick<int64_t>({1, 2, 3, 7}); };
    if (trial.chance(0.02)) return {{2, 72, 12, 13}, {40, 72, 7, 7}};  // enough for several threads
    return {{trial.pick({1, 3}), channels, extent(), extent()}, {rois, channels, bins(), bins()}};
  }

  // Mostly inside the image or across its edge; otherwise empty, inverted, far away or huge.
  void draw_side(int64_t row, int64_t column, double extent) {
    double low = trial_.uniform(-0.3, 1) * extent, high = low + trial_.uniform(0, 0.8) * extent;
    if (trial_.chance(0.2)) low = std::round(low), high = std::round(high);
    if (trial_.chance(0.15)) {
      const double huge = rois.view().dtype == DType::Half ? 6e4 : trial_.pick({3e3, 1e15});
      const auto ends = trial_.pick<std::array<double, 2>>(
          {{low, low}, {high, low}, {huge, huge}, {-huge, -huge}, {-huge, huge}, {low, huge}, {huge, -huge}});
      low = ends[0], high = ends[1];
    }
    rois.set({row, column}, low);
    rois.set({row, column + 2}, high);
  }

  Trial& trial_;
  const DType dtype_;
  const Sizes sizes_;

 public:
  const double scale;
  Tensor map, rois, pooled_grad;
};

}  // namespace pydet::test
