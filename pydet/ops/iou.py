"""Intersection over union between every box of one set and every box of another."""

from typing import Any

import torch
from torch import Tensor

from pydet._private_torch import is_transformed, with_transforms
from pydet.ops import _codes, _onnx
from pydet.ops._arguments import arithmetic_dtype, check_boxes, common_shape, copied_to, format_code
from pydet.ops._formats import to_cxcywhr
from pydet.ops._registry import (
    Gradient,
    backward_kernel,
    declare,
    may_need_gradient,
    note_change,
    saving_tensors,
)
from pydet.ops.reference.iou import check_rotatable, iou_matrix, paired_rotated_iou

PAIRS_AT_ONCE = 1 << 15  # Autograd keeps some hundred numbers for each rotated pair.


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy", out: Tensor | None = None) -> Tensor:
    """Computes the intersection over union (IoU) of every box in `boxes1` with every box in `boxes2`.

    A box that is empty, inverted or not finite has IoU 0 with every box.

    Args:
        boxes1: `[..., N, 4]`. Rotated boxes have 5 or 8 columns instead of 4.
        boxes2: `[..., M, 4]`. The leading dimensions broadcast with those of `boxes1`.
        fmt: Any format of `box_convert`.
        out: A tensor with the shape and dtype of the result, which is filled and returned. For a large
            matrix, using one again is much faster than getting new memory.

    Returns:
        The IoU matrix `[..., N, M]`. It is float64 if either input is float64, and otherwise float32.
    """
    return _matrix(boxes1, boxes2, _codes.PLAIN, fmt, 0.0, out)


def generalized_box_iou(
    boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy", out: Tensor | None = None
) -> Tensor:
    """Computes the matrix of generalized IoU (GIoU), with values from -1 to 1.

    GIoU is the IoU minus the fraction of the enclosing box that neither box covers. The shapes are the same
    as in `box_iou`, but rotated boxes are not accepted.
    """
    return _matrix(boxes1, boxes2, _codes.GENERALIZED, fmt, 0.0, out)


def distance_box_iou(
    boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7, fmt: str = "xyxy", out: Tensor | None = None
) -> Tensor:
    """Computes the matrix of distance IoU (DIoU), with values from -1 to 1.

    DIoU is `IoU - d**2 / max(c**2, eps)`, where d is the distance between the centres and c is the diagonal
    of the enclosing box. The shapes are the same as in `box_iou`, but rotated boxes are not accepted.
    """
    return _matrix(boxes1, boxes2, _codes.DISTANCE, fmt, eps, out)


def complete_box_iou(
    boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7, fmt: str = "xyxy", out: Tensor | None = None
) -> Tensor:
    """Computes the matrix of complete IoU (CIoU), with values from -1.5 to 1.

    CIoU is `distance_box_iou` minus a penalty for different aspect ratios. `eps` is the minimum for the
    denominators of both penalties. The shapes are the same as in `box_iou`, but rotated boxes are not
    accepted.
    """
    return _matrix(boxes1, boxes2, _codes.COMPLETE, fmt, eps, out)


def _matrix(boxes1: Tensor, boxes2: Tensor, kind: int, fmt: str, eps: float, out: Tensor | None) -> Tensor:
    if not torch.jit.is_scripting() and is_transformed([boxes1, boxes2]):
        return copied_to(out, iou_matrix(boxes1, boxes2, kind, fmt, eps))
    code = 0 if fmt == "xyxy" else format_code(fmt)
    if code >= _codes.ROTATED:
        check_rotatable(kind, fmt)
        boxes1, boxes2 = to_cxcywhr("boxes1", boxes1, fmt), to_cxcywhr("boxes2", boxes2, fmt)
        code, fmt = _codes.ROTATED, "cxcywhr"
    dims1, dims2 = boxes1.dim(), boxes2.dim()
    if (dims1 == 2 and dims2 == 2) or (dims1 == 3 and dims2 == 3 and boxes1.shape[0] == boxes2.shape[0]):
        return _call_kernel(boxes1, boxes2, kind, code, eps, out)

    # The kernel knows one batch dimension, so broadcast the leading ones and fold them into it.
    check_boxes("boxes1", boxes1, 2, fmt)
    check_boxes("boxes2", boxes2, 2, fmt)
    batch = common_shape("boxes1", list(boxes1.shape[:-2]), "boxes2", list(boxes2.shape[:-2]))
    # Widened before expanding, or the gradients of the copies would be summed in half precision.
    dtype = arithmetic_dtype(boxes1, boxes2)
    matrices = _call_kernel(
        _fold(boxes1.to(dtype), batch), _fold(boxes2.to(dtype), batch), kind, code, eps, None
    )
    return copied_to(out, matrices.view(batch + list(matrices.shape[1:])))


def _fold(boxes: Tensor, batch: list[int]) -> Tensor:
    return boxes.expand(batch + list(boxes.shape[-2:])).flatten(0, -3)


def _call_kernel(
    boxes1: Tensor, boxes2: Tensor, kind: int, code: int, eps: float, out: Tensor | None
) -> Tensor:
    if not (boxes1.is_floating_point() and boxes2.is_floating_point()):
        dtype = arithmetic_dtype(boxes1, boxes2)
        boxes1, boxes2 = boxes1.to(dtype), boxes2.to(dtype)
    if torch.jit.is_scripting() or may_need_gradient(boxes1.requires_grad or boxes2.requires_grad):
        return copied_to(out, box_iou_op(boxes1, boxes2, kind, code, eps))
    if out is None:
        return box_iou_inference_op(boxes1, boxes2, kind, code, eps)
    if out.requires_grad or not out.is_contiguous():
        return copied_to(out, box_iou_inference_op(boxes1, boxes2, kind, code, eps))
    _into_op(boxes1, boxes2, kind, code, eps, out)
    note_change(out)
    return out


