#include "common/paired.h"

#include "bindings/backend.h"

namespace pydet {
namespace {

Pairs checked_pairs(const Argument& boxes1, const Argument& boxes2, int64_t kind, double eps, bool as_loss) {
  boxes1.require(boxes1.has_shape({kAny, 4}) || boxes1.has_shape({kAny, 5}), "[..., 4], or 5 if rotated");
  boxes2.require(boxes2.has_shape({boxes1.size(0), boxes1.size(1)}), boxes1, ", as boxes1 has");
  boxes2.require_device_of(boxes1);
  if (kind < 0 || kind > int(PairKind::Second)) refuse("kind must be from 0 to 6, got ", kind);
  if (boxes1.size(1) == 5 && (as_loss || (kind > int(PairKind::Plain) && kind < int(PairKind::Smaller))))
    refuse("fmt must not be rotated for generalized, distance or complete IoU");
  not_negative("eps", eps);
  return {boxes1.floats(1), boxes2.floats(1), PairKind(kind), eps, as_loss, nullptr};
}

template <class Problem>
Tensor solved(Problem problem, const Tensor& like, Sizes sizes) {
  Backend backend(like);
  const Result result = backend.result(arithmetic_type(problem), sizes);
  problem.result = result.view.data;
  backend.solve(problem);
  return result.tensor;
}

Tensor paired_box_iou(const Tensor& boxes1, const Tensor& boxes2, int64_t kind, double eps, bool as_loss) {
  const Pairs pairs = checked_pairs({"boxes1", boxes1}, {"boxes2", boxes2}, kind, eps, as_loss);
  return solved(PairedForward{pairs}, boxes1, {pairs.size()});
}

Tensor paired_box_iou_backward(const Tensor& grad_tensor, const Tensor& boxes1, const Tensor& boxes2,
                               int64_t kind, double eps, bool as_loss) {
  const Argument grad("grad", grad_tensor), first("boxes1", boxes1);
  const Pairs pairs = checked_pairs(first, {"boxes2", boxes2}, kind, eps, as_loss);
  grad.require(grad.has_shape({pairs.size()}), "[", pairs.size(), "]");
  grad.require_device_of(first);
  return solved(PairedBackward{pairs, grad.exactly(arithmetic_type(pairs))}, boxes1,
                {pairs.size(), first.size(1)});
}

PYDET_SCHEMAS(library) {
  library.def("paired_box_iou(Tensor boxes1, Tensor boxes2, int kind, float eps, bool as_loss) -> Tensor");
  library.def(
      "paired_box_iou_backward(Tensor grad, Tensor boxes1, Tensor boxes2, int kind, float eps, bool as_loss) "
      "-> Tensor");
}

PYDET_KERNELS(library) {
  library.impl("paired_box_iou", TORCH_BOX(&paired_box_iou));
  library.impl("paired_box_iou_backward", TORCH_BOX(&paired_box_iou_backward));
}

}  // namespace
}  // namespace pydet
