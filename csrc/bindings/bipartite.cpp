#include "common/bipartite.h"

#include "bindings/counts.h"

namespace pydet {
namespace {

Tensor linear_assignment(const Tensor& cost_tensor, std::optional<Tensor> counts,
                         std::optional<double> limit) {
  const Argument cost("cost", cost_tensor);
  cost.require(cost.dim() == 3, "[G, N] or [B, G, N]");
  if (std::max(cost.size(1), cost.size(2)) > kLargestInt32)
    refuse("cost must have fewer than 2^31 rows and columns, got ", cost);
  LinearAssignment problem{cost.floats(), checked_counts(counts, cost), nullptr};
  if (limit && std::isnan(*limit)) refuse("limit must be a number, got nan");
  if (limit && *limit < kInfinity<double>)
    problem.limit = clamp(*limit, -kLargestCoordinate<double>, kLargestCoordinate<double>);

  Backend backend(cost_tensor);
  const Result index = backend.result(DType::Int64, {cost.size(0), cost.size(2)});
  problem.index = index.view.as<int64_t>();
  if (index.tensor.numel() > 0) backend.solve(problem);
  return index.tensor;
}

PYDET_SCHEMAS(library) {
  library.def("linear_assignment(Tensor cost, Tensor? counts, float? limit=None) -> Tensor");
}

PYDET_KERNELS(library) { library.impl("linear_assignment", TORCH_BOX(&linear_assignment)); }

}  // namespace
}  // namespace pydet
