"""Greedy non-maximum suppression."""

import torch
from torch import Tensor

from pydet.ops import _native
from pydet.ops._arguments import as_float, as_int64, check_boxes, format_code
from pydet.ops.boxes import to_corners


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, fmt: str = "xyxy") -> Tensor:
    """The indices of the boxes that survive, as int64 by falling score.

    A box is dropped exactly when its `box_iou` with a better box that was kept is above `iou_threshold`.
    The lower index wins a tie, and a NaN score ranks last.

    Args:
        boxes: [N, 4] in the format `fmt`: "xyxy", "xywh" or "cxcywh".
        scores: [N].
        iou_threshold: from 0 to 1.
    """
    return _native.nms(_float_corners(boxes, fmt), _float_scores(scores), None, iou_threshold)


def batched_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, fmt: str = "xyxy"
) -> Tensor:
    """`nms` within each group of boxes. `idxs` [N], of any dtype, names the group of each box."""
    if idxs.dtype != torch.int64:
        idxs = _bit_patterns(idxs) if idxs.is_floating_point() else idxs.long()
    return _native.nms(_float_corners(boxes, fmt), _float_scores(scores), idxs, iou_threshold)


def nms_padded(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    *,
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
    boxes, scores = _float_corners(boxes, "xyxy"), _float_scores(scores)
    return _native.nms_padded(boxes, scores, as_int64(labels), iou_threshold, score_threshold, max_det)


def _float_corners(boxes: Tensor, fmt: str) -> Tensor:
    if fmt == "xyxy":
        return boxes if boxes.is_floating_point() else boxes.float()
    format_code(fmt)
    check_boxes("boxes", boxes)
    return to_corners(as_float(boxes), fmt)


def _float_scores(scores: Tensor) -> Tensor:
    return scores if scores.is_floating_point() else scores.double()


def _bit_patterns(labels: Tensor) -> Tensor:
    """Integers that are equal where the floats are. Rounding instead would merge 0.25 with 0.5."""
    bits = as_float(labels).view(torch.int64 if labels.dtype == torch.float64 else torch.int32)
    return bits.long().masked_fill(labels == 0, 0)  # -0.0 has bits of its own
