"""Non-maximum merging: NMS in which the survivors take in the boxes that they suppress."""

import torch
from torch import Tensor

from pydet.ops._arguments import arithmetic_dtype, kernel_floats, position_among
from pydet.ops._registry import declare
from pydet.ops.suppression import float_scores, int64_groups, overlap_code


def merge_boxes(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    labels: Tensor | None = None,
    overlap: str = "iou",
    method: str = "weighted",
) -> tuple[Tensor, Tensor, Tensor]:
    """Runs NMS, and merges each suppressed box into the best survivor that suppresses it.

    Args:
        boxes: corner boxes [N, 4].
        scores: [N].
        iou_threshold, overlap: as in `nms`. Overlaps are those of the boxes as they were given.
        labels: groups [N] of any dtype, which cannot affect each other. By default there is one.
        method: "weighted" is the mean of the boxes, weighted by their scores. A score that is not positive
            has no weight. "union" is the smallest box around them all.

    Returns:
        The merged boxes [K, 4], in float32 or float64, and the survivors' own scores [K] and int64 indices
        [K], by falling score. None has a gradient.
    """
    weighted = position_among(["union", "weighted"], "method", method) == 1
    groups = None if labels is None else int64_groups(labels)
    scores = scores.detach()
    merged, index = _merge_op(
        kernel_floats(boxes), float_scores(scores), groups, iou_threshold, overlap_code(overlap), weighted
    )
    return merged, scores.index_select(0, index), index


def _fake_merge_boxes(
    boxes: Tensor, scores: Tensor, labels: Tensor | None, *_: object
) -> tuple[Tensor, Tensor]:
    count = torch.library.get_ctx().new_dynamic_size()
    return boxes.new_empty((count, 4), dtype=arithmetic_dtype(boxes)), boxes.new_empty(
        count, dtype=torch.int64
    )


_merge_op = declare("merge_boxes", fake=_fake_merge_boxes)
