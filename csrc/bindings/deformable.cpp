#include "common/deformable.h"

#include "bindings/backend.h"

namespace pydet {
namespace {

using Integers = std::vector<int64_t>;

void set_levels(Deformable& problem, const Integers& heights, const Integers& widths,
                const Integers& level_points) {
  const size_t count = heights.size();
  if (count < 1 || count > Deformable::kMostLevels || widths.size() != count)
    refuse("level_shapes must have 1 to ", Deformable::kMostLevels, " levels, got ", count);
  if (level_points.size() != count)
    refuse("locations must have points on each of the ", count, " levels, got ", level_points.size());
  int64_t pixels = 0, points = 0;
  for (size_t level = 0; level < count; ++level) {
    const int64_t height = heights[level], width = widths[level];
    if (std::min(height, width) < 1 || std::max(height, width) > Deformable::kLongestSide)
      refuse("level_shapes must have sides from 1 to 2^24, got ", height, " x ", width);
    if (level_points[level] < 0 || level_points[level] > problem.points)
      refuse("level_points must be from 0 to ", problem.points, ", got ", level_points[level]);
    points += level_points[level];
    problem.levels[level] = {int32_t(height), int32_t(width), int32_t(pixels), int32_t(points)};
    pixels += height * width;
  }
  if (pixels != problem.value.size[1] || pixels > kLargestInt32)
    refuse("level_shapes must have the ", problem.value.size[1], " pixels of value, fewer than 2^31, got ",
           pixels);
  if (points != problem.points)
    refuse("level_points must add up to the ", problem.points, " points of a head, got ", points);
}

// The tensors are contiguous.
Deformable checked_deformable(const Argument& value, const Argument& locations, const Argument& weights,
                              const Integers& heights, const Integers& widths, const Integers& level_points) {
  value.require(value.dim() == 4, "[B, S, heads, D]");
  weights.require(weights.has_shape({value.size(0), kAny, value.size(2), kAny}) && weights.size(3) < 1 << 30,
                  "[B, Q, heads, points] to go with value of shape ", value);
  locations.require(
      locations.has_shape({weights.size(0), weights.size(1), weights.size(2), weights.size(3), 2}),
      "[B, Q, heads, points, 2] to go with weights of shape ", weights);
  locations.require_device_of(value), weights.require_device_of(value);
  const DType dtype = arithmetic_type(value.floats());
  Deformable problem{value.floats(),  locations.data(dtype),    weights.data(dtype),
                     weights.size(1), int32_t(weights.size(3)), {}};
  set_levels(problem, heights, widths, level_points);
  return problem;
}

Tensor deformable_attention(const Tensor& any_value, const Tensor& any_locations, const Tensor& any_weights,
                            Integers heights, Integers widths, Integers level_points) {
  const Tensor value = dense(any_value), locations = dense(any_locations), weights = dense(any_weights);
  const Deformable operands = checked_deformable({"value", value}, {"locations", locations},
                                                 {"weights", weights}, heights, widths, level_points);
  Backend backend(value);
  const Result result = backend.result(operands.value.dtype,
                                       {operands.value.size[0], operands.queries, operands.pixel_stride()});
  if (result.tensor.numel() > 0) backend.solve(DeformableForward{operands, result.view.data});
  return result.tensor;
}

// The gradient of the locations is [B, Q, heads, 2 * points].
std::tuple<Tensor, Tensor, Tensor> deformable_attention_backward(
    const Tensor& any_grad, const Tensor& any_value, const Tensor& any_locations, const Tensor& any_weights,
    Integers heights, Integers widths, Integers level_points, bool deterministic) {
  const Tensor value = dense(any_value), locations = dense(any_locations), weights = dense(any_weights);
  const Deformable operands = checked_deformable({"value", value}, {"locations", locations},
                                                 {"weights", weights}, heights, widths, level_points);
  const Tensor dense_grad = dense(any_grad);
  const Argument grad("grad", dense_grad);
  const int64_t images = operands.value.size[0];
  grad.require(grad.has_shape({images, operands.queries, operands.pixel_stride()}), "[B, Q, heads * D]");
  grad.require_device_of({"value", value});

  Backend backend(value);
  const DType dtype = arithmetic_type(operands);
  const Result by_value = backend.result(dtype, value.sizes()),
               by_weights = backend.result(dtype, weights.sizes());
  const Result by_locations =
      backend.result(dtype, {images, operands.queries, operands.heads(), 2 * int64_t(operands.points)});
  backend.solve(DeformableBackward{operands, grad.data(operands.value.dtype), deterministic,
                                   by_value.view.data, by_locations.view.data, by_weights.view.data});
  return {by_value.tensor, by_locations.tensor, by_weights.tensor};
}

PYDET_SCHEMAS(library) {
  library.def(
      "deformable_attention(Tensor value, Tensor locations, Tensor weights, SymInt[] heights, SymInt[] "
      "widths, SymInt[] level_points) -> Tensor");
  library.def(
      "deformable_attention_backward(Tensor grad, Tensor value, Tensor locations, Tensor weights, SymInt[] "
      "heights, SymInt[] widths, SymInt[] level_points, bool deterministic) -> (Tensor, Tensor, Tensor)");
}

PYDET_KERNELS(library) {
  library.impl("deformable_attention", TORCH_BOX(&deformable_attention));
  library.impl("deformable_attention_backward", TORCH_BOX(&deformable_attention_backward));
}

}  // namespace
}  // namespace pydet
