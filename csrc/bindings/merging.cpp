#include "common/merging.h"
#include "bindings/nms_problem.h"

namespace pydet {
namespace {

std::tuple<Tensor, Tensor> merge_boxes(const Tensor& boxes, const Tensor& scores,
                                       std::optional<Tensor> labels, double iou_threshold, int64_t overlap,
                                       bool weighted) {
  Nms nms = checked_single_image({"boxes", boxes}, {"scores", scores}, optional_argument("labels", labels),
                                 iou_threshold, BoxFormat::Xyxy);
  set_overlap(nms, overlap, 1);
  Backend backend(boxes);
  const Result owner = backend.result(DType::Int32, {nms.candidates()});
  nms.owner = owner.view.as<uint32_t>();
  const Tensor index = survivors(backend, nms);

  const Result merged = backend.result(arithmetic_type(nms.boxes), {index.numel(), 4});
  const auto* const kept = static_cast<const int64_t*>(index.const_data_ptr());
  backend.solve(Merge{nms.boxes, nms.scores, kept, nms.owner, weighted, merged.view});
  return {merged.tensor, index};
}

PYDET_SCHEMAS(library) {
  library.def(
      "merge_boxes(Tensor boxes, Tensor scores, Tensor? labels, float iou_threshold, int overlap, bool "
      "weighted) -> (Tensor, Tensor)");
}

PYDET_KERNELS(library) { library.impl("merge_boxes", TORCH_BOX(&merge_boxes)); }

}  // namespace
}  // namespace pydet
