"""Gaussian soft NMS. The result that is compared is each box's final score, or 0 if it is dropped."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torchvision.ops as tv
from torch import Tensor

from benchmarks.problems.base import Entry, Problem
from pydet import ops


@dataclass
class SoftNms(Problem):
    boxes: Tensor
    scores: Tensor
    sigma: float = 0.5
    score_threshold: float = 0.001

    def pydet(self) -> Entry:
        boxes, scores, sigma, lowest = self.boxes, self.scores, self.sigma, self.score_threshold
        return Entry(lambda: ops.soft_nms(boxes, scores, sigma=sigma, score_threshold=lowest), self.restore)

    def torchvision(self) -> Iterator[Entry]:
        """It has no soft NMS, so this is the usual loop over its IoU matrix."""
        yield Entry(self._loop_over_matrix, variant="a loop over its IoU matrix")

    def restore(self, index_and_scores: tuple[Tensor, Tensor]) -> Tensor:
        return torch.zeros_like(self.scores).scatter(0, *index_and_scores)

    def least_traffic(self) -> int:
        return self.boxes.nbytes + self.scores.nbytes

    @property
    def baseline(self) -> str:
        return "own code"

    @property
    def syncs(self) -> bool:
        return True

    def _loop_over_matrix(self) -> Tensor:
        decay = (-tv.box_iou(self.boxes, self.boxes).square() / self.sigma).exp().cpu().numpy()
        left = self.scores.cpu().numpy().copy()
        final = np.zeros_like(left)
        while left[best := left.argmax()] > self.score_threshold:
            final[best], left[best] = left[best], 0
            left *= decay[best]
        return torch.from_numpy(final).to(self.scores.device)
