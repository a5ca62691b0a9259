"""Intersection over union between every box of one set and every box of another."""

import torch
from torch import Tensor

from pydet.ops import _codes, _native
from pydet.ops._arguments import (
    arithmetic_dtype,
    check_boxes,
    common_shape,
    format_code,
)
from pydet.ops._formats import to_cxcywhr
from pydet.ops._modes import is_transformed, may_need_gradient
from pydet.ops.reference.iou import check_rotatable, iou_matrix


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """The IoU [..., N, M] of boxes1 [..., N, 4] with boxes2 [..., M, 4]. Leading dimensions broadcast.

    `fmt` is any format of `box_convert`; rotated boxes have 5 or 8 numbers in place of 4. The result is
    float64 if either input is, else float32. An empty, inverted or non-finite box has IoU 0 with everything.
    """
    return _matrix(boxes1, boxes2, _codes.PLAIN, fmt, 0.0)


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """`box_iou`, less the share of the enclosing box that neither box covers. In [-1, 1]."""
    return _matrix(boxes1, boxes2, _codes.GENERALIZED, fmt, 0.0)


def distance_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7, fmt: str = "xyxy") -> Tensor:
    """`box_iou`, less the squared distance of the centres over the enclosing box's squared diagonal.

    In [-1, 1]. `eps` is a floor under the squared diagonal.
    """
    return _matrix(boxes1, boxes2, _codes.DISTANCE, fmt, eps)


def complete_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7, fmt: str = "xyxy") -> Tensor:
    """`distance_box_iou`, less a penalty for differing aspect ratios. In [-1.5, 1]."""
    return _matrix(boxes1, boxes2, _codes.COMPLETE, fmt, eps)


def _matrix(boxes1: Tensor, boxes2: Tensor, kind: int, fmt: str, eps: float) -> Tensor:
    if not torch.jit.is_scripting() and is_transformed():
        return iou_matrix(boxes1, boxes2, kind, fmt, eps)
    code = 0 if fmt == "xyxy" else format_code(fmt)
    if code >= _codes.ROTATED:
        check_rotatable(kind, fmt)
        boxes1, boxes2 = to_cxcywhr("boxes1", boxes1, fmt), to_cxcywhr("boxes2", boxes2, fmt)
        code, fmt = _codes.ROTATED, "cxcywhr"
    dims1, dims2 = boxes1.dim(), boxes2.dim()
    if (dims1 == 2 and dims2 == 2) or (dims1 == 3 and dims2 == 3 and boxes1.shape[0] == boxes2.shape[0]):
        return _call_kernel(boxes1, boxes2, kind, code, eps)

    # The kernel knows one batch dimension, so broadcast the leading ones and fold them into it.
    check_boxes("boxes1", boxes1, 2, fmt)
    check_boxes("boxes2", boxes2, 2, fmt)
    batch = common_shape("boxes1", list(boxes1.shape[:-2]), "boxes2", list(boxes2.shape[:-2]))
    # Widened before expanding, or the gradients of the copies would be summed in half precision.
    dtype = arithmetic_dtype(boxes1, boxes2)
    matrices = _call_kernel(_fold(boxes1.to(dtype), batch), _fold(boxes2.to(dtype), batch), kind, code, eps)
    return matrices.view(batch + list(matrices.shape[1:]))


def _fold(boxes: Tensor, batch: list[int]) -> Tensor:
    return boxes.expand(batch + list(boxes.shape[-2:])).flatten(0, -3)


def _call_kernel(boxes1: Tensor, boxes2: Tensor, kind: int, code: int, eps: float) -> Tensor:
    if not (boxes1.is_floating_point() and boxes2.is_floating_point()):
        dtype = arithmetic_dtype(boxes1, boxes2)
        boxes1, boxes2 = boxes1.to(dtype), boxes2.to(dtype)
    if torch.jit.is_scripting() or may_need_gradient(boxes1.requires_grad or boxes2.requires_grad):
        return _native.box_iou(boxes1, boxes2, kind, code, eps)
    return _native.box_iou_inference(boxes1, boxes2, kind, code, eps)
