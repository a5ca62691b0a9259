"""Non-maximum suppression, greedy and soft."""

import torch
from torch import Tensor

from pydet.ops import _codes, _native
from pydet.ops._arguments import as_float, as_int64, format_code, position_among
from pydet.ops._formats import to_cxcywhr


def nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, fmt: str = "xyxy", overlap: str = "iou"
) -> Tensor:
    """The indices of the boxes that survive, as int64 by falling score.

    A box is dropped exactly when its overlap with a better box that was kept is above `iou_threshold`.
    The lower index wins a tie, and a NaN score ranks last.

    Args:
        boxes: [N, 4], or [N, 5] or [N, 8] if rotated.
        scores: [N].
        iou_threshold: from 0 to 1.
        fmt: any format of `box_convert`.
        overlap: "iou" is `box_iou(kept, box)`, "diou" is `distance_box_iou` (of upright boxes only), and
            "smaller" is the shared area over that of the smaller box.
    """
    if fmt == "xyxy" and overlap == "iou":
        return _native.nms(_float_boxes(boxes), _float_scores(scores), None, iou_threshold)
    return _nms_with_modes(boxes, scores, None, iou_threshold, fmt, overlap)


def batched_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, fmt: str = "xyxy", overlap: str = "iou"
) -> Tensor:
    """`nms` within each group of boxes. `idxs` [N], of any dtype, names the group of each box."""
    groups = _int64_groups(idxs)
    if fmt == "xyxy" and overlap == "iou":
        return _native.nms(_float_boxes(boxes), _float_scores(scores), groups, iou_threshold)
    return _nms_with_modes(boxes, scores, groups, iou_threshold, fmt, overlap)


def nms_padded(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    score_threshold: float | None = None,
    max_det: int = 300,
) -> tuple[Tensor, Tensor, Tensor]:
    """`batched_nms` for each image of a batch, with results of a fixed shape, so a GPU never has to wait.

    Args:
        boxes: corner boxes [B, N, 4].
        scores: [B, N], or [B, N, C] to make each box a candidate in each of C classes.
        iou_threshold: from 0 to 1.
        labels: integer groups [B, N], for scores [B, N] only. By default there is one group, 0.
        score_threshold: only scores above this take part. By default all do.
        max_det: how many survivors to report for each image.

    Returns:
        index [B, max_det] into N and label [B, max_det], by falling score and padded with -1, and count [B].
    """
    boxes, scores = _float_boxes(boxes), _float_scores(scores)
    return _native.nms_padded(boxes, scores, as_int64(labels), iou_threshold, score_threshold, max_det)


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None = None,
    method: str = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 0.001,
) -> tuple[Tensor, Tensor]:
    """Lowers the scores of the boxes that overlap a better one, where `nms` drops them (Bodla et al., 2017).

    Args:
        boxes: corner boxes [N, 4].
        scores: [N].
        labels: groups [N] of any dtype, which cannot affect each other. By default there is one.
        method: "gaussian" multiplies a score by exp(-IoU**2 / sigma). "linear" multiplies it by 1 - IoU, if
            the IoU is above `iou_threshold`.
        score_threshold: at least 0. A box is dropped as soon as its score is not above this.

    Returns:
        The int64 indices [K] of the boxes that are left, and their new scores [K], which fall. Those are
        float64 if either input is or the scores are integers, else float32, and have no gradient.
    """
    gaussian = position_among(["linear", "gaussian"], "method", method) == 1
    boxes, scores = _float_boxes(boxes.detach()), _float_scores(scores.detach())
    groups = None if labels is None else _int64_groups(labels)
    lowered = _native.soft_nms_scores(boxes, scores, groups, gaussian, sigma, iou_threshold, score_threshold)
    left = lowered.nonzero()[:, 0]
    falling, order = lowered[left].sort(descending=True, stable=True)
    return left[order], falling


def _nms_with_modes(
    boxes: Tensor, scores: Tensor, groups: Tensor | None, iou_threshold: float, fmt: str, overlap: str
) -> Tensor:
    boxes, scores = _float_boxes(boxes), _float_scores(scores)
    code, measure = format_code(fmt), position_among(list(_codes.OVERLAPS), "overlap", overlap)
    if code > _codes.ROTATED and not (boxes.dim() == 1 and boxes.shape[0] == 0):
        boxes = to_cxcywhr("boxes", boxes, fmt)
    return _native.nms(boxes, scores, groups, iou_threshold, min(code, _codes.ROTATED), measure)


def _float_boxes(boxes: Tensor) -> Tensor:
    return boxes if boxes.is_floating_point() else boxes.float()


def _float_scores(scores: Tensor) -> Tensor:
    return scores if scores.is_floating_point() else scores.double()


def _int64_groups(labels: Tensor) -> Tensor:
    """Integers that are equal where the labels are. Rounding floats instead would merge 0.25 with 0.5."""
    if labels.dtype == torch.int64:
        return labels
    if not labels.is_floating_point():
        return labels.long()
    rising, order = as_float(labels.detach()).flatten().sort()
    numbers = (rising != torch.cat([rising.new_zeros(1), rising])[:-1]).long().cumsum(0)
    return numbers.scatter(0, order, numbers).view(labels.shape)
