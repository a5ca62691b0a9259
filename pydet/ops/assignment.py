"""Which points of a dense detector learn which object. No rule here builds a matrix of objects by points.

All take `truth` [B, G, 4] as corner boxes, of which the first `counts` [B] are objects; by default all are.
Each gives an int64 `index` [B, N]: a point's object, or -1. Nothing has a gradient.
"""

import torch
from torch import Tensor

from pydet.ops._arguments import as_int64, common_float, kernel_floats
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
) -> tuple[Tensor, Tensor]:
    """Task-aligned assignment (Feng et al., 2021).

    Of the points inside its box, an object claims the `topk` by score**alpha * IoU**beta. A point with
    several claims goes to the claimant of highest IoU.

    Args:
        labels: each object's class, [B, G].
        points: (x, y) of each point, [N, 2].
        boxes: the predicted corner boxes, [B, N, 4].
        scores: the predicted probabilities, [B, N, C].

    Returns:
        `index`, and `quality` [B, N]: the metric, scaled so that an object's largest equals its largest IoU.
    """
    truth, points = kernel_floats(truth), kernel_floats(points)
    boxes, scores = kernel_floats(boxes), kernel_floats(scores)
    return _task_aligned_op(
        truth, _classes(labels), points, boxes, scores, as_int64(counts), topk, alpha, beta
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
    """Of the points near its centre, an object claims the k of lowest cost (Ge et al., 2021).

    k is the sum of its `topk` best IoUs, rounded down, and at least 1. The cost is the cross-entropy of
    sqrt(scores), summed over the classes, less `iou_weight` * log(IoU). A point with several claims goes to
    the claimant of lowest cost. The other arguments are those of `assign_task_aligned`.

    Args:
        strides: [N]. A point is near if it is less than `radius` strides away along both axes.

    Returns:
        `index`, and the IoU [B, N] of each point's box with its object.
    """
    truth, points, strides = kernel_floats(truth), kernel_floats(points), kernel_floats(strides)
    boxes, scores = kernel_floats(boxes), kernel_floats(scores)
    return _simota_op(
        truth, _classes(labels), points, strides, boxes, scores, as_int64(counts), topk, radius, iou_weight
    )


def assign_atss(
    truth: Tensor, anchors: Tensor, level_sizes: list[int], counts: Tensor | None = None, topk: int = 9
) -> Tensor:
    """Adaptive training sample selection (Zhang et al., 2020).

    An object's candidates are the `topk` anchors of each level whose centres are nearest to its own. It
    claims those that have their centre inside it, and an IoU of at least the candidates' mean plus standard
    deviation. An anchor with several claims goes to the claimant of highest IoU.

    Args:
        anchors: corner boxes [N, 4], level by level.
        level_sizes: how many anchors each level has.
    """
    return _atss_op(kernel_floats(truth), kernel_floats(anchors), _sizes(level_sizes), as_int64(counts), topk)


def assign_fcos(
    truth: Tensor, anchors: Tensor, level_sizes: list[int], counts: Tensor | None = None, radius: float = 1.5
) -> Tensor:
    """FCOS's rule, with centre sampling (Tian et al., 2019).

    An object claims the points inside it and near its centre, on the level that suits its size. A point with
    several claims goes to the claimant of smallest area.

    Args:
        anchors: [N, 4], the finest level first: a square around each point, whose side is the stride.
        level_sizes: how many points each level has.
        radius: a point is near if it is less than so many strides away along both axes.
    """
    return _fcos_op(
        kernel_floats(truth), kernel_floats(anchors), _sizes(level_sizes), as_int64(counts), radius
    )


def _sizes(level_sizes: list[int]) -> list[int]:
    """A trace has tensors for sizes, and can record a list of them only as constants."""
    return [int(size) for size in level_sizes] if torch.jit.is_tracing() else level_sizes


def _classes(labels: Tensor) -> Tensor:
    return labels if labels.is_floating_point() else labels.long()  # The kernel refuses floats.


# The ops in PyTorch's machinery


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
