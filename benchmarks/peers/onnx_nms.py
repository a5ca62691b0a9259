"""NMS problems in the form of ONNX's NonMaxSuppression, which OpenVINO takes too."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from benchmarks.problems import Nms


@dataclass
class OnnxNms:
    """Boxes [B,N,4] and scores [B,C,N] in; rows of (image, class, box) out."""

    problem: Nms
    boxes: np.ndarray
    scores: np.ndarray
    variant: str = ""

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Most boxes kept in a class, IoU threshold, score threshold."""
        return (
            np.array([self.problem.max_det or self.boxes.shape[1]], np.int64),
            np.array([self.problem.threshold], np.float32),
            np.array([self.problem.score_threshold or 0], np.float32),
        )

    def restore(self, selected: np.ndarray) -> Tensor:
        image, label, box = torch.tensor(selected).long().unbind(1)
        kept = []
        for index, candidates in enumerate(self.problem.candidates()):
            ids = box if candidates.ids is None else box * self.scores.shape[1] + label
            ids = ids[image == index]
            kept.append(ids if candidates.ids is None else torch.searchsorted(candidates.ids, ids))
        return self.problem.restore(kept)


def forms(problem: Nms) -> Iterator[OnnxNms]:
    def form(boxes: Tensor, scores: Tensor, variant: str = "") -> OnnxNms:
        return OnnxNms(problem, boxes.float().numpy(), scores.float().contiguous().numpy(), variant)

    boxes = problem.boxes.reshape(-1, *problem.boxes.shape[-2:])
    scores = problem.scores.reshape(*boxes.shape[:2], -1).mT
    if problem.labels is None:
        yield form(boxes, scores)
        return
    labels = problem.labels.reshape(scores.shape)
    by_class = torch.full((len(boxes), int(labels.max()) + 1, boxes.shape[1]), -1.0)
    yield form(boxes, by_class.scatter_(1, labels, scores), "a row a class")
    yield form(torch.stack([image.apart() for image in problem.candidates()]), scores, "classes moved apart")
