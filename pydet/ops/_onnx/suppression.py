"""NMS through ONNX's NonMaxSuppression.

That operator says nothing of ties or NaN, so it is given priorities, which are all distinct, instead of
scores. Groups become its classes, so no label is ever added to a coordinate.
"""

import math

import torch

from pydet.ops._codes import FORMATS, OVERLAPS, ROTATED
from pydet.ops._onnx.graph import Value, arithmetic_dtype, concatenate, stack
from pydet.ops._onnx.iou import finite_corners

_NO_LIMIT = 2**31 - 1


def nms(
    boxes: Value, scores: Value, labels: Value | None, iou_threshold: float, format: int = 0, overlap: int = 0
) -> Value:
    if format >= ROTATED:
        raise NotImplementedError("pydet.ops.nms of rotated boxes cannot be exported to ONNX")
    if OVERLAPS[overlap] != "iou":
        raise NotImplementedError(
            f"pydet.ops.nms by overlap={OVERLAPS[overlap]!r} cannot be exported to ONNX"
        )
    priority = _priorities(scores.unsqueeze(0))
    by_group = _by_group(priority, None if labels is None else labels.unsqueeze(0))
    rows = _survivors(boxes.reshape(1, -1, 4), FORMATS[format], by_group, iou_threshold, _NO_LIMIT)
    kept = rows.select(1, 2)
    if labels is None:
        return kept
    _, order = priority.select(0, 0).select(0, kept).top(kept.size(0))
    return kept.select(0, order)


def nms_padded(
    boxes: Value,
    scores: Value,
    labels: Value | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_det: int,
) -> tuple[Value, Value, Value]:
    images, count = boxes.size(0), boxes.size(1)
    classes = concatenate([scores.shape(), scores.integers(1)], 0).select(0, 2)  # 1 for scores [B, N]
    scores = scores.reshape(images, count * classes)
    priority = _priorities(scores)
    if score_threshold is not None:
        rounded = torch.tensor(score_threshold, dtype=scores.dtype).item()  # as torch compares
        priority = priority.where(scores.to(arithmetic_dtype(scores)) > rounded, 0)

    if labels is None:
        by_group = priority.reshape(images, count, classes).apply("Transpose", perm=[0, 2, 1])
    else:
        by_group = _by_group(priority, labels)
    image, group, box = _survivors(boxes, "xyxy", by_group, iou_threshold, max_det).columns(3)
    places = stack([image, box * classes + group if labels is None else box])

    # The spare places make sure that there are max_det to choose from.
    survivors = priority.zeros(images, count * classes + max_det)
    best, place = survivors.apply("ScatterND", places, priority.apply("GatherND", places)).top(max_det)
    index = place / classes
    if labels is None:
        label = place - index * classes
    else:
        label = concatenate([labels, labels.zeros(images, max_det)], 1).apply("GatherElements", place, axis=1)
    found = best > 0
    return index.where(found, -1), label.where(found, -1), found.to(torch.int64).sum(1)


def _priorities(scores: Value) -> Value:
    """Distinct positive numbers [B, N] that fall in the order in which the contract takes scores [B, N]."""
    scores = scores.to(arithmetic_dtype(scores))
    count = scores.size(1)
    is_number = scores.equals(scores)
    _, order = scores.where(is_number, -math.inf).top(count)
    countdown = count.apply("Range", 0, -1).apply("Expand", order.shape())
    priority = order.apply("ScatterElements", order, countdown, axis=1)
    return (priority + count.where(is_number, 0)).to(torch.float32)


def _by_group(priority: Value, labels: Value | None) -> Value:
    """[B, groups, N], where a box has its priority in its own group and 0 in the others."""
    if labels is None:
        return priority.unsqueeze(1)
    # The extra label keeps Unique's input from being empty.
    groups = concatenate([labels.reshape(-1), labels.integers(0)], 0).apply("Unique")
    return priority.unsqueeze(1).where(labels.unsqueeze(1).equals(groups.unsqueeze(1)), 0)


def _survivors(boxes: Value, fmt: str, priorities: Value, iou_threshold: float, limit: int) -> Value:
    """Rows of (image, group, box), at most `limit` for each group of each image."""
    if not 0 <= iou_threshold <= 1:
        raise ValueError(f"iou_threshold must be from 0 to 1, got {iou_threshold}")
    (left, top, right, bottom), _ = finite_corners(boxes.to(torch.float32), fmt)
    # The operator would turn an inverted box the right way round. Flattened, it overlaps nothing.
    corners = stack([top, left, bottom.maximum(top), right.maximum(left)])
    return corners.apply(
        "NonMaxSuppression", priorities, corners.integers(limit), [iou_threshold], [0.5], dtype=torch.int64
    )
