"""IoU and its variants. The kernels round as this does, step for step, except in the arctangent."""

import math

import torch
from torch import Tensor

from pydet.ops._arguments import (
    COMPLETE,
    DISTANCE,
    GENERALIZED,
    PLAIN,
    arithmetic_dtype,
    check_boxes,
    format_code,
)
from pydet.ops.boxes import to_corners


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    return iou_matrix(boxes1, boxes2, PLAIN, fmt, 0.0)


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    return iou_matrix(boxes1, boxes2, GENERALIZED, fmt, 0.0)


def distance_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7, fmt: str = "xyxy") -> Tensor:
    return iou_matrix(boxes1, boxes2, DISTANCE, fmt, eps)


def complete_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7, fmt: str = "xyxy") -> Tensor:
    return iou_matrix(boxes1, boxes2, COMPLETE, fmt, eps)


def iou_matrix(boxes1: Tensor, boxes2: Tensor, kind: int, fmt: str, eps: float) -> Tensor:
    """[..., N, M] from [..., N, 4] and [..., M, 4]. A pair with a non-finite box gets the value 0 or -1."""
    check_boxes("boxes1", boxes1, min_dims=2)
    check_boxes("boxes2", boxes2, min_dims=2)
    check_eps(eps)
    format_code(fmt)
    dtype = arithmetic_dtype(boxes1, boxes2)
    rows, finite_rows = _finite_corners(boxes1.to(dtype).unsqueeze(-2), fmt)
    columns, finite_columns = _finite_corners(boxes2.to(dtype).unsqueeze(-3), fmt)
    values = paired_iou(rows, columns, kind, eps)
    return values.where(finite_rows & finite_columns, 0 if kind == PLAIN else -1)


def paired_iou(corners1: Tensor, corners2: Tensor, kind: int, eps: float) -> Tensor:
    """[...] from two sets of corners [..., 4] that broadcast. `eps` is a floor in the penalties."""
    left1, top1, right1, bottom1 = corners1.unbind(-1)
    left2, top2, right2, bottom2 = corners2.unbind(-1)
    width1, height1 = _length(left1, right1), _length(top1, bottom1)
    width2, height2 = _length(left2, right2), _length(top2, bottom2)
    shared_width = _length(left1.maximum(left2), right1.minimum(right2))
    shared_height = _length(top1.maximum(top2), bottom1.minimum(bottom2))
    intersection = shared_width * shared_height
    union = (width1 * height1 + width2 * height2) - intersection
    iou = _quotient(intersection, union, 0.0)
    if kind == PLAIN:
        return iou

    hull_width = _span(left1, right1, left2, right2)
    hull_height = _span(top1, bottom1, top2, bottom2)
    if kind == GENERALIZED:
        hull = hull_width * hull_height
        uncovered = _quotient(hull - union, hull, eps)
        return iou - (uncovered - uncovered.detach().clamp(max=0))  # rounding alone can take it below 0

    shift_x = ((left1 + right1) - (left2 + right2)) / 2
    shift_y = ((top1 + bottom1) - (top2 + bottom2)) / 2
    diagonal_squared = hull_width.square() + hull_height.square()
    distance_iou = iou - _quotient(shift_x.square() + shift_y.square(), diagonal_squared, eps)
    if kind == DISTANCE:
        return distance_iou

    v = 4 / math.pi**2 * (_aspect_angle(width1, height1) - _aspect_angle(width2, height2)).square()
    alpha = _quotient(v, 1 - iou + v, eps).detach()
    return distance_iou - alpha * v


def clamp_coordinates(corners: Tensor) -> Tensor:
    """Brings float32 or float64 corners into a range where no area or squared distance can overflow."""
    limit = 2.0**500 if corners.dtype == torch.float64 else 2.0**60
    return corners.clamp(-limit, limit)


def check_eps(eps: float) -> None:
    if not 0 <= eps < math.inf:
        raise ValueError(f"eps must be finite and at least 0, got {eps}")


def _finite_corners(boxes: Tensor, fmt: str) -> tuple[Tensor, Tensor]:
    finite = boxes.isfinite().all(-1)
    return clamp_coordinates(to_corners(boxes.where(finite[..., None], 0), fmt)), finite


def _length(start: Tensor, end: Tensor) -> Tensor:
    return (end - start).relu()  # unlike clamp's, its gradient at 0 is the same in every version of torch


def _span(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return torch.maximum(a.maximum(b), c.maximum(d)) - torch.minimum(a.minimum(b), c.minimum(d))


def _quotient(numerator: Tensor, denominator: Tensor, floor: float) -> Tensor:
    """numerator / max(denominator, floor), with no gradient where the floor is in use."""
    floor = max(floor, torch.finfo(denominator.dtype).tiny)
    above = denominator > floor
    return numerator.where(above, numerator.detach()) / denominator.where(above, floor)


def _aspect_angle(width: Tensor, height: Tensor) -> Tensor:
    """atan(width / height), with no gradient for a box that is all but a point."""
    has_shape = width.square() + height.square() > torch.finfo(width.dtype).tiny
    width, height = width.where(has_shape, width.detach()), height.where(has_shape, height.detach())
    return torch.atan2(width, height.abs())  # atan2(0, -0.0) would be pi
