#include "common/deformable.h"

#include "trial.h"

namespace pydet::test {

// Each pixel's weight is a tent around it, so the loops need no corners and no case for the border.
void check_deformable_attention(Trial& trial) {
  const int64_t images = trial.pick({1, 2}), queries = trial.pick({0, 1, 40}), heads = trial.pick({1, 3});
  const int64_t channels = trial.pick({1, 7, 16, 32, 53});
  Deformable problem{};
  int32_t pixels = 0;
  for (int level = 0, levels = 1 + int(trial.below(3)); level < levels; ++level) {
    const int32_t height = 1 + int32_t(trial.below(3)), width = 1 + int32_t(trial.below(4));
    problem.points += trial.pick({1, 4, 9});
    problem.levels[level] = {height, width, pixels, problem.points};
    pixels += height * width;
  }
  const DType stored = trial.dtype(), real = stored == DType::Float64 ? stored : DType::Float32;
  const std::vector<int64_t> of_maps{images, pixels, heads, channels},
      of_rows{images, queries, heads, channels};
  const std::vector<int64_t> of_points{images, queries, heads, problem.points};
  const std::vector<int64_t> of_locations{images, queries, heads, 2 * problem.points};
  Tensor value(stored, of_maps), grad(stored, of_rows), locations(real, of_locations),
      weights(real, of_points);
  for (Tensor* tensor : {&value, &grad, &weights}) tensor->fill([&] { return trial.uniform(-1, 1); });
  // Never on a pixel's centre, where the slope jumps.
  locations.fill(
      [&] { return trial.chance(0.05) ? trial.pick({kNan, kInf, -1e30}) : (trial.below(48) - 11.5) / 24; });
  problem.value = value.view(), problem.queries = queries;
  problem.locations = locations.view().data, problem.weights = weights.view().data;
  const Tensor result(stored, of_rows), by_value(real, of_maps);
  const Tensor by_locations(real, of_locations), by_weights(real, of_points);
  trial.solve(DeformableForward{problem, result.view().data});
  trial.solve(DeformableBackward{problem, grad.view().data, true, by_value.view().data,
                                 by_locations.view().data, by_weights.view().data});

  Tensor sums(DType::Float64, of_rows), value_sums(DType::Float64, of_maps);
  sums.fill([] { return 0; }), value_sums.fill([] { return 0; });
  weights.for_each_index([&](Index at) {
    const auto [image, query, head, point] = at;
    const Deformable::Level level = problem.level_of(int(point));
    const Index at_x{image, query, head, 2 * point}, at_y{image, query, head, 2 * point + 1};
    double by_x = 0, by_y = 0, by_weight = 0;
    for (int pixel = 0; pixel < level.height * level.width; ++pixel) {
      const double dx = locations.get(at_x) * level.width - 0.5 - pixel % level.width;
      const double dy = locations.get(at_y) * level.height - 0.5 - pixel / level.width;
      if (!(std::abs(dx) < 1 && std::abs(dy) < 1)) continue;
      const double across = 1 - std::abs(dx), down = 1 - std::abs(dy), weight = weights.get(at);
      for (int64_t channel = 0; channel < channels; ++channel) {
        const Index row{image, query, head, channel}, source{image, level.first_pixel + pixel, head, channel};
        const double product = value.get(source) * grad.get(row);
        sums.set(row, sums.get(row) + weight * across * down * value.get(source));
        value_sums.set(source, value_sums.get(source) + weight * across * down * grad.get(row));
        by_weight += across * down * product;
        by_x -= std::copysign(level.width, dx) * down * weight * product;
        by_y -= std::copysign(level.height, dy) * across * weight * product;
      }
    }
    Trial::expect("gradient of a weight", at, by_weights.get(at), by_weight, 1e-4);
    Trial::expect("gradient of x", at, by_locations.get(at_x), by_x, 1e-4);
    Trial::expect("gradient of y", at, by_locations.get(at_y), by_y, 1e-4);
  });
  const double rounding = stored == real ? 1e-4 : 3e-2;
  sums.for_each_index([&](Index at) { Trial::expect("result", at, result.get(at), sums.get(at), rounding); });
  value.for_each_index([&](Index at) {
    Trial::expect("gradient of a value", at, by_value.get(at), value_sums.get(at), 1e-4);
  });
}

}  // namespace pydet::test
