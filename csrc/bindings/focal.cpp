#include "common/focal.h"

#include "bindings/backend.h"

namespace pydet {
namespace {

// The tensors are contiguous.
Focal checked_focal(const Argument& inputs, const Argument& targets, double alpha, double gamma) {
  inputs.require(inputs.dim() == 2, "[R, C]");
  const int64_t rows = inputs.size(0), classes = inputs.size(1);
  targets.require(targets.has_shape({rows}) || targets.has_shape({rows, classes}),
                  "[R] or [R, C] to go with inputs of shape ", inputs);
  targets.require_device_of(inputs);
  if (!(alpha == -1 || (alpha >= 0 && alpha <= 1))) refuse("alpha must be from 0 to 1, or -1, got ", alpha);
  not_negative("gamma", gamma);
  const Focal problem{inputs.floats(), targets.dim() == 1 ? targets.exactly(DType::Int64) : targets.floats(),
                      alpha, gamma};
  for (int64_t row = 0; Backend::kChecksValues && problem.has_classes() && row < rows; ++row) {
    if (const int64_t label = problem.targets.as<int64_t>()[row]; label < kIgnoredRow || label >= classes) {
      refuse("targets must be classes from 0 to ", classes - 1, ", or -1 or -2, got ", label, " in row ",
             row);
    }
  }
  return problem;
}

Tensor sigmoid_focal_loss(const Tensor& any_inputs, const Tensor& any_targets, double alpha, double gamma,
                          bool summed) {
  const Tensor inputs = dense(any_inputs), targets = dense(any_targets);
  const Focal operands = checked_focal({"inputs", inputs}, {"targets", targets}, alpha, gamma);
  Backend backend(inputs);
  const Result loss = backend.result(arithmetic_type(operands), Sizes(operands.logits.size, summed ? 0 : 2));
  backend.solve(FocalForward{operands, summed, loss.view.data});
  return loss.tensor;
}

Tensor sigmoid_focal_loss_backward(const Tensor& any_grad, const Tensor& any_inputs,
                                   const Tensor& any_targets, double alpha, double gamma) {
  const Tensor inputs = dense(any_inputs), targets = dense(any_targets);
  const Argument logits("inputs", inputs), grad("grad", any_grad);
  FocalBackward problem{checked_focal(logits, {"targets", targets}, alpha, gamma), {}, {}};
  grad.require(grad.dim() == 0 || grad.has_shape({logits.size(0), logits.size(1)}), "[] or ", logits);
  grad.require_device_of(logits);
  problem.grad = grad.exactly(arithmetic_type(problem));
  const Tensor kept = problem.has_one_grad() ? any_grad : dense(any_grad);
  problem.grad = Argument("grad", kept).exactly(arithmetic_type(problem));

  Backend backend(inputs);
  const Result gradient = backend.result(problem.logits.dtype, inputs.sizes());
  problem.result = gradient.view;
  backend.solve(problem);
  return gradient.tensor;
}

PYDET_SCHEMAS(library) {
  library.def(
      "sigmoid_focal_loss(Tensor inputs, Tensor targets, float alpha, float gamma, bool summed) -> Tensor");
  library.def(
      "sigmoid_focal_loss_backward(Tensor grad, Tensor inputs, Tensor targets, float alpha, float gamma) -> "
      "Tensor");
}

PYDET_KERNELS(library) {
  library.impl("sigmoid_focal_loss", TORCH_BOX(&sigmoid_focal_loss));
  library.impl("sigmoid_focal_loss_backward", TORCH_BOX(&sigmoid_focal_loss_backward));
}

}  // namespace
}  // namespace pydet
