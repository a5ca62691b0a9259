"""The last step of every detector that has many candidates: NMS, class by class."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from pydet import ops
from pydet.structures import Detections


def survivors(boxes: Tensor, scores: Tensor, conf: float, iou: float, length: int) -> Tensor:
    """[B,length], best first: the places in `scores.flatten(1)` of the candidates that stay, and then -1.

    Args:
        boxes: [B,N,4] or, where each class has a box of its own, [B,N,C,4].
        scores: [B,N,C].
    """
    limits: dict[str, Any] = {"score_threshold": conf, "max_det": length}
    if boxes.ndim == 4:
        labels = torch.arange(scores.shape[2], device=scores.device).expand_as(scores).flatten(1)
        return ops.nms_padded(boxes.flatten(1, 2), scores.flatten(1), iou, labels=labels, **limits)[0]
    index, labels, _ = ops.nms_padded(boxes, scores, iou, **limits)
    return (index * scores.shape[2] + labels).where(index >= 0, -1)


def gathered(boxes: Tensor, scores: Tensor, places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The boxes, scores and labels at those places. Padding has the label -1."""
    class_count, place = scores.shape[2], places.clamp(min=0)
    rows = place if boxes.ndim == 4 else place // class_count
    return (
        boxes.flatten(1, -2).gather(1, rows.unsqueeze(2).expand(-1, -1, 4)),
        scores.flatten(1).gather(1, place),
        (place % class_count).where(places >= 0, -1),
    )


def best_detections(
    boxes: Tensor, scores: Tensor, classes: Sequence[str], *, conf: float, iou: float, max_det: int
) -> list[Detections]:
    """The survivors without their padding."""
    # Short padding saves a CPU much work. A GPU would have to wait to learn how short it can be.
    most = int((scores > conf).count_nonzero()) if scores.is_cpu else scores[0].numel()
    places = survivors(boxes, scores, conf, iou, min(max_det, most, scores[0].numel()))
    boxes, scores, labels = gathered(boxes, scores, places)
    return [
        Detections(boxes[image, :count], scores[image, :count], labels[image, :count], classes)
        for image, count in enumerate((labels >= 0).sum(dim=1).tolist())
    ]
