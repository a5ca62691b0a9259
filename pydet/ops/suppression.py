"""Non-maximum suppression, greedy and soft."""

import torch
from torch import Tensor

from pydet.ops import _codes, _nms_in_onnx, _onnx
from pydet.ops._arguments import arithmetic_dtype, as_float, as_int64, format_code, position_among
from pydet.ops._formats import to_cxcywhr
from pydet.ops._registry import declare


def nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    fmt: str = "xyxy",
    overlap: str = "iou",
    exponent: float = 1.0,
) -> Tensor:
    """Non-maximum suppression (NMS).

    A box is removed exactly when its overlap with a higher-scoring kept box is above `iou_threshold`. For
    equal scores the lower index comes first, and a NaN score comes last.

    Args:
        boxes: `[N, 4]`, or `[N, 5]` or `[N, 8]` if rotated.
        scores: `[N]`.
        iou_threshold: The overlap above which a box is suppressed, from 0 to 1.
        fmt: Any format of `box_convert`.
        overlap: "iou" is `box_iou(kept, box)`. "diou" is `distance_box_iou`, for axis-aligned boxes only.
            "smaller" is the intersection divided by the area of the smaller box.
        exponent: Only for "diou", which becomes `IoU - (d**2 / c**2) ** exponent`. This is darknet's
            `beta_nms`.

    Returns:
        The int64 indices `[K]` of the kept boxes, sorted by descending score.
    """
    is_plain = fmt == "xyxy" and overlap == "iou" and exponent == 1
    if is_plain and boxes.is_floating_point() and scores.is_floating_point():
        return nms_op(boxes, scores, None, iou_threshold)
    return _nms_with_modes(boxes, scores, None, iou_threshold, fmt, overlap, exponent)


def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    fmt: str = "xyxy",
    overlap: str = "iou",
    exponent: float = 1.0,
) -> Tensor:
    """Runs `nms` separately on each group of boxes, such as each class.

    `idxs` has shape `[N]` and any dtype, and gives the group of each box. The other arguments and the result
    are the same as in `nms`.
    """
    is_plain = boxes.dim() == 2 and boxes.shape[1] == 4 and scores.dim() == 1 and idxs.dim() == 1
    if fmt == "xyxy" and not is_plain and boxes.numel() == 0:  # as `torch.tensor([])` gives
        return torch.empty(0, dtype=torch.int64, device=boxes.device)
    groups = int64_groups(idxs)
    if fmt == "xyxy" and overlap == "iou" and exponent == 1:
        return nms_op(_float_boxes(boxes), float_scores(scores), groups, iou_threshold)
    return _nms_with_modes(boxes, scores, groups, iou_threshold, fmt, overlap, exponent)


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
    """Runs `batched_nms` on each image of a batch, with results of a fixed shape.

    Because the shapes do not depend on the data, the call does not synchronize with the GPU.

    Args:
        boxes: `[B, N, 4]` as (x1, y1, x2, y2).
        scores: `[B, N]`, or `[B, N, C]` to make each box a candidate in each of C classes.
        iou_threshold: The overlap above which a box is suppressed, from 0 to 1.
        labels: The integer group of each box, `[B, N]`, only for scores `[B, N]`. By default all are 0.
        score_threshold: Only candidates with a score above this are used. By default all are used.
        max_det: The largest number of boxes to return for one image.
        overlap: The same as in `nms`.
        exponent: The same as in `nms`.

    Returns:
        A tuple `(index, label, count)` of int64 tensors. `index` and `label` are `[B, max_det]`: the position
        among the N boxes and the label of each kept box, sorted by descending score and padded with -1.
        `count` is `[B]`: the number of kept boxes in each image.
    """
    boxes, scores = _float_boxes(boxes), float_scores(scores)
    groups = as_int64(labels)
    if overlap == "iou" and exponent == 1:
        return _padded_op(boxes, scores, groups, iou_threshold, score_threshold, max_det)
    measure = overlap_code(overlap)
    return _padded_op(boxes, scores, groups, iou_threshold, score_threshold, max_det, measure, exponent)


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None = None,
    method: str = "gaussian",
    sigma: float = 0.5,
    iou_threshold: float = 0.3,
    score_threshold: float = 0.001,
) -> tuple[Tensor, Tensor]:
    """Soft NMS: lowers the scores of overlapping boxes instead of removing them (Bodla et al., 2017).

    Args:
        boxes: `[N, 4]` as (x1, y1, x2, y2).
        scores: `[N]`.
        labels: The group of each box, `[N]`, in any dtype. Groups are independent. By default there is one.
        method: "gaussian" multiplies a score by `exp(-IoU**2 / sigma)`. "linear" multiplies it by `1 - IoU`.
        sigma: Only for "gaussian". A smaller value lowers the scores more.
        iou_threshold: Only for "linear". A score is lowered only if the IoU is above this.
        score_threshold: A box is removed as soon as its score is not above this. It must be at least 0.

    Returns:
        A tuple `(index, scores)`: the int64 indices `[K]` of the remaining boxes, and their new scores `[K]`
        in descending order. The scores have no gradient. They are float64 if either input is float64 or the
        input scores are integers, and otherwise float32.
    """
    gaussian = position_among(["linear", "gaussian"], "method", method) == 1
    boxes, scores = _float_boxes(boxes.detach()), float_scores(scores.detach())
    groups = None if labels is None else int64_groups(labels)
    lowered = _soft_op(boxes, scores, groups, gaussian, sigma, iou_threshold, score_threshold)
    left = lowered.nonzero()[:, 0]
    falling, order = lowered[left].sort(descending=True, stable=True)
    return left[order], falling


