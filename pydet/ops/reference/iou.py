"""IoU and its variants. The kernels round as this does, step for step, except in trigonometry."""

import math

import torch
from torch import Tensor

from pydet.ops import _codes, _onnx
from pydet.ops._arguments import (
    arithmetic_dtype,
    check_boxes,
    copied_to,
    largest_coordinate,
)
from pydet.ops._formats import is_rotated, to_corners, to_cxcywhr
from pydet.ops.reference.rotated import shared_and_own_areas


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy", out: Tensor | None = None) -> Tensor:
    return copied_to(out, iou_matrix(boxes1, boxes2, _codes.PLAIN, fmt, 0.0))


def generalized_box_iou(
    boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy", out: Tensor | None = None
) -> Tensor:
    return copied_to(out, iou_matrix(boxes1, boxes2, _codes.GENERALIZED, fmt, 0.0))


def distance_box_iou(
    boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7, fmt: str = "xyxy", out: Tensor | None = None
) -> Tensor:
    return copied_to(out, iou_matrix(boxes1, boxes2, _codes.DISTANCE, fmt, eps))


def complete_box_iou(
    boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7, fmt: str = "xyxy", out: Tensor | None = None
) -> Tensor:
    return copied_to(out, iou_matrix(boxes1, boxes2, _codes.COMPLETE, fmt, eps))


def iou_matrix(boxes1: Tensor, boxes2: Tensor, kind: int, fmt: str, eps: float) -> Tensor:
    """[..., N, M] from [..., N, 4] and [..., M, 4]. A pair with a non-finite box gets the value 0 or -1."""
    check_boxes("boxes1", boxes1, 2, fmt)
    check_boxes("boxes2", boxes2, 2, fmt)
    check_eps(eps)
    dtype = arithmetic_dtype(boxes1, boxes2)
    if is_rotated(fmt):
        check_rotatable(kind, fmt)
        rows, columns = to_cxcywhr("boxes1", boxes1, fmt), to_cxcywhr("boxes2", boxes2, fmt)
        return paired_rotated_iou(rows.to(dtype).unsqueeze(-2), columns.to(dtype).unsqueeze(-3))
    rows, finite_rows = finite_corners(boxes1.to(dtype).unsqueeze(-2), fmt)
    columns, finite_columns = finite_corners(boxes2.to(dtype).unsqueeze(-3), fmt)
    values = paired_iou(rows, columns, kind, eps)
    return values.where(finite_rows & finite_columns, 0 if kind == _codes.PLAIN else -1)


def paired_iou(corners1: Tensor, corners2: Tensor, kind: int, eps: float) -> Tensor:
    """[...] from two sets of corners [..., 4] that broadcast. `eps` is a floor in the penalties."""
    intersection, area1, area2 = upright_areas(corners1, corners2)
    union = (area1 + area2) - intersection
    iou = quotient(intersection, union, 0.0)
    if kind == _codes.PLAIN:
        return iou

    left1, top1, right1, bottom1 = corners1.unbind(-1)
    left2, top2, right2, bottom2 = corners2.unbind(-1)
    hull_width = _span(left1, right1, left2, right2)
    hull_height = _span(top1, bottom1, top2, bottom2)
    if kind == _codes.GENERALIZED:
        hull = hull_width * hull_height
        uncovered = quotient(hull - union, hull, eps)
        return iou - (uncovered - uncovered.detach().clamp(max=0))  # rounding alone can take it below 0

    shift_x = ((left1 + right1) - (left2 + right2)) / 2
    shift_y = ((top1 + bottom1) - (top2 + bottom2)) / 2
    diagonal_squared = hull_width.square() + hull_height.square()
    distance_iou = iou - quotient(shift_x.square() + shift_y.square(), diagonal_squared, eps)
    if kind == _codes.DISTANCE:
        return distance_iou

    angle1 = _aspect_angle(_length(left1, right1), _length(top1, bottom1))
    angle2 = _aspect_angle(_length(left2, right2), _length(top2, bottom2))
    v = 4 / math.pi**2 * (angle1 - angle2).square()
    alpha = quotient(v, 1 - iou + v, eps).detach()
    return distance_iou - alpha * v


