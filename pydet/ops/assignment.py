"""Label assignment: which predictions of a dense detector learn which object.

No assigner builds a matrix of objects by points, and no result has a gradient.
"""

import torch
from torch import Tensor

from pydet.ops._arguments import as_int64, common_float, kernel_floats, position_among
from pydet.ops._registry import declare


def assign_task_aligned(
    truth: Tensor,
    labels: Tensor,
    points: Tensor,
    boxes: Tensor,
    scores: Tensor,
    counts: Tensor | None = None,
    topk: int = 13,
    alpha: float = 1.0,
    beta: float = 6.0,
    overlap: str = "iou",
    min_side: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Task-aligned label assignment, as in TOOD (Feng et al., 2021).

    Each object selects the `topk` points inside its box with the highest alignment metric,
    `score**alpha * IoU**beta`. If several objects select a point, the one with the highest IoU gets it.

    Args:
        truth: The ground-truth boxes `[B, G, 4]` as (x1, y1, x2, y2).
        labels: The class of each object, `[B, G]`.
        points: The (x, y) position of each point, `[N, 2]`, in the same units as the boxes.
        boxes: The predicted boxes `[B, N, 4]` as (x1, y1, x2, y2).
        scores: The predicted class probabilities, `[B, N, C]`.
        counts: The number of objects in each image, `[B]`. By default all G rows are objects.
        topk: The largest number of points for one object.
        alpha: The exponent of the score in the metric.
        beta: The exponent of the IoU in the metric.
        overlap: "iou", or "ciou" to use the complete IoU, at least 0, in every place of the IoU.
        min_side: An object looks for points as if its sides were at least this long. With twice the finest
            stride, even an object between the points gets some.

    Returns:
        A tuple `(index, quality)`, both `[B, N]`. `index` is the object of each point as int64, or -1 for
        background. `quality` is the metric, scaled so that its largest value for an object equals the largest
        IoU among that object's points.
    """
    truth, points = kernel_floats(truth), kernel_floats(points)
    boxes, scores = kernel_floats(boxes), kernel_floats(scores)
    by_ciou = position_among(["iou", "ciou"], "overlap", overlap) == 1
    return _task_aligned_op(
        truth, _classes(labels), points, boxes, scores, as_int64(counts), topk, alpha, beta, by_ciou, min_side
    )


def assign_simota(
    truth: Tensor,
    labels: Tensor,
    points: Tensor,
    strides: Tensor,
    boxes: Tensor,
    scores: Tensor,
    counts: Tensor | None = None,
    topk: int = 10,
    radius: float = 1.5,
    iou_weight: float = 3.0,
) -> tuple[Tensor, Tensor]:
    """SimOTA label assignment, as in YOLOX (Ge et al., 2021).

    Each object selects the k points with the lowest cost among those near its centre. If several objects
    select a point, the one with the lowest cost gets it. The cost is the binary cross-entropy of
    `sqrt(scores)`, summed over the classes, minus `iou_weight * log(IoU)`.

    Args:
        truth: The ground-truth boxes `[B, G, 4]` as (x1, y1, x2, y2).
        labels: The class of each object, `[B, G]`.
        points: The (x, y) position of each point, `[N, 2]`, in the same units as the boxes.
        strides: The stride of each point's grid, `[N]`, in the same units.
        boxes: The predicted boxes `[B, N, 4]` as (x1, y1, x2, y2).
        scores: The predicted class probabilities, `[B, N, C]`.
        counts: The number of objects in each image, `[B]`. By default all G rows are objects.
        topk: The dynamic k of an object is the sum of its `topk` highest IoUs, rounded down, and at least 1.
        radius: A point is near a centre if it is less than this many strides away in both x and y.
        iou_weight: The weight of the IoU term in the cost.

    Returns:
        A tuple `(index, iou)`, both `[B, N]`. `index` is the object of each point as int64, or -1 for
        background. `iou` is the IoU of the predicted box with that object.
    """
    truth, points, strides = kernel_floats(truth), kernel_floats(points), kernel_floats(strides)
    boxes, scores = kernel_floats(boxes), kernel_floats(scores)
    return _simota_op(
        truth, _classes(labels), points, strides, boxes, scores, as_int64(counts), topk, radius, iou_weight
    )


def assign_atss(
    truth: Tensor, anchors: Tensor, level_sizes: list[int], counts: Tensor | None = None, topk: int = 9
) -> Tensor:
    """Adaptive training sample selection, ATSS (Zhang et al., 2020).

    Each object selects the candidates whose centre is inside its box, and whose IoU is at least the mean plus
    the standard deviation of all its candidates. If several objects select an anchor, the one with the
    highest IoU gets it.

    Args:
        truth: The ground-truth boxes `[B, G, 4]` as (x1, y1, x2, y2).
        anchors: Boxes `[N, 4]` in the same format, ordered by pyramid level.
        level_sizes: The number of anchors in each level.
        counts: The number of objects in each image, `[B]`. By default all G rows are objects.
        topk: The candidates of an object are the `topk` anchors of each level that are nearest to its centre.

    Returns:
        The int64 index `[B, N]` of the object that each anchor is assigned to, or -1 for background.
    """
    return _atss_op(kernel_floats(truth), kernel_floats(anchors), _sizes(level_sizes), as_int64(counts), topk)


def assign_fcos(
    truth: Tensor, anchors: Tensor, level_sizes: list[int], counts: Tensor | None = None, radius: float = 1.5
) -> Tensor:
    """The label assignment of FCOS, with centre sampling (Tian et al., 2019).

    Each object selects the points that are inside its box and near its centre, on the level that fits its
    size. If several objects select a point, the one with the smallest area gets it.

    Args:
        truth: The ground-truth boxes `[B, G, 4]` as (x1, y1, x2, y2).
        anchors: A square around each point, `[N, 4]`, whose side is the stride. The finest level comes first.
        level_sizes: The number of points in each level.
        counts: The number of objects in each image, `[B]`. By default all G rows are objects.
        radius: A point is near a centre if it is less than this many strides away in both x and y.

    Returns:
        The int64 index `[B, N]` of the object that each point is assigned to, or -1 for background.
    """
    return _fcos_op(
        kernel_floats(truth), kernel_floats(anchors), _sizes(level_sizes), as_int64(counts), radius
    )


def _sizes(level_sizes: list[int]) -> list[int]:
    """In a trace, sizes are tensors, and a list of them can be recorded only as constants."""
    return [int(size) for size in level_sizes] if torch.jit.is_tracing() else level_sizes


def _classes(labels: Tensor) -> Tensor:
    return labels if labels.is_floating_point() else labels.long()  # The kernel refuses floats.


# Registration with PyTorch


def _fake_task_aligned(
    truth: Tensor,
    labels: Tensor,
    points: Tensor,
    boxes: Tensor,
    scores: Tensor,
    counts: Tensor | None,
    *_: object,
) -> tuple[Tensor, Tensor]:
    index = truth.new_empty((truth.shape[0], points.shape[0]), dtype=torch.int64)
    return index, torch.empty_like(index, dtype=common_float([truth, points, boxes, scores]))


def _fake_simota(
    truth: Tensor,
    labels: Tensor,
    points: Tensor,
    strides: Tensor,
    boxes: Tensor,
    scores: Tensor,
    counts: Tensor | None,
    *_: object,
) -> tuple[Tensor, Tensor]:
    return _fake_task_aligned(truth, labels, points, boxes, scores, counts)


def _fake_by_anchor(
    truth: Tensor, anchors: Tensor, level_sizes: list[int], counts: Tensor | None, *_: object
) -> Tensor:
    return truth.new_empty((truth.shape[0], anchors.shape[0]), dtype=torch.int64)


_task_aligned_op = declare("assign_task_aligned", fake=_fake_task_aligned)
_simota_op = declare("assign_simota", fake=_fake_simota)
_atss_op = declare("assign_atss", fake=_fake_by_anchor)
_fcos_op = declare("assign_fcos", fake=_fake_by_anchor)
