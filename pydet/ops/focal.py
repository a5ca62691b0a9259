"""The sigmoid focal loss, with one fused kernel for the forward pass and one for the backward pass."""

from typing import Any

import torch
from torch import Tensor

from pydet._private_torch import is_transformed, with_transforms
from pydet.ops._arguments import arithmetic_dtype, as_float, position_among
from pydet.ops._registry import Gradient, backward_kernel, declare, saving_tensors
from pydet.ops.reference import focal as reference


def sigmoid_focal_loss(
    inputs: Tensor, targets: Tensor, alpha: float = 0.25, gamma: float = 2, reduction: str = "none"
) -> Tensor:
    """The focal loss of RetinaNet (Lin et al., 2017).

    It is the binary cross-entropy multiplied by `alpha_t * (1 - p_t)**gamma`, so that easy examples have
    little weight.

    Args:
        inputs: The logits, `[..., C]`.
        targets: Values from 0 to 1 in the same shape, or integer class indices `[...]`. As in the result of
            `match_anchors`, the index -1 means background, and a row with -2 is ignored.
        alpha: The weight of the positives. The negatives get `1 - alpha`. With -1, both weights are 1.
        gamma: The focusing parameter, at least 0.
        reduction: "none", "mean" or "sum". The mean is over all elements of `inputs`.

    Returns:
        The loss in the shape of `inputs`, or a scalar if it is reduced. It is float64 if either tensor is
        float64, and otherwise float32.
    """
    summed = position_among(["none", "mean", "sum"], "reduction", reduction) > 0
    has_classes = not targets.is_floating_point() and targets.dim() == inputs.dim() - 1
    if targets.shape != (inputs.shape[:-1] if has_classes else inputs.shape):
        raise ValueError(
            f"targets must have the shape of inputs, {list(inputs.shape)}, or be integers without its last "
            f"dimension, got {list(targets.shape)}"
        )
    if not torch.jit.is_scripting() and is_transformed([inputs, targets]):
        return reference.sigmoid_focal_loss(inputs, targets, alpha, gamma, reduction)

    logits = inputs if inputs.is_floating_point() else inputs.float()
    if has_classes:
        logits, targets = logits.reshape(targets.numel(), inputs.shape[-1]), targets.long().reshape(-1)
    else:
        targets = targets if targets.is_floating_point() else as_float(targets)
        logits, targets = logits.reshape(1, -1), targets.reshape(1, -1)
    loss = _op(logits, targets, float(alpha), float(gamma), summed)
    if reduction == "mean":
        return loss / max(inputs.numel(), 1)
    return loss if summed else loss.view(inputs.shape)


# Registration with PyTorch


def _fake(inputs: Tensor, targets: Tensor, alpha: float, gamma: float, summed: bool) -> Tensor:
    return inputs.new_empty(() if summed else inputs.shape, dtype=arithmetic_dtype(inputs, targets))


def _fake_backward(grad: Tensor, inputs: Tensor, targets: Tensor, *_: object) -> Tensor:
    return inputs.new_empty(inputs.shape)


def _twin(inputs: Tensor, targets: Tensor, alpha: float, gamma: float, summed: bool) -> Tensor:
    return reference.sigmoid_focal_loss(
        inputs, targets, alpha, gamma, "sum" if summed else "none"
    ).contiguous()


def _backward_twin(grad: Tensor, inputs: Tensor, targets: Tensor, alpha: float, gamma: float) -> Tensor:
    summed = grad.dim() == 0
    pull_back = torch.func.vjp(lambda logits: _twin(logits, targets, alpha, gamma, summed), inputs)[1]
    return pull_back(grad)[0].contiguous()


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (inputs, targets), target_grad = ctx.saved_tensors, None
    if ctx.needs_input_grad[1]:  # This is rare, and has no kernel.
        (target_grad,) = torch.func.vjp(lambda values: _twin(inputs, values, *ctx.options), targets)[1](grad)
    backward = backward_kernel(_backward_op, _backward_twin)
    return backward(grad, inputs, targets, *ctx.options[:2]), target_grad, None, None, None


def _in_onnx(inputs: Tensor, targets: Tensor, alpha: float, gamma: float, summed: bool) -> Tensor:
    """Not the twin: its log-sigmoid would become the logarithm of a sigmoid, which is soon infinite."""
    x, counted = inputs.to(arithmetic_dtype(inputs, targets)), None
    if targets.dtype == torch.int64:
        counted, targets = (
            targets[:, None] > -2,
            targets[:, None] == torch.arange(x.shape[1], device=x.device),
        )
    t = targets.to(x.dtype)
    miss = x.sigmoid() * (1 - t) + (-x).sigmoid() * t
    loss = miss**gamma * (x.relu() - x * t + ((-x.abs()).exp() + 1).log())
    loss = loss * (t * (2 * alpha - 1) + (1 - alpha)) if alpha >= 0 else loss
    loss = loss if counted is None else loss.where(counted, 0)
    return loss.sum() if summed else loss


_op = declare(
    "sigmoid_focal_loss",
    fake=_fake,
    twin=_twin,
    gradient=Gradient(saving_tensors(2), _backward),
    onnx=_in_onnx,
)
_backward_op = declare(
    "sigmoid_focal_loss_backward", fake=_fake_backward, twin=with_transforms(_backward_twin)
)
