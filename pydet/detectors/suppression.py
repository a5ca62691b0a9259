"""The last step of every detector that has many candidates: NMS, class by class."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pydet import ops
from pydet.structures import Detections


def best_detections(
    boxes: Tensor, scores: Tensor, classes: Sequence[str], *, conf: float, iou: float, max_det: int
) -> list[Detections]:
    """From scores [B,N,C], and boxes [B,N,4] or, where each class has a box of its own, [B,N,C,4]."""
    # The results are padded to max_det, so it should be no larger than it has to be.
    labels, max_det = None, min(max_det, int((scores > conf).count_nonzero()), scores[0].numel())
    if boxes.ndim == 4:
        labels = torch.arange(len(classes), device=scores.device).expand_as(scores).flatten(1)
        boxes, scores = boxes.flatten(1, 2), scores.flatten(1)
    indices, kept_labels, counts = ops.nms_padded(
        boxes, scores, iou, labels=labels, score_threshold=conf, max_det=max_det
    )
    found = []
    for image, count in enumerate(counts.tolist()):
        index, label = indices[image, :count], kept_labels[image, :count]
        score = scores[image, index, label] if labels is None else scores[image, index]
        found.append(Detections(boxes[image, index], score, label, classes))
    return found
