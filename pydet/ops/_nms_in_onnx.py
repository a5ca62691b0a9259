"""NMS through ONNX's NonMaxSuppression.

That operator says nothing of ties or NaN, so its scores are priorities, which are all distinct.
Groups become its classes, so no label is ever added to a coordinate.
"""

import math

import torch
from torch import Tensor

from pydet.ops import _codes, _onnx
from pydet.ops._arguments import as_float
from pydet.ops.reference.iou import finite_corners

_NO_LIMIT = 2**31 - 1


def nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    iou_threshold: float,
    format: int = 0,
    overlap: int = 0,
    exponent: float = 1.0,
) -> Tensor:
    if format >= _codes.ROTATED:
        _onnx.refuse("nms of rotated boxes")
    _check("nms", iou_threshold, overlap, exponent)
    priority = _priorities(scores[None])
    by_group = _by_group(priority, None if labels is None else labels[None])
    kept = _survivors(boxes[None], _codes.FORMATS[format], by_group, iou_threshold, _NO_LIMIT)[:, 2]
    ranks, order = (
        torch.zeros_like(priority[0]).scatter(0, kept, priority[0].gather(0, kept)).sort(descending=True)
    )
    return order.gather(0, ranks.nonzero()[:, 0])


def nms_padded(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_det: int,
    overlap: int = 0,
    exponent: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    _check("nms_padded", iou_threshold, overlap, exponent)
    scores = scores if scores.dim() == 3 else scores[:, :, None]
    images, count, classes = scores.shape
    scores = scores.reshape(images, count * classes)
    priority = _priorities(scores)
    if score_threshold is not None:
        priority = priority.where(scores > score_threshold, 0)

    if labels is None:
        by_group = priority.reshape(images, count, classes).transpose(1, 2)
    else:
        by_group = _by_group(priority, labels)
    rows = _survivors(boxes, "xyxy", by_group, iou_threshold, max_det)
    places = rows[:, 0], rows[:, 2] * classes + rows[:, 1] if labels is None else rows[:, 2]

    # The spare places make sure that there are max_det to choose from.
    survivors = priority.new_zeros(images, count * classes + max_det)
    best, place = survivors.index_put(places, priority[places]).topk(max_det, dim=1)
    index = place.div(classes, rounding_mode="floor")
    if labels is None:
        label = place - index * classes
    else:
        label = torch.cat([labels, labels.new_zeros(images, max_det)], dim=1).gather(1, place)
    found = best > 0
    return index.where(found, -1), label.where(found, -1), found.long().sum(1)


def surviving_scores(boxes: Tensor, scores: Tensor, iou_threshold: Tensor) -> Tensor:
    """For a graph whose threshold [1] is an input: scores [B, N] from 0 up, with 0 for each dropped box."""
    priority = _priorities(scores).where(scores > 0, 0)
    rows = _survivors(boxes, "xyxy", priority[:, None], iou_threshold, _NO_LIMIT)
    places = rows[:, 0], rows[:, 2]
    return torch.zeros_like(scores).index_put(places, scores[places])


def _check(name: str, iou_threshold: float, overlap: int, exponent: float) -> None:
    if _codes.OVERLAPS[overlap] != "iou":
        _onnx.refuse(f"{name} with overlap={_codes.OVERLAPS[overlap]!r}")
    if exponent != 1:
        raise ValueError(f"exponent must be 1 unless overlap is 'diou', got {exponent}")
    if not 0 <= iou_threshold <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, got {iou_threshold}")


def _priorities(scores: Tensor) -> Tensor:
    """Distinct positive numbers [B, N] that sort in the order that NMS defines for scores [B, N]."""
    scores = as_float(scores)
    count, is_number = scores.shape[1], ~scores.isnan()
    order = scores.where(is_number, -math.inf).sort(dim=1, descending=True)[1]  # In ONNX, this is stable.
    countdown = torch.zeros_like(order) + torch.arange(count, 0, -1, device=order.device)
    return (order.scatter(1, order, countdown) + count * is_number.long()).float()


def _by_group(priority: Tensor, labels: Tensor | None) -> Tensor:
    """[B, groups, N], where a box has its priority in its own group and 0 in the others."""
    if labels is None:
        return priority[:, None]
    # The extra label keeps the input of Unique from being empty.
    groups = torch.cat([labels.reshape(-1), labels.new_zeros(1)]).unique()
    return priority[:, None].where(labels[:, None] == groups[:, None], 0)


def _survivors(boxes: Tensor, fmt: str, priorities: Tensor, iou: float | Tensor, limit: int) -> Tensor:
    """Rows of (image, group, box), at most `limit` for each group of each image."""
    corners, _ = finite_corners(boxes.float(), fmt)
    # The operator would turn an inverted box the right way round. Flattened, it overlaps nothing.
    corners = torch.cat([corners[:, :, :2], corners[:, :, 2:].maximum(corners[:, :, :2])], dim=2)
    options = iou if isinstance(iou, Tensor) else corners.new_full([1], iou), corners.new_full([1], 0.5)
    inputs = [corners, priorities, corners.new_full([1], limit, dtype=torch.int64), *options]
    return _onnx.node("NonMaxSuppression", inputs, corners[:, None, :, 0].nonzero())
