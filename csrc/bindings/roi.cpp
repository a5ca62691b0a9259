#include "bindings/roi_operands.h"

namespace pydet {
namespace {

Tensor roi_align(const Tensor& input, const Tensor& rois, double spatial_scale, int64_t pooled_height,
                 int64_t pooled_width, int64_t sampling_ratio, bool aligned, bool channels_last) {
  const RoiOperands operands =
      forward_operands({"input", input}, {"boxes", rois}, spatial_scale, pooled_height, pooled_width);
  RoiAlignForward problem{with_sampling(operands, sampling_ratio, aligned)};
  check_rows(problem);
  Backend backend(input);
  const Tensor pooled = materialize(backend, problem.pooled, channels_last);
  backend.solve(problem);
  return pooled;
}

Tensor roi_align_backward(const Tensor& grad, const Tensor& rois, int64_t batch, int64_t height,
                          int64_t width, double spatial_scale, int64_t sampling_ratio, bool aligned,
                          bool channels_last, bool deterministic) {
  const RoiOperands operands =
      backward_operands({"grad", grad}, {"boxes", rois}, spatial_scale, batch, height, width);
  RoiAlignBackward problem{with_sampling(operands, sampling_ratio, aligned), deterministic};
  check_rows(problem);
  Backend backend(grad);
  const Tensor gradient = materialize(backend, problem.map, channels_last);
  backend.solve(problem);
  return gradient;
}

std::tuple<Tensor, Tensor> roi_pool(const Tensor& input, const Tensor& rois, double spatial_scale,
                                    int64_t pooled_height, int64_t pooled_width, bool channels_last,
                                    bool with_argmax) {
  RoiPoolForward problem{
      {forward_operands({"input", input}, {"boxes", rois}, spatial_scale, pooled_height, pooled_width), {}}};
  check_rows(problem);
  Backend backend(input);
  const Tensor pooled = materialize(backend, problem.pooled, channels_last);
  const Result argmax = with_argmax
                            ? backend.result(DType::Int32, Sizes(problem.pooled.size, 4), channels_last)
                            : backend.result(DType::Int32, {int64_t{0}});
  if (with_argmax) problem.argmax = argmax.view;
  backend.solve(problem);
  return {pooled, argmax.tensor};
}

Tensor roi_pool_backward(const Tensor& grad_tensor, const Tensor& rois, const Tensor& argmax_tensor,
                         int64_t batch, int64_t height, int64_t width, double spatial_scale,
                         bool channels_last, bool deterministic) {
  const Argument grad("grad", grad_tensor), argmax("argmax", argmax_tensor);
  const RoiOperands operands = backward_operands(grad, {"boxes", rois}, spatial_scale, batch, height, width);
  argmax.require(argmax.has_shape({grad.size(0), grad.size(1), grad.size(2), grad.size(3)}), grad);
  argmax.require_device_of(grad);
  RoiPoolBackward problem{{operands, argmax.exactly(DType::Int32)}, deterministic};
  check_rows(problem);
  Backend backend(grad_tensor);
  const Tensor gradient = materialize(backend, problem.map, channels_last);
  backend.solve(problem);
  return gradient;
}

PYDET_SCHEMAS(library) {
  library.def(
      "roi_align(Tensor input, Tensor rois, float spatial_scale, int pooled_height, int pooled_width, int "
      "sampling_ratio, bool aligned, bool channels_last) -> Tensor");
  library.def(
      "roi_align_backward(Tensor grad, Tensor rois, SymInt batch, SymInt height, SymInt width, float "
      "spatial_scale, int sampling_ratio, bool aligned, bool channels_last, bool deterministic) -> Tensor");
  library.def(
      "roi_pool(Tensor input, Tensor rois, float spatial_scale, int pooled_height, int pooled_width, bool "
      "channels_last, bool with_argmax) -> (Tensor, Tensor)");
  library.def(
      "roi_pool_backward(Tensor grad, Tensor rois, Tensor argmax, SymInt batch, SymInt height, SymInt width, "
      "float spatial_scale, bool channels_last, bool deterministic) -> Tensor");
}

PYDET_KERNELS(library) {
  library.impl("roi_align", TORCH_BOX(&roi_align));
  library.impl("roi_align_backward", TORCH_BOX(&roi_align_backward));
  library.impl("roi_pool", TORCH_BOX(&roi_pool));
  library.impl("roi_pool_backward", TORCH_BOX(&roi_pool_backward));
}

}  // namespace
}  // namespace pydet