def _nms_with_modes(
    boxes: Tensor,
    scores: Tensor,
    groups: Tensor | None,
    iou_threshold: float,
    fmt: str,
    overlap: str,
    exponent: float,
) -> Tensor:
    boxes, scores = _float_boxes(boxes), float_scores(scores)
    code, measure = format_code(fmt), overlap_code(overlap)
    if code > _codes.ROTATED and not (boxes.dim() == 1 and boxes.shape[0] == 0):
        boxes = to_cxcywhr("boxes", boxes, fmt)
    return nms_op(boxes, scores, groups, iou_threshold, min(code, _codes.ROTATED), measure, exponent)


def overlap_code(overlap: str) -> int:
    return position_among(list(_codes.OVERLAPS), "overlap", overlap)


def _float_boxes(boxes: Tensor) -> Tensor:
    return boxes if boxes.is_floating_point() else boxes.float()


def float_scores(scores: Tensor) -> Tensor:
    return scores if scores.is_floating_point() else scores.double()


def int64_groups(labels: Tensor) -> Tensor:
    """Integers that are equal where the labels are. Rounding floats instead would merge 0.25 with 0.5."""
    if labels.dtype == torch.int64:
        return labels
    if not labels.is_floating_point():
        return labels.long()
    rising, order = as_float(labels.detach()).flatten().sort()
    numbers = (rising != torch.cat([rising.new_zeros(1), rising])[:-1]).long().cumsum(0)
    return numbers.scatter(0, order, numbers).view(labels.shape)


# Registration with PyTorch


def _fake_soft_nms_scores(boxes: Tensor, scores: Tensor, labels: Tensor | None, *_: object) -> Tensor:
    return scores.new_empty(scores.shape, dtype=arithmetic_dtype(boxes, scores))


def _fake_nms(boxes: Tensor, scores: Tensor, idxs: Tensor | None, *_: object) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def _fake_nms_padded(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_det: int,
    *_: object,
) -> tuple[Tensor, Tensor, Tensor]:
    index = boxes.new_empty((boxes.shape[0], max_det), dtype=torch.int64)
    return index, torch.empty_like(index), index.new_empty(boxes.shape[0])


nms_op = declare("nms", fake=_fake_nms, onnx=_nms_in_onnx.nms)
_padded_op = declare("nms_padded", fake=_fake_nms_padded, onnx=_nms_in_onnx.nms_padded)
_soft_op = declare("soft_nms_scores", fake=_fake_soft_nms_scores, onnx=lambda *_: _onnx.refuse("soft_nms"))