def paired_rotated_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """[...] from two sets of "cxcywhr" boxes [..., 5] that broadcast."""
    shared, area1, area2 = shared_and_own_areas(boxes1, boxes2)
    return quotient(shared, (area1 + area2) - shared, 0.0)


def intersection_over_smaller(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """[N, M]: how much of the smaller box of each pair lies in the other."""
    dtype = arithmetic_dtype(boxes1, boxes2)
    rows, columns = boxes1.to(dtype)[:, None], boxes2.to(dtype)[None]
    if is_rotated(fmt):
        areas = shared_and_own_areas(to_cxcywhr("boxes1", rows, fmt), to_cxcywhr("boxes2", columns, fmt))
    else:
        areas = upright_areas(finite_corners(rows, fmt)[0], finite_corners(columns, fmt)[0])
    shared, area1, area2 = areas
    return quotient(shared, area1.minimum(area2), 0.0)


def clamp_coordinates(corners: Tensor) -> Tensor:
    """Brings float32 or float64 corners into a range where no area or squared distance can overflow."""
    limit = largest_coordinate(corners)
    return corners.clamp(-limit, limit)


def smallest_normal(values: Tensor) -> float:
    """`torch.finfo(values.dtype).tiny` for float32 and float64, in a form that TorchScript compiles."""
    if not torch.jit.is_scripting() and _onnx.is_running():  # Its scalars are float32.
        return 2.0**-126
    return 2.0**-1022 if values.dtype == torch.float64 else 2.0**-126


def check_rotatable(kind: int, fmt: str) -> None:
    if kind != _codes.PLAIN:
        raise ValueError(f"fmt must be axis-aligned for generalized, distance or complete IoU, got '{fmt}'")


def check_eps(eps: float) -> None:
    if not 0 <= eps < math.inf:
        raise ValueError(f"eps must be finite and at least 0, got {eps}")


def finite_corners(boxes: Tensor, fmt: str) -> tuple[Tensor, Tensor]:
    finite = boxes.isfinite().all(boxes.dim() - 1)  # -1 fails for no boxes in ONNX Runtime 1.23
    return clamp_coordinates(to_corners(boxes.where(finite[..., None], 0), fmt)), finite


def upright_areas(corners1: Tensor, corners2: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The area in both boxes, and that of each."""
    left1, top1, right1, bottom1 = corners1.unbind(-1)
    left2, top2, right2, bottom2 = corners2.unbind(-1)
    shared_width = _length(left1.maximum(left2), right1.minimum(right2))
    shared_height = _length(top1.maximum(top2), bottom1.minimum(bottom2))
    area1 = _length(left1, right1) * _length(top1, bottom1)
    area2 = _length(left2, right2) * _length(top2, bottom2)
    return shared_width * shared_height, area1, area2


def _length(start: Tensor, end: Tensor) -> Tensor:
    return (end - start).relu()  # unlike clamp's, its gradient at 0 is the same in every version of torch


def _span(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    return torch.maximum(a.maximum(b), c.maximum(d)) - torch.minimum(a.minimum(b), c.minimum(d))


def quotient(numerator: Tensor, denominator: Tensor, floor: float) -> Tensor:
    """numerator / max(denominator, floor), with no gradient where the floor is in use."""
    floor = max(floor, smallest_normal(denominator))
    above = denominator > floor
    return numerator.where(above, numerator.detach()) / denominator.where(above, floor)


def _aspect_angle(width: Tensor, height: Tensor) -> Tensor:
    """atan(width / height), with no gradient for a box that is all but a point."""
    has_shape = width.square() + height.square() > smallest_normal(width)
    width, height = width.where(has_shape, width.detach()), height.where(has_shape, height.detach())
    if not torch.jit.is_scripting() and _onnx.is_running():  # ONNX Runtime has only atan, for float32.
        return (width / height.abs()).where(width > 0, 0).float().atan().to(width.dtype)
    return torch.atan2(width, height.abs())  # atan2(0, -0.0) would be pi
