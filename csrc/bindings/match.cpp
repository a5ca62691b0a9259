#include "bindings/counts.h"
#include "common/matching.h"

namespace pydet {
namespace {

Tensor match_anchors(const Tensor& truth_tensor, const Tensor& anchors_tensor, std::optional<Tensor> counts,
                     double high_threshold, double low_threshold, bool allow_low_quality_matches) {
  const Argument truth("truth", truth_tensor), anchors("anchors", anchors_tensor);
  truth.require(truth.has_shape({kAny, 4}) || truth.has_shape({kAny, kAny, 4}), "[G, 4] or [B, G, 4]");
  anchors.require(
      anchors.has_shape({kAny, 4}) || anchors.has_shape({truth.dim() == 3 ? truth.size(0) : kAny, kAny, 4}),
      "[N, 4] or [B, N, 4] to go with truth of shape ", truth);
  anchors.require_device_of(truth);
  if (truth.size(-2) > kLargestInt32) refuse("truth must have fewer than 2^31 objects an image, got ", truth);
  if (counts && truth.dim() != 3) refuse("counts needs truth of shape [B, G, 4], got ", truth);
  if (!(low_threshold <= high_threshold)) {
    refuse("low_threshold must be at most high_threshold, got ", low_threshold, " and ", high_threshold);
  }

  Match problem{truth.floats(truth.dim() == 2),
                anchors.floats(anchors.dim() == 2),
                checked_counts(counts, truth),
                high_threshold,
                low_threshold,
                allow_low_quality_matches,
                nullptr};
  const bool batched = truth.dim() == 3 || anchors.dim() == 3;
  const int64_t sizes[] = {truth.dim() == 3 ? truth.size(0) : problem.anchors.size[0], anchors.size(-2)};
  // An added batch axis has stride 0, so it broadcasts.
  problem.truth.size[0] = problem.anchors.size[0] = sizes[0];

  Backend backend(truth_tensor);
  const Result matches = backend.result(DType::Int64, Sizes(sizes + !batched, 1 + batched));
  problem.result = matches.view.as<int64_t>();
  backend.solve(problem);
  return matches.tensor;
}

PYDET_SCHEMAS(library) {
  library.def(
      "match_anchors(Tensor truth, Tensor anchors, Tensor? counts, float high_threshold, float "
      "low_threshold, bool allow_low_quality_matches) -> Tensor");
}

PYDET_KERNELS(library) { library.impl("match_anchors", TORCH_BOX(&match_anchors)); }

}  // namespace
}  // namespace pydet
