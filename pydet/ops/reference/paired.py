"""The IoU of pairs of boxes, and the IoU losses."""

import torch
from torch import Tensor

from pydet.ops import _codes
from pydet.ops._arguments import arithmetic_dtype, position_among, reduced
from pydet.ops._formats import for_pairing
from pydet.ops.reference.iou import (
    check_eps,
    check_rotatable,
    clamp_coordinates,
    finite_corners,
    paired_iou,
    paired_rotated_iou,
    quotient,
    smallest_normal,
    upright_areas,
)
from pydet.ops.reference.rotated import shared_and_own_areas


def paired_box_iou(a: Tensor, b: Tensor, kind: str = "iou", eps: float = 1e-7, fmt: str = "xyxy") -> Tensor:
    a, b = for_pairing("a", a, fmt), for_pairing("b", b, fmt)
    code = position_among(list(_codes.PAIR_KINDS), "kind", kind)
    return of_pairs(a, b, code, 0.0 if code == _codes.GENERALIZED else eps, False)


def generalized_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    return reduced(of_pairs(boxes1, boxes2, _codes.GENERALIZED, eps, True), reduction)


def distance_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    return reduced(of_pairs(boxes1, boxes2, _codes.DISTANCE, eps, True), reduction)


def complete_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    return reduced(of_pairs(boxes1, boxes2, _codes.COMPLETE, eps, True), reduction)


def of_pairs(boxes1: Tensor, boxes2: Tensor, kind: int, eps: float, as_loss: bool) -> Tensor:
    check_eps(eps)
    dtype = arithmetic_dtype(boxes1, boxes2)
    return (_loss if as_loss else _overlap)(boxes1.to(dtype), boxes2.to(dtype), kind, eps)


def _overlap(boxes1: Tensor, boxes2: Tensor, kind: int, eps: float) -> Tensor:
    if boxes1.shape[-1] == 5 and kind <= _codes.COMPLETE:
        check_rotatable(kind, "cxcywhr")
        return paired_rotated_iou(boxes1, boxes2)
    if boxes1.shape[-1] == 5:
        return _covered_share(kind, *shared_and_own_areas(boxes1, boxes2))
    (corners1, finite1), (corners2, finite2) = finite_corners(boxes1, "xyxy"), finite_corners(boxes2, "xyxy")
    if kind <= _codes.COMPLETE:
        return paired_iou(corners1, corners2, kind, eps).where(
            finite1 & finite2, 0 if kind == _codes.PLAIN else -1
        )
    return _covered_share(kind, *upright_areas(corners1, corners2))


def _covered_share(kind: int, shared: Tensor, area1: Tensor, area2: Tensor) -> Tensor:
    area = {_codes.SMALLER: area1.minimum(area2), _codes.FIRST: area1, _codes.SECOND: area2}[kind]
    return quotient(shared, area, 0.0)


def _loss(boxes1: Tensor, boxes2: Tensor, kind: int, eps: float) -> Tensor:
    boxes1, boxes2 = _in_range_or_nan(boxes1), _in_range_or_nan(boxes2)
    loss = 1 - paired_iou(boxes1, boxes2, kind, eps)

    # Around a box with no area IoU is 0 in every direction, so its true gradient would leave the box
    # collapsed for good. Such a pair keeps its loss, but takes a gradient that points straight at the target.
    pull = _corner_distance(boxes1, boxes2)
    return torch.where(_has_area(boxes1) & _has_area(boxes2), loss, loss.detach() + (pull - pull.detach()))


def _in_range_or_nan(boxes: Tensor) -> Tensor:
    """Infinities become NaN, as 0 * inf does, so that a diverging network cannot pass for a finite one."""
    return clamp_coordinates(boxes) + 0 * boxes.detach()


def _has_area(boxes: Tensor) -> Tensor:
    x1, y1, x2, y2 = boxes.unbind(-1)
    return (x2 > x1) & (y2 > y1)


def _corner_distance(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """The squared distance of the corners, in units of the pair's size: its gradient scales as IoU's does."""
    error = boxes1 - boxes2
    with torch.no_grad():
        sides1, sides2 = boxes1[..., 2:] - boxes1[..., :2], boxes2[..., 2:] - boxes2[..., :2]
        size = error.square().sum(-1) + sides1.square().sum(-1) + sides2.square().sum(-1)
    return error.square().sum(-1) / size.clamp(min=smallest_normal(size))
