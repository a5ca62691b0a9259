// RoIAlign over a feature pyramid. Each level takes its own RoIs from the one list and writes their rows of
// the one result, so nothing is gathered, scattered or counted on the host.
#include "bindings/roi_operands.h"

namespace pydet {
namespace {

class Levels {
 public:
  Levels(size_t count, const std::vector<double>& spatial_scales, const std::vector<double>& area_bounds)
      : bounds_(area_bounds) {
    if (count == 0) refuse("x must have at least one feature map");
    if (spatial_scales.size() != count || bounds_.size() != count - 1) {
      refuse("there must be a scale for each of the ", count,
             " feature maps and an area bound between each two, got ", spatial_scales.size(), " and ",
             bounds_.size());
    }
    for (size_t level = 0; level < count; ++level) {
      if (!(least_area(level) <= most_area(level)))
        refuse("area_bounds must rise from 0, got ", most_area(level), " after ", least_area(level));
    }
  }

  RoiOperands restrict(RoiOperands operands, size_t level) const {
    operands.least_area = least_area(level), operands.most_area = most_area(level);
    return operands;
  }

 private:
  double least_area(size_t level) const { return level == 0 ? 0 : bounds_[level - 1]; }
  double most_area(size_t level) const {
    return level == bounds_.size() ? kInfinity<double> : bounds_[level];
  }

  const std::vector<double>& bounds_;
};

Tensor multiscale_roi_align(std::vector<Tensor> inputs, const Tensor& rois,
                            std::vector<double> spatial_scales, std::vector<double> area_bounds,
                            int64_t pooled_height, int64_t pooled_width, int64_t sampling_ratio, bool aligned,
                            bool channels_last) {
  const Levels levels(inputs.size(), spatial_scales, area_bounds);
  std::vector<RoiAlignForward> problems;
  const Argument finest("x", inputs[0]);
  for (size_t level = 0; level < inputs.size(); ++level) {
    const Argument input("x", inputs[level]);
    input.require(finest.dim() == 4 && input.has_shape({finest.size(0), finest.size(1), kAny, kAny}),
                  "[N, C, H, W] with one N and C at every level; the first is ", finest);
    input.exactly(finest.floats().dtype);
    const RoiOperands operands =
        forward_operands(input, {"boxes", rois}, spatial_scales[level], pooled_height, pooled_width);
    if (level == 0) check_rows(operands);
    problems.push_back({with_sampling(levels.restrict(operands, level), sampling_ratio, aligned)});
  }

  View pooled = problems[0].pooled;
  const Tensor result = materialize(Backend(rois), pooled, channels_last);
  for (RoiAlignForward& problem : problems) {
    problem.pooled = pooled;
    Backend(rois).solve(problem);  // one for each level, so that its workspace is free for the next
  }
  return result;
}

std::vector<Tensor> multiscale_roi_align_backward(const Tensor& grad, const Tensor& rois, int64_t batch,
                                                  std::vector<int64_t> heights, std::vector<int64_t> widths,
                                                  std::vector<double> spatial_scales,
                                                  std::vector<double> area_bounds, int64_t sampling_ratio,
                                                  bool aligned, bool channels_last, bool deterministic) {
  const Levels levels(heights.size(), spatial_scales, area_bounds);
  if (widths.size() != heights.size())
    refuse("widths must be as long as heights, ", heights.size(), ", got ", widths.size());
  std::vector<Tensor> gradients;
  for (size_t level = 0; level < heights.size(); ++level) {
    const RoiOperands operands = backward_operands({"grad", grad}, {"boxes", rois}, spatial_scales[level],
                                                   batch, heights[level], widths[level]);
    if (level == 0) check_rows(operands);
    RoiAlignBackward problem{with_sampling(levels.restrict(operands, level), sampling_ratio, aligned),
                             deterministic};
    Backend backend(grad);
    gradients.push_back(materialize(backend, problem.map, channels_last));
    backend.solve(problem);
  }
  return gradients;
}

PYDET_SCHEMAS(library) {
  library.def(
      "multiscale_roi_align(Tensor[] inputs, Tensor rois, float[] spatial_scales, float[] area_bounds, int "
      "pooled_height, int pooled_width, int sampling_ratio, bool aligned, bool channels_last) -> Tensor");
  library.def(
      "multiscale_roi_align_backward(Tensor grad, Tensor rois, SymInt batch, SymInt[] heights, SymInt[] "
      "widths, float[] spatial_scales, float[] area_bounds, int sampling_ratio, bool aligned, bool "
      "channels_last, bool deterministic) -> Tensor[]");
}

PYDET_KERNELS(library) {
  library.impl("multiscale_roi_align", TORCH_BOX(&multiscale_roi_align));
  library.impl("multiscale_roi_align_backward", TORCH_BOX(&multiscale_roi_align_backward));
}

}  // namespace
}  // namespace pydet
