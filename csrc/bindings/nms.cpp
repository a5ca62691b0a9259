#include "bindings/nms_problem.h"

namespace pydet {
namespace {

Tensor nms(const Tensor& boxes, const Tensor& scores, std::optional<Tensor> labels, double iou_threshold,
           int64_t format, int64_t overlap, double exponent) {
  Nms problem = checked_single_image({"boxes", boxes}, {"scores", scores}, optional_argument("idxs", labels),
                                     iou_threshold, checked_format(format));
  set_overlap(problem, overlap, exponent);
  Backend backend(boxes);
  return survivors(backend, problem);
}

std::tuple<Tensor, Tensor, Tensor> nms_padded(const Tensor& boxes_tensor, const Tensor& scores_tensor,
                                              std::optional<Tensor> labels_tensor, double iou_threshold,
                                              std::optional<double> score_threshold, int64_t max_det,
                                              int64_t overlap, double exponent) {
  const Argument boxes("boxes", boxes_tensor), scores("scores", scores_tensor);
  const std::optional<Argument> labels = optional_argument("labels", labels_tensor);
  boxes.require(boxes.has_shape({kAny, kAny, 4}), "[B, N, 4]");
  const int64_t images = boxes.size(0), size = boxes.size(1);
  scores.require(scores.has_shape({images, size}) || scores.has_shape({images, size, kAny}),
                 "[B, N] or [B, N, C] to go with boxes of shape ", boxes);
  if (labels && scores.dim() == 3) refuse("labels must be None when scores has a class axis, as in ", scores);
  if (labels) labels->require(labels->has_shape({images, size}), "[B, N] to go with boxes of shape ", boxes);
  if (max_det < 0) refuse("max_det must not be negative, got ", max_det);
  Nms problem = checked_nms(boxes, scores, labels, iou_threshold, true);
  set_overlap(problem, overlap, exponent);
  if (score_threshold) {
    if (std::isnan(*score_threshold)) refuse("score_threshold must be a number, got nan");
    problem.has_score_threshold = true;
    // Rounded as in `scores > score_threshold`.
    with_storage_type(problem.scores.dtype, [&](auto stored) {
      using S = decltype(stored);
      problem.score_threshold = Wide<S>(S(Wide<S>(*score_threshold)));
    });
  }

  Backend backend(boxes_tensor);
  const Result index = backend.result(DType::Int64, {images, max_det});
  const Result label = backend.result(DType::Int64, {images, max_det});
  const Result count = backend.result(DType::Int64, {images});
  problem.max_det = max_det;
  problem.index = index.view.as<int64_t>();
  problem.label = label.view.as<int64_t>();
  problem.count = count.view.as<int64_t>();
  backend.solve(problem);
  return {index.tensor, label.tensor, count.tensor};
}

Tensor soft_nms_scores(const Tensor& boxes, const Tensor& scores, std::optional<Tensor> labels, bool gaussian,
                       double sigma, double iou_threshold, double score_threshold) {
  const Nms hard = checked_single_image({"boxes", boxes}, {"scores", scores},
                                        optional_argument("labels", labels), iou_threshold, BoxFormat::Xyxy);
  if (!(sigma > 0)) refuse("sigma must be positive, got ", sigma);
  // Lowering a negative score would raise it.
  if (!(score_threshold >= 0)) refuse("score_threshold must be 0 or more, got ", score_threshold);
  SoftNms problem{hard.boxes, hard.scores,   hard.labels,     gaussian,
                  sigma,      iou_threshold, score_threshold, nullptr};

  Backend backend(boxes);
  const Result lowered = backend.result(arithmetic_type(problem), {hard.candidates()});
  problem.result = lowered.view.data;
  backend.solve(problem);
  return lowered.tensor;
}

PYDET_SCHEMAS(library) {
  library.def(
      "nms(Tensor boxes, Tensor scores, Tensor? labels, float iou_threshold, int format=0, int overlap=0, "
      "float exponent=1.0) -> Tensor");
  library.def(
      "soft_nms_scores(Tensor boxes, Tensor scores, Tensor? labels, bool gaussian, float sigma, float "
      "iou_threshold, float score_threshold) -> Tensor");
  library.def(
      "nms_padded(Tensor boxes, Tensor scores, Tensor? labels, float iou_threshold, float? score_threshold, "
      "int max_det, int overlap=0, float exponent=1.0) -> (Tensor, Tensor, Tensor)");
}

PYDET_KERNELS(library) {
  library.impl("soft_nms_scores", TORCH_BOX(&soft_nms_scores));
  library.impl("nms", TORCH_BOX(&nms));
  library.impl("nms_padded", TORCH_BOX(&nms_padded));
}

}  // namespace
}  // namespace pydet
