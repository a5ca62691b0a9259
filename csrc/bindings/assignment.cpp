#include "common/assignment.h"

#include "bindings/counts.h"

namespace pydet {
namespace {

constexpr int64_t kLargestTopk = 1024;

int checked_topk(int64_t topk) {
  if (topk < 1 || topk > kLargestTopk) refuse("topk must be from 1 to ", kLargestTopk, ", got ", topk);
  return int(topk);
}

Assignment checked_truth(const Argument& truth, const std::optional<Tensor>& counts, const Argument& points) {
  truth.require(truth.has_shape({kAny, kAny, 4}), "[B, G, 4]");
  points.require_device_of(truth);
  if (truth.size(1) > kLargestInt32 || points.size(0) > kLargestInt32) {
    refuse("an image must have fewer than 2^31 objects and points, got ", truth, " and ", points);
  }
  return {truth.floats(), checked_counts(counts, truth), points.size(0), nullptr};
}

template <class T>
void check_labels(const ByPrediction& problem) {
  for (int64_t image = 0; image < problem.images(); ++image) {
    for (int object = 0; object < problem.objects_in(image); ++object) {
      if (problem.label_of(image, object) >= 0 || !(problem.object<T>(image, object).area > 0)) continue;
      refuse("labels[", image, ", ", object, "] must be from 0 to ", problem.scores.size[2] - 1, ", got ",
             problem.labels.as<int64_t>()[problem.labels.offset(image, object)]);
    }
  }
}

ByPrediction checked_predictions(const Argument& truth, const Argument& labels, const Argument& points,
                                 const Argument& boxes, const Argument& scores,
                                 const std::optional<Tensor>& counts, int64_t topk) {
  points.require(points.has_shape({kAny, 2}), "[N, 2]");
  const Assignment assignment = checked_truth(truth, counts, points);
  const int64_t images = truth.size(0), size = points.size(0);
  labels.require(labels.has_shape({images, truth.size(1)}), "[B, G] to go with truth of shape ", truth);
  boxes.require(boxes.has_shape({images, size, 4}), "[", images, ", ", size,
                ", 4] to go with truth and points");
  scores.require(scores.has_shape({images, size, kAny}), "[", images, ", ", size,
                 ", C] to go with truth and points");
  for (const Argument* argument : {&labels, &boxes, &scores}) argument->require_device_of(truth);
  const ByPrediction problem{assignment,      labels.exactly(DType::Int64), points.floats(), boxes.floats(),
                             scores.floats(), checked_topk(topk),           nullptr};
  if (Backend::kChecksValues)
    with_precision(problem.is_double(), [&](auto real) { check_labels<decltype(real)>(problem); });
  return problem;
}

ByAnchor checked_anchors(const Argument& truth, const Argument& anchors,
                         const std::vector<int64_t>& level_sizes, const std::optional<Tensor>& counts) {
  anchors.require(anchors.has_shape({kAny, 4}), "[N, 4]");
  ByAnchor problem{checked_truth(truth, counts, anchors), anchors.floats(1), 0, {}};
  bool fits = !level_sizes.empty() && level_sizes.size() <= kMostLevels;
  std::ostringstream listed;
  for (const int64_t size : level_sizes) {
    listed << (listed.tellp() > 0 ? ", " : "") << size;
    const int32_t start = problem.level_starts[problem.levels];
    fits = fits && size >= 0 && size <= problem.point_count - start;
    if (fits) problem.level_starts[++problem.levels] = start + int32_t(size);
  }
  if (!fits || problem.level_starts[problem.levels] != problem.point_count) {
    refuse("level_sizes must be 1 to ", kMostLevels, " numbers that add up to the ", problem.point_count,
           " anchors, got [", listed.str(), "]");
  }
  return problem;
}

template <class Rule>
Tensor solved_index(Rule problem, Backend& backend) {
  const Result index = backend.result(DType::Int64, {problem.images(), problem.point_count});
  problem.index = index.view.as<int64_t>();
  if (index.tensor.numel() > 0) backend.solve(problem);
  return index.tensor;
}

template <class Rule>
std::tuple<Tensor, Tensor> solved_with_quality(Rule problem, const Tensor& like) {
  Backend backend(like);
  const Result quality = backend.result(arithmetic_type(problem), {problem.images(), problem.point_count});
  problem.quality = quality.view.data;
  return {solved_index(problem, backend), quality.tensor};
}

std::tuple<Tensor, Tensor> assign_task_aligned(const Tensor& truth, const Tensor& labels,
                                               const Tensor& points, const Tensor& boxes,
                                               const Tensor& scores, std::optional<Tensor> counts,
                                               int64_t topk, double alpha, double beta, bool by_ciou,
                                               double min_side) {
  const ByPrediction operands = checked_predictions({"truth", truth}, {"labels", labels}, {"points", points},
                                                    {"boxes", boxes}, {"scores", scores}, counts, topk);
  return solved_with_quality(
      TaskAligned{operands, Power(not_negative("alpha", alpha)), Power(not_negative("beta", beta)), by_ciou,
                  not_negative("min_side", min_side)},
      truth);
}

std::tuple<Tensor, Tensor> assign_simota(const Tensor& truth, const Tensor& labels, const Tensor& points,
                                         const Tensor& strides_tensor, const Tensor& boxes,
                                         const Tensor& scores, std::optional<Tensor> counts, int64_t topk,
                                         double radius, double iou_weight) {
  const ByPrediction operands = checked_predictions({"truth", truth}, {"labels", labels}, {"points", points},
                                                    {"boxes", boxes}, {"scores", scores}, counts, topk);
  const Argument strides("strides", strides_tensor);
  strides.require(strides.has_shape({operands.point_count}), "[", operands.point_count,
                  "], one for each point");
  strides.require_device_of({"truth", truth});
  return solved_with_quality(SimOta{operands, strides.floats(), not_negative("radius", radius),
                                    not_negative("iou_weight", iou_weight)},
                             truth);
}

Tensor assign_atss(const Tensor& truth, const Tensor& anchors, std::vector<int64_t> level_sizes,
                   std::optional<Tensor> counts, int64_t topk) {
  const Atss problem{checked_anchors({"truth", truth}, {"anchors", anchors}, level_sizes, counts),
                     checked_topk(topk)};
  Backend backend(truth);
  return solved_index(problem, backend);
}

Tensor assign_fcos(const Tensor& truth, const Tensor& anchors, std::vector<int64_t> level_sizes,
                   std::optional<Tensor> counts, double radius) {
  const Fcos problem{checked_anchors({"truth", truth}, {"anchors", anchors}, level_sizes, counts),
                     not_negative("radius", radius)};
  Backend backend(truth);
  return solved_index(problem, backend);
}

PYDET_SCHEMAS(library) {
  library.def(
      "assign_task_aligned(Tensor truth, Tensor labels, Tensor points, Tensor boxes, Tensor scores, Tensor? "
      "counts, int topk, float alpha, float beta, bool by_ciou=False, float min_side=0.0) -> (Tensor, "
      "Tensor)");
  library.def(
      "assign_simota(Tensor truth, Tensor labels, Tensor points, Tensor strides, Tensor boxes, Tensor "
      "scores, Tensor? counts, int topk, float radius, float iou_weight) -> (Tensor, Tensor)");
  library.def(
      "assign_atss(Tensor truth, Tensor anchors, SymInt[] level_sizes, Tensor? counts, int topk) -> Tensor");
  library.def(
      "assign_fcos(Tensor truth, Tensor anchors, SymInt[] level_sizes, Tensor? counts, float radius) -> "
      "Tensor");
}

PYDET_KERNELS(library) {
  library.impl("assign_task_aligned", TORCH_BOX(&assign_task_aligned));
  library.impl("assign_simota", TORCH_BOX(&assign_simota));
  library.impl("assign_atss", TORCH_BOX(&assign_atss));
  library.impl("assign_fcos", TORCH_BOX(&assign_fcos));
}

}  // namespace
}  // namespace pydet
