"""IoU losses between predicted boxes and their targets, pair by pair."""

import torch
from torch import Tensor

from pydet.ops import _codes
from pydet.ops._arguments import (
    arithmetic_dtype,
    check_boxes,
    check_same_device,
    common_shape,
)
from pydet.ops.reference.iou import check_eps, clamp_coordinates, paired_iou, smallest_normal


def generalized_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - generalized IoU [...] of corner boxes [..., 4] (Rezatofighi et al., 2019).

    `reduction` is "none", "mean" or "sum". `eps` is a floor under the area of the enclosing box.
    """
    return _reduce(_loss(boxes1, boxes2, _codes.GENERALIZED, eps), reduction)


def distance_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - distance IoU [...] of corner boxes [..., 4] (Zheng et al., 2020).

    `reduction` is "none", "mean" or "sum". `eps` is a floor under the enclosing box's squared diagonal.
    """
    return _reduce(_loss(boxes1, boxes2, _codes.DISTANCE, eps), reduction)


def complete_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - complete IoU [...] of corner boxes [..., 4]: `distance_box_iou_loss` and an aspect ratio term."""
    return _reduce(_loss(boxes1, boxes2, _codes.COMPLETE, eps), reduction)


def _loss(boxes1: Tensor, boxes2: Tensor, kind: int, eps: float) -> Tensor:
    check_boxes("boxes1", boxes1)
    check_boxes("boxes2", boxes2)
    check_same_device("boxes1", boxes1, "boxes2", boxes2)
    check_eps(eps)
    common_shape("boxes1", list(boxes1.shape[:-1]), "boxes2", list(boxes2.shape[:-1]))
    dtype = arithmetic_dtype(boxes1, boxes2)
    boxes1, boxes2 = _in_range_or_nan(boxes1.to(dtype)), _in_range_or_nan(boxes2.to(dtype))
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


def _reduce(loss: Tensor, reduction: str) -> Tensor:
    if reduction == "none":
        return loss
    if reduction == "sum":
        return loss.sum()
    if reduction == "mean":
        return loss.sum() / max(loss.numel(), 1)
    raise ValueError(f"reduction must be 'none', 'mean' or 'sum', got '{reduction}'")
