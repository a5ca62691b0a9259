#include "rois.h"

namespace pydet::test {
namespace {

// The pixels [first, second) of one bin along one axis.
template <class T>
std::pair<int64_t, int64_t> bin_pixels(T low, T high, int64_t bin, int64_t bins, int64_t extent) {
  const int64_t start = std::llround(low), length = std::max<int64_t>(std::llround(high) - start + 1, 1);
  const T bin_size = T(length) / bins;
  return {std::clamp<int64_t>(start + int64_t(std::floor(bin * bin_size)), 0, extent),
          std::clamp<int64_t>(start + int64_t(std::ceil((bin + 1) * bin_size)), 0, extent)};
}

struct Maximum {
  double value;
  int64_t pixel;
};

template <class T>
Maximum naive_maximum(const RoiInputs& inputs, Index at) {
  const Tensor &map = inputs.map, &bins = inputs.pooled_grad;
  const auto field = [&](int64_t column) { return inputs.coordinate<T>(at[0], column); };
  const auto [top, bottom] = bin_pixels(field(2), field(4), at[2], bins.size(2), map.size(2));
  const auto [left, right] = bin_pixels(field(1), field(3), at[3], bins.size(3), map.size(3));
  if (top >= bottom || left >= right) return {0, -1};

  const auto image = int64_t(inputs.rois.get({at[0], 0}));
  Maximum best{-kInf, -1};
  for (int64_t y = top; y < bottom; ++y) {
    for (int64_t x = left; x < right; ++x) {
      const double value = map.get({image, at[1], y, x});
      if (value > best.value) best = {value, y * map.size(3) + x};
    }
  }
  return best;
}

}  // namespace

void check_roi_pool(Trial& trial) {
  RoiInputs inputs(trial);
  if (trial.chance(0.3))
    inputs.map.fill([&] { return trial.pick({kNan, -kInf, kInf, -1.0, 0.0, 1.0, 1.0}); });
  const Layout layout = inputs.result_layout();
  const Tensor pooled = inputs.new_pooled(layout), argmax = inputs.new_argmax(layout);
  const Tensor pooled_alone = inputs.new_pooled(inputs.result_layout());
  const Tensor map_grad = inputs.new_map(inputs.result_layout());
  const auto operands = [&](const Tensor& map, const Tensor& bins, const View& where) {
    return RoiPoolOperands{{map.view(), bins.view(), inputs.rois.view(), inputs.scale}, where};
  };
  trial.solve(RoiPoolForward{operands(inputs.map, pooled, argmax.view())});
  trial.solve(RoiPoolForward{operands(inputs.map, pooled_alone, View{})});
  trial.solve(RoiPoolBackward{operands(map_grad, inputs.pooled_grad, argmax.view()), /*deterministic=*/true});

  Tensor expected_grad = inputs.zeros_like_map();
  pooled.for_each_index([&](Index at) {
    const Maximum best =
        inputs.map.view().is_double() ? naive_maximum<double>(inputs, at) : naive_maximum<float>(inputs, at);
    Trial::expect("pooled", at, pooled.get(at), best.value);
    Trial::expect("pooled without argmax", at, pooled_alone.get(at), best.value);
    Trial::expect("argmax", at, argmax.get(at), best.pixel);
    if (best.pixel < 0) return;
    const int64_t width = inputs.map.size(3);
    const Index pixel = {int64_t(inputs.rois.get({at[0], 0})), at[1], best.pixel / width, best.pixel % width};
    expected_grad.set(pixel, expected_grad.get(pixel) + inputs.pooled_grad.get(at));
  });
  inputs.expect_map_grad(map_grad, expected_grad);
}

}  // namespace pydet::test
