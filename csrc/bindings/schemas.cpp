// The operators' signatures. They belong to the CPU library, which is always loaded, and loaded first.
// Modes are integers because torch before 2.14 leaks memory for each string argument.
#ifndef PYDET_CUDA

#include "bindings/backend.h"

namespace pydet {
namespace {

int64_t instruction_set() { return int64_t(cpu::instruction_set()); }

STABLE_TORCH_LIBRARY(pydet, library) {
  library.def("instruction_set() -> int");
  library.def("box_iou(Tensor boxes1, Tensor boxes2, int kind, int format, float eps) -> Tensor");
  library.def("box_iou.inference(Tensor boxes1, Tensor boxes2, int kind, int format, float eps) -> Tensor");
  library.def(
      "box_iou_backward(Tensor grad, Tensor boxes1, Tensor boxes2, int kind, int format, float eps) -> "
      "Tensor");
  library.def(
      "nms(Tensor boxes, Tensor scores, Tensor? labels, float iou_threshold, int format=0, int overlap=0) -> "
      "Tensor");
  library.def(
      "soft_nms_scores(Tensor boxes, Tensor scores, Tensor? labels, bool gaussian, float sigma, float "
      "iou_threshold, float score_threshold) -> Tensor");
  library.def(
      "nms_padded(Tensor boxes, Tensor scores, Tensor? labels, float iou_threshold, float? score_threshold, "
      "int max_det) -> (Tensor, Tensor, Tensor)");
  library.def(
      "match_anchors(Tensor truth, Tensor anchors, Tensor? counts, float high_threshold, float "
      "low_threshold, bool allow_low_quality_matches) -> Tensor");
  library.def(
      "roi_align(Tensor input, Tensor rois, float spatial_scale, int pooled_height, int pooled_width, int "
      "sampling_ratio, bool aligned, bool channels_last) -> Tensor");
  library.def(
      "roi_align_backward(Tensor grad, Tensor rois, SymInt batch, SymInt height, SymInt width, float "
      "spatial_scale, int sampling_ratio, bool aligned, bool channels_last, bool deterministic) -> Tensor");
  library.def(
      "multiscale_roi_align(Tensor[] inputs, Tensor rois, float[] spatial_scales, float[] area_bounds, int "
      "pooled_height, int pooled_width, int sampling_ratio, bool aligned, bool channels_last) -> Tensor");
  library.def(
      "multiscale_roi_align_backward(Tensor grad, Tensor rois, SymInt batch, SymInt[] heights, SymInt[] "
      "widths, float[] spatial_scales, float[] area_bounds, int sampling_ratio, bool aligned, bool "
      "channels_last, bool deterministic) -> Tensor[]");
  library.def(
      "roi_pool(Tensor input, Tensor rois, float spatial_scale, int pooled_height, int pooled_width, bool "
      "channels_last, bool with_argmax) -> (Tensor, Tensor)");
  library.def(
      "roi_pool_backward(Tensor grad, Tensor rois, Tensor argmax, SymInt batch, SymInt height, SymInt width, "
      "float spatial_scale, bool channels_last, bool deterministic) -> Tensor");
}

STABLE_TORCH_LIBRARY_IMPL(pydet, CompositeExplicitAutograd, library) {
  library.impl("instruction_set", TORCH_BOX(&instruction_set));
}

}  // namespace
}  // namespace pydet

#endif
