"""Connects each differentiable op to its backward op.

The backward kernels have no derivatives of their own. When a graph of the gradient is being recorded
(`create_graph=True`), their plain-PyTorch twins run instead.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.library import register_autograd

from pydet.ops import _codes, _native, _twins
from pydet.ops._arguments import is_channels_last

Gradients = tuple[Tensor | None, ...]


def _kernel(native: Callable[..., Any], twin: Callable[..., Any]) -> Callable[..., Any]:
    return twin if torch.is_grad_enabled() else native


def _save_box_iou(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.options = inputs[2:]


def _box_iou_backward(ctx: Any, grad: Tensor) -> Gradients:
    boxes1, boxes2 = ctx.saved_tensors
    if ctx.options[1] == _codes.ROTATED:
        backward = _kernel(_native.rotated_iou_backward, _twins.rotated_iou_backward)
        return *backward(grad, boxes1, boxes2), None, None, None
    backward = _kernel(_native.box_iou_backward, _twins.box_iou_backward)
    grad1 = backward(grad, boxes1, boxes2, *ctx.options) if ctx.needs_input_grad[0] else None
    # Every kind of IoU is symmetric, so one kernel serves both sides.
    grad2 = backward(grad.mT, boxes2, boxes1, *ctx.options) if ctx.needs_input_grad[1] else None
    return grad1, grad2, None, None, None


def _save_roi_align(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, rois, scale, _, _, sampling_ratio, aligned, _ = inputs
    batch, _, height, width = features.shape
    ctx.save_for_backward(rois)
    ctx.options = (batch, height, width, scale, sampling_ratio, aligned, is_channels_last(features))


def _roi_align_backward(ctx: Any, grad: Tensor) -> Gradients:
    backward = _kernel(_native.roi_align_backward, _twins.roi_align_backward)
    deterministic = torch.are_deterministic_algorithms_enabled()
    return backward(grad, *ctx.saved_tensors, *ctx.options, deterministic), *[None] * 7


def _save_multiscale_roi_align(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    levels, rois, scales, bounds, _, _, sampling_ratio, aligned, _ = inputs
    sizes = levels[0].shape[0], [level.shape[2] for level in levels], [level.shape[3] for level in levels]
    ctx.save_for_backward(rois)
    ctx.options = (*sizes, scales, bounds, sampling_ratio, aligned, is_channels_last(levels[0]))


def _multiscale_roi_align_backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    backward = _kernel(_native.multiscale_roi_align_backward, _twins.multiscale_roi_align_backward)
    deterministic = torch.are_deterministic_algorithms_enabled()
    gradients = backward(grad, *ctx.saved_tensors, *ctx.options, deterministic)
    # Autograd wants the structure of the arguments back, in which an empty list is not a leaf.
    others = [[None] * len(need) if isinstance(need, list) else None for need in ctx.needs_input_grad[1:]]
    return list(gradients), *others


def _save_roi_pool(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    features, rois, scale, _, _, _, with_argmax = inputs
    batch, _, height, width = features.shape
    # A graph that was recorded for inference did not ask for argmax, yet may be trained later.
    _, argmax = output if with_argmax else _native.roi_pool(*inputs[:-1], True)
    ctx.save_for_backward(rois, argmax)
    ctx.options = (batch, height, width, scale, is_channels_last(features))
    ctx.set_materialize_grads(False)  # or autograd fills a tensor of zeros as the gradient of argmax


def _roi_pool_backward(ctx: Any, grad: Tensor | None, _: None) -> Gradients:
    if grad is None:
        return (None,) * 7
    backward = _kernel(_native.roi_pool_backward, _twins.roi_pool_backward)
    deterministic = torch.are_deterministic_algorithms_enabled()
    return backward(grad, *ctx.saved_tensors, *ctx.options, deterministic), None, None, None, None, None, None


register_autograd(_native.box_iou, _box_iou_backward, setup_context=_save_box_iou)
register_autograd(_native.roi_align, _roi_align_backward, setup_context=_save_roi_align)
register_autograd(
    _native.multiscale_roi_align, _multiscale_roi_align_backward, setup_context=_save_multiscale_roi_align
)
register_autograd(_native.roi_pool, _roi_pool_backward, setup_context=_save_roi_pool)