# Registration with PyTorch


def _fake_box_iou(boxes1: Tensor, boxes2: Tensor, *_: object) -> Tensor:
    return boxes1.new_empty((*boxes1.shape[:-1], boxes2.shape[-2]), dtype=arithmetic_dtype(boxes1, boxes2))


def _fake_into(boxes1: Tensor, boxes2: Tensor, kind: int, format: int, eps: float, out: Tensor) -> None:
    pass


def _fake_box_iou_backward(grad: Tensor, boxes1: Tensor, boxes2: Tensor, *_: object) -> Tensor:
    return boxes1.new_empty(boxes1.shape, dtype=arithmetic_dtype(boxes1, boxes2))


def _fake_rotated_iou_backward(grad: Tensor, boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    dtype = arithmetic_dtype(boxes1, boxes2)
    return boxes1.new_empty(boxes1.shape, dtype=dtype), boxes2.new_empty(boxes2.shape, dtype=dtype)


def _twin(boxes1: Tensor, boxes2: Tensor, kind: int, format: int, eps: float) -> Tensor:
    return iou_matrix(boxes1, boxes2, kind, _codes.FORMATS[format], eps).contiguous()


def _into_twin(boxes1: Tensor, boxes2: Tensor, kind: int, format: int, eps: float, out: Tensor) -> None:
    copied_to(out, _twin(boxes1, boxes2, kind, format, eps))


def _backward_twin(
    grad: Tensor, boxes1: Tensor, boxes2: Tensor, kind: int, format: int, eps: float
) -> Tensor:
    boxes1 = boxes1.to(arithmetic_dtype(boxes1, boxes2))
    pull_back = torch.func.vjp(lambda boxes: _twin(boxes, boxes2, kind, format, eps), boxes1)[1]
    return pull_back(grad)[0].contiguous()


def _rotated_backward(grad: Tensor, boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of both inputs. Only the pairs that overlap are visited; the kernel finds them."""
    dtype = arithmetic_dtype(boxes1, boxes2)
    rows, columns = boxes1.to(dtype).flatten(0, -2), boxes2.to(dtype).flatten(0, -2)
    matters = box_iou_inference_op(boxes1.detach(), boxes2.detach(), _codes.PLAIN, _codes.ROTATED, 0.0) > 0
    if not torch.is_grad_enabled():  # a second derivative also needs the pairs whose `grad` is 0
        matters &= grad != 0
    upstream = grad.flatten(0, -2)
    grad1, grad2 = rows.new_zeros(rows.shape), columns.new_zeros(columns.shape)
    for pairs in matters.flatten(0, -2).nonzero().split(PAIRS_AT_ONCE):
        row, place = pairs.unbind(1)
        column = row // boxes1.shape[-2] * boxes2.shape[-2] + place
        pull_back = torch.func.vjp(paired_rotated_iou, rows[row], columns[column])[1]
        part1, part2 = pull_back(upstream[row, place])
        grad1, grad2 = grad1.index_add(0, row, part1), grad2.index_add(0, column, part2)
    return grad1.view(boxes1.shape), grad2.view(boxes2.shape)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    boxes1, boxes2 = ctx.saved_tensors
    if ctx.options[1] == _codes.ROTATED:
        backward = backward_kernel(_rotated_backward_op, _rotated_backward)
        return *backward(grad, boxes1, boxes2), None, None, None
    backward = backward_kernel(_backward_op, _backward_twin)
    grad1 = backward(grad, boxes1, boxes2, *ctx.options) if ctx.needs_input_grad[0] else None
    # Every kind of IoU is symmetric, so one kernel serves both sides.
    grad2 = backward(grad.mT, boxes2, boxes1, *ctx.options) if ctx.needs_input_grad[1] else None
    return grad1, grad2, None, None, None


def _in_onnx(boxes1: Tensor, boxes2: Tensor, kind: int, format: int, eps: float) -> Tensor:
    if format >= _codes.ROTATED:
        _onnx.refuse("box_iou of rotated boxes")
    return _twin(boxes1, boxes2, kind, format, eps)


box_iou_op = declare(
    "box_iou", fake=_fake_box_iou, twin=_twin, gradient=Gradient(saving_tensors(2), _backward), onnx=_in_onnx
)
# The same kernel, with no autograd layer above it.
box_iou_inference_op = declare("box_iou.inference", fake=_fake_box_iou, twin=_twin, onnx=_in_onnx)
_into_op = declare("box_iou_into", fake=_fake_into, twin=_into_twin)
_backward_op = declare("box_iou_backward", fake=_fake_box_iou_backward, twin=with_transforms(_backward_twin))

# This one is written in Python. Being an op hides from torch.compile that its sizes depend on the data.
torch.library.define(
    "pydet::rotated_iou_backward", "(Tensor grad, Tensor boxes1, Tensor boxes2) -> (Tensor, Tensor)"
)
_rotated_backward_op = declare(
    "rotated_iou_backward",
    fake=_fake_rotated_iou_backward,
    twin=with_transforms(_rotated_backward),
    is_compiled=False,
)
