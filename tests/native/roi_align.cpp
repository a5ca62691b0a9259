#include "rois.h"

namespace pydet::test {
namespace {

struct Weight {
  int64_t pixel;
  double share;
};

// For each bin along one axis, the two neighbours of every sample that lands on the map.
template <class T>
std::vector<std::vector<Weight>> sample_axis(T low, T high, int64_t bins, int64_t extent,
                                             const RoiAlignOperands& options) {
  const T shift = options.aligned ? 0.5 : 0;
  const T start = low - shift, length = (high - shift) - start;
  const T bin_size = (options.aligned ? length : std::max<T>(length, 1)) / bins;
  const T samples = options.sampling_ratio > 0 ? options.sampling_ratio : std::ceil(bin_size);

  std::vector<std::vector<Weight>> weights(bins);
  if (samples > 1e12) return weights;  // too many to visit, and the map's share of them rounds to nothing
  for (int64_t bin = 0; bin < bins; ++bin) {
    for (int64_t sample = 0; sample < samples; ++sample) {
      const T position = (start + bin * bin_size) + (sample + T(0.5)) * bin_size / samples;
      if (position < -1 || position > extent) continue;
      const double inside = std::clamp<double>(position, 0, extent - 1), below = std::floor(inside);
      weights[bin].push_back({int64_t(below), (1 - (inside - below)) / samples});
      weights[bin].push_back({int64_t(std::ceil(inside)), (inside - below) / samples});
    }
  }
  return weights;
}

template <class T>
bool is_on_level(const Tensor& rois, int64_t row, const RoiOperands& level) {
  const auto side = [&](int64_t low) {
    return std::max<T>(T(rois.get({row, low + 2})) - T(rois.get({row, low})), 0);
  };
  return side(1) * side(2) >= level.least_area && side(1) * side(2) < level.most_area;
}

constexpr double kUntouched = 7;

template <class T>
void expect_both_passes(const RoiInputs& inputs, const RoiAlignOperands& options, const Tensor& pooled,
                        const Tensor& map_grad) {
  Tensor expected_grad = inputs.zeros_like_map();
  for (int64_t row = 0; row < pooled.size(0); ++row) {
    const auto image = int64_t(inputs.rois.get({row, 0}));
    const auto field = [&](int64_t column) { return inputs.coordinate<T>(row, column); };
    const bool on_level = is_on_level<T>(inputs.rois, row, options);
    const auto ys = sample_axis(field(2), field(4), pooled.size(2), inputs.map.size(2), options);
    const auto xs = sample_axis(field(1), field(3), pooled.size(3), inputs.map.size(3), options);

    for (int64_t channel = 0; channel < pooled.size(1); ++channel) {
      for (int64_t bin = 0; bin < pooled.size(2) * pooled.size(3); ++bin) {
        const Index at = {row, channel, bin / pooled.size(3), bin % pooled.size(3)};
        if (!on_level) {
          Trial::expect("another level's row", at, pooled.get(at), kUntouched);
          continue;
        }
        const double upstream = inputs.pooled_grad.get(at);
        double mean = 0;
        for (const Weight& y : ys[at[2]]) {
          for (const Weight& x : xs[at[3]]) {
            const Index pixel = {image, channel, y.pixel, x.pixel};
            mean += y.share * x.share * inputs.map.get(pixel);
            expected_grad.set(pixel, expected_grad.get(pixel) + y.share * x.share * upstream);
          }
        }
        Trial::expect("pooled", at, pooled.get(at), mean, inputs.tolerance(mean));
      }
    }
  }
  inputs.expect_map_grad(map_grad, expected_grad);
}

}  // namespace

void check_roi_align(Trial& trial) {
  RoiInputs inputs(trial);
  Tensor pooled = inputs.new_pooled(inputs.result_layout());
  pooled.fill([] { return kUntouched; });
  const auto areas = trial.chance(0.7) ? std::array{0.0, kInf}
                                       : trial.pick<std::array<double, 2>>({{0, 4}, {4, 50}, {50, kInf}});
  const RoiAlignOperands forward{
      {inputs.map.view(), pooled.view(), inputs.rois.view(), inputs.scale, areas[0], areas[1]},
      trial.pick({-1, 0, 1, 2, 2, 3}),
      trial.chance(0.5)};
  trial.solve(RoiAlignForward{forward});

  const Tensor map_grad = inputs.new_map(inputs.result_layout());
  RoiAlignBackward backward{forward, /*deterministic=*/true};
  backward.map = map_grad.view(), backward.pooled = inputs.pooled_grad.view();
  trial.solve(backward);

  with_precision(forward.map.is_double(),
                 [&](auto real) { expect_both_passes<decltype(real)>(inputs, forward, pooled, map_grad); });
}

}  // namespace pydet::test
