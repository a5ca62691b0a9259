"""The last step of every detector that has many candidates: NMS, class by class."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pydet import ops
from pydet.structures import Detections
from pydet.structures.boxes import has_area
from pydet.transforms.resizing import Placement, boxes_in_originals

_USUAL_MOST_SURVIVORS = 2048


def survivors(
    boxes: Tensor, scores: Tensor, conf: float, iou: float, length: int, diou_exponent: float | None = None
) -> tuple[Tensor, Tensor, Tensor]:
    """The candidates that stay, best first.

    Args:
        boxes: [B,N,4] or, where each class has a box of its own, [B,N,C,4].
        scores: [B,N,C].

    Returns:
        Their rows in `boxes.flatten(1, -2)` and their labels, each [B,length] and padded with -1; and how
        many each picture has.
    """
    limits: dict[str, Any] = {"score_threshold": conf, "max_det": length, **_overlap(diou_exponent)}
    if boxes.ndim == 3:
        return ops.nms_padded(boxes, scores, iou, **limits)
    labels = torch.arange(scores.shape[2], device=scores.device).expand_as(scores).flatten(1)
    return ops.nms_padded(boxes.flatten(1, 2), scores.flatten(1), iou, labels=labels, **limits)


def gathered(boxes: Tensor, scores: Tensor, rows: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The survivors' boxes and scores. Padding gets those of the first candidate."""
    rows = rows.clamp(min=0)
    places = rows if boxes.ndim == 4 else labels.clamp(min=0).add(rows, alpha=scores.shape[2])
    return (
        boxes.flatten(1, -2).gather(1, rows.unsqueeze(2).expand(-1, -1, 4)),
        scores.flatten(1).gather(1, places),
    )


def best_detections(
    boxes: Tensor,
    scores: Tensor,
    classes: Sequence[str],
    placements: Sequence[Placement] | None = None,
    diou_exponent: float | None = None,
    *,
    conf: float,
    iou: float,
    max_det: int,
) -> list[Detections]:
    """The survivors without their padding. A GPU is waited for twice: before NMS, and at the end.

    Args:
        placements: Map the boxes back to these pictures, and drop those that lie wholly outside.
    """
    suppress = _survivors_on_a_cpu if scores.is_cpu else survivors_after_counting
    rows, labels = suppress(boxes, scores, conf, iou, max_det, diou_exponent)
    boxes, scores = gathered(boxes, scores, rows, labels)
    is_kept = labels >= 0
    if placements is not None:
        boxes = boxes_in_originals(boxes, placements)
        is_kept &= has_area(boxes)
    counts = is_kept.sum(dim=1).tolist()
    kept = true_places(is_kept.flatten(), sum(counts))
    with torch.inference_mode(False):  # The caller may want to change its results in place.
        parts = [
            values.flatten(0, 1).index_select(0, kept).split_with_sizes(counts)
            for values in (boxes, scores, labels)
        ]
    return [Detections(boxes, scores, labels, classes) for boxes, scores, labels in zip(*parts, strict=True)]


def true_places(mask: Tensor, count: int) -> Tensor:
    """`nonzero` for a mask [N] whose count is known, so that a GPU need not be asked for it again."""
    if mask.is_cpu:
        return mask.nonzero().flatten()
    return mask.to(torch.uint8).argsort(descending=True, stable=True)[:count]


def _survivors_on_a_cpu(
    boxes: Tensor, scores: Tensor, conf: float, iou: float, max_det: int, diou_exponent: float | None
) -> tuple[Tensor, Tensor]:
    """Short padding saves much work, so it is tried first."""
    longest = min(max_det, scores.shape[1] * scores.shape[2])
    for length in min(longest, _USUAL_MOST_SURVIVORS), longest:
        rows, labels, counts = survivors(boxes, scores, conf, iou, length, diou_exponent)
        if (most := max(counts.tolist(), default=0)) < length or length == longest:
            break
    return rows[:, :most], labels[:, :most]


def survivors_after_counting(
    boxes: Tensor,
    scores: Tensor,
    conf: float,
    iou: float,
    max_det: int,
    diou_exponent: float | None = None,
) -> tuple[Tensor, Tensor]:
    """For a GPU, whose launches and memory follow the shapes. One wait tells how few candidates pass."""
    passes = scores.flatten(1) > conf
    most = max(passes.sum(dim=1, dtype=torch.int32).tolist(), default=0)
    # A picture with fewer gets some that do not pass. The order decides between equal scores.
    places = passes.view(torch.uint8).topk(most, sorted=False).indices.sort().values
    rows, labels = places if boxes.ndim == 4 else places // scores.shape[2], places % scores.shape[2]
    boxes, scores = gathered(boxes, scores, rows, labels)
    kept, labels, _ = ops.nms_padded(
        boxes, scores, iou, labels, conf, min(max_det, most), **_overlap(diou_exponent)
    )
    return rows.gather(1, kept.clamp(min=0)), labels


def _overlap(diou_exponent: float | None) -> dict[str, Any]:
    return {} if diou_exponent is None else {"overlap": "diou", "exponent": diou_exponent}
