"""Greedy non-maximum suppression, one kept box at a time."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from pydet.ops import _codes
from pydet.ops._arguments import arithmetic_dtype, as_float, position_among
from pydet.ops._formats import is_rotated, to_corners
from pydet.ops.reference.exponential import exp_of_negative, power_of_fraction
from pydet.ops.reference.iou import box_iou, clamp_coordinates, distance_box_iou, intersection_over_smaller

Measure = Callable[[Tensor, Tensor], Tensor]


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    fmt: str = "xyxy",
    overlap: str = "iou",
    exponent: float = 1.0,
) -> Tensor:
    return batched_nms(boxes, scores, torch.zeros_like(scores), iou_threshold, fmt, overlap, exponent)


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    fmt: str = "xyxy",
    overlap: str = "iou",
    exponent: float = 1.0,
) -> Tensor:
    measure = overlap_measure(overlap, fmt, exponent)
    return _keep_best(boxes, scores, idxs, iou_threshold, measure, limit=len(boxes))


def nms_padded(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    score_threshold: float | None = None,
    max_det: int = 300,
    overlap: str = "iou",
    exponent: float = 1.0,
) -> tuple[Tensor, Tensor, Tensor]:
    if boxes.dim() != 3 or scores.shape[:2] != boxes.shape[:2] or scores.dim() > 3:
        raise ValueError(
            "boxes must have shape [B, N, 4] and scores [B, N] or [B, N, C], "
            f"got {list(boxes.shape)} and {list(scores.shape)}"
        )
    if labels is not None and (scores.dim() != 2 or labels.shape != scores.shape):
        raise ValueError(f"labels {list(labels.shape)} and scores {list(scores.shape)} must both be [B, N]")
    if max_det < 0:
        raise ValueError(f"max_det must be at least 0, got {max_det}")

    measure = overlap_measure(overlap, "xyxy", exponent)
    scores = scores if scores.dim() == 3 else scores[..., None]
    takes_part = torch.ones_like(scores).bool() if score_threshold is None else scores > score_threshold
    index = boxes.new_full((len(boxes), max_det), -1, dtype=torch.int64)
    label = index.clone()
    for image in range(len(boxes)):
        box, column = torch.where(takes_part[image])
        group = column if labels is None else labels[image, box]
        kept = _keep_best(
            boxes[image, box], scores[image, box, column], group, iou_threshold, measure, max_det
        )
        index[image, : len(kept)] = box[kept]
        label[image, : len(kept)] = group[kept]
    return index, label, (index >= 0).sum(1)


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None = None,
    method: str = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 0.001,
) -> tuple[Tensor, Tensor]:
    gaussian = position_among(["linear", "gaussian"], "method", method) == 1
    dtype = arithmetic_dtype(boxes, scores) if scores.is_floating_point() else torch.float64
    boxes, scores = boxes.detach().to(dtype), scores.detach().to(dtype, copy=True)
    kept: list[int] = []
    waiting = torch.where(scores > score_threshold)[0]
    while len(waiting) > 0:
        best = int(waiting[scores[waiting].argmax()])
        kept.append(best)
        waiting = waiting[waiting != best]
        rivals = waiting if labels is None else waiting[labels[waiting] == labels[best]]
        iou = box_iou(boxes[best, None], boxes[rivals])[0]
        if gaussian:
            scores[rivals] *= exp_of_negative(-iou.square() / sigma).where(iou > 0, 1)
        else:
            scores[rivals] *= 1 - iou * (iou > iou_threshold)
        waiting = waiting[scores[waiting] > score_threshold]
    index = torch.tensor(kept, dtype=torch.int64, device=boxes.device)
    return index, scores[index]


def overlap_measure(overlap: str, fmt: str = "xyxy", exponent: float = 1.0) -> Measure:
    """The function that gives the [N, M] overlaps which NMS compares with its threshold."""
    measures = (box_iou, distance_box_iou, intersection_over_smaller)
    measure = measures[position_among(list(_codes.OVERLAPS), "overlap", overlap)]
    if not 0 < exponent < math.inf:
        raise ValueError(f"exponent must be positive and finite, got {exponent}")
    if exponent == 1:
        return partial(measure, fmt=fmt)
    if overlap != "diou":
        raise ValueError(f"exponent must be 1 unless overlap is 'diou', got {exponent}")
    if is_rotated(fmt):
        raise ValueError("overlap must be 'iou' or 'smaller' for rotated boxes, got 'diou'")
    return lambda a, b: box_iou(a, b, fmt) - power_of_fraction(_distance_penalty(a, b, fmt), exponent)


def _distance_penalty(boxes1: Tensor, boxes2: Tensor, fmt: str) -> Tensor:
    """[N, M]: the d**2 / c**2 of `distance_box_iou`."""
    a, b = (clamp_coordinates(to_corners(as_float(boxes), fmt)) for boxes in (boxes1[:, None], boxes2[None]))
    shift = ((a[..., :2] + a[..., 2:]) - (b[..., :2] + b[..., 2:])) / 2
    points = torch.cat(torch.broadcast_tensors(a, b), -1).unflatten(-1, (4, 2))
    hull = points.amax(-2) - points.amin(-2)
    return shift.square().sum(-1) / hull.square().sum(-1).clamp(min=1e-7)


def _keep_best(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor,
    iou_threshold: float,
    measure: Measure,
    limit: int,
) -> Tensor:
    if not 0 <= iou_threshold <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, got {iou_threshold}")
    if scores.shape != boxes.shape[:1] or groups.shape != scores.shape:
        raise ValueError(
            f"scores {list(scores.shape)} and labels {list(groups.shape)} must both be [{len(boxes)}]"
        )
    kept: list[int] = []
    waiting = _ranking(scores)
    while len(waiting) > 0 and len(kept) < limit:
        best, waiting = int(waiting[0]), waiting[1:]
        kept.append(best)
        overlaps = measure(boxes[best, None], boxes[waiting])[0] > iou_threshold
        waiting = waiting[~(overlaps & (groups[waiting] == groups[best]))]
    return torch.tensor(kept, dtype=torch.int64, device=boxes.device)


def _ranking(scores: Tensor) -> Tensor:
    """Indices by falling score. The lower index wins a tie, and NaN comes after -inf."""
    order = scores.nan_to_num(0.0, math.inf, -math.inf).argsort(descending=True, stable=True)
    is_nan = scores[order].isnan()
    return torch.cat([order[~is_nan], order[is_nan]])
