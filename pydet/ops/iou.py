"""Intersection over union between every box of one set and every box of another."""

import math

from torch import Tensor

from pydet.ops import _native
from pydet.ops._arguments import (
    COMPLETE,
    DISTANCE,
    GENERALIZED,
    PLAIN,
    arithmetic_dtype,
    check_boxes,
    common_shape,
    format_code,
)
from pydet.ops._modes import is_transformed, may_need_gradient
from pydet.ops.reference.iou import iou_matrix


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """The IoU [..., N, M] of boxes1 [..., N, 4] with boxes2 [..., M, 4]. Leading dimensions broadcast.

    `fmt` is "xyxy", "xywh" or "cxcywh". The result is float64 if either input is, else float32. An empty,
    inverted or non-finite box has IoU 0 with everything.
    """
    return _matrix(boxes1, boxes2, PLAIN, fmt, 0.0)


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """`box_iou`, less the share of the enclosing box that neither box covers. In [-1, 1]."""
    return _matrix(boxes1, boxes2, GENERALIZED, fmt, 0.0)


def distance_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7, fmt: str = "xyxy") -> Tensor:
    """`box_iou`, less the squared distance of the centres over the enclosing box's squared diagonal.

    In [-1, 1]. `eps` is a floor under the squared diagonal.
    """
    return _matrix(boxes1, boxes2, DISTANCE, fmt, eps)


def complete_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7, fmt: str = "xyxy") -> Tensor:
    """`distance_box_iou`, less a penalty for differing aspect ratios. In [-1.5, 1]."""
    return _matrix(boxes1, boxes2, COMPLETE, fmt, eps)


def _matrix(boxes1: Tensor, boxes2: Tensor, kind: int, fmt: str, eps: float) -> Tensor:
    dims1, dims2 = boxes1.dim(), boxes2.dim()
    if not (dims1 == dims2 == 2 or (dims1 == dims2 == 3 and boxes1.shape[0] == boxes2.shape[0])):
        return _broadcast_matrix(boxes1, boxes2, kind, fmt, eps)
    if is_transformed():
        return iou_matrix(boxes1, boxes2, kind, fmt, eps)
    if not (boxes1.is_floating_point() and boxes2.is_floating_point()):
        dtype = arithmetic_dtype(boxes1, boxes2)
        boxes1, boxes2 = boxes1.to(dtype), boxes2.to(dtype)
    code = 0 if fmt == "xyxy" else format_code(fmt)
    if may_need_gradient(boxes1.requires_grad or boxes2.requires_grad):
        return _native.box_iou(boxes1, boxes2, kind, code, eps)
    return _native.box_iou_inference(boxes1, boxes2, kind, code, eps)


def _broadcast_matrix(boxes1: Tensor, boxes2: Tensor, kind: int, fmt: str, eps: float) -> Tensor:
    """The kernel knows one batch dimension, so broadcast the leading ones and fold them into it."""
    check_boxes("boxes1", boxes1, min_dims=2)
    check_boxes("boxes2", boxes2, min_dims=2)
    batch = common_shape("boxes1", boxes1.shape[:-2], "boxes2", boxes2.shape[:-2])
    images, rows, columns = math.prod(batch), boxes1.shape[-2], boxes2.shape[-2]
    # Widened before expanding, or the gradients of the copies would be summed in half precision.
    dtype = arithmetic_dtype(boxes1, boxes2)
    boxes1 = boxes1.to(dtype).expand(*batch, rows, 4).reshape(images, rows, 4)
    boxes2 = boxes2.to(dtype).expand(*batch, columns, 4).reshape(images, columns, 4)
    return _matrix(boxes1, boxes2, kind, fmt, eps).view(*batch, rows, columns)
