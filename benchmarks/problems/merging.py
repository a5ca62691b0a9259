"""Non-maximum merging by weighted mean. The merged boxes are the result that is compared."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torchvision.ops as tv
from torch import Tensor

from benchmarks.problems.base import Entry, Problem
from pydet import ops


@dataclass
class Merge(Problem):
    boxes: Tensor
    scores: Tensor
    threshold: float

    def pydet(self) -> Entry:
        return Entry(lambda: ops.merge_boxes(self.boxes, self.scores, self.threshold), lambda found: found[0])

    def torchvision(self) -> Iterator[Entry]:
        """It has no merging, so its IoU matrix finds the survivor that each box goes to."""
        yield Entry(self._from_matrix, variant="its NMS and IoU matrix")

    def weighted_means(self, owners: Tensor, count: int) -> Tensor:
        """[count, 4], given the row [N] that each box goes to."""
        rows = torch.cat([self.boxes, torch.ones_like(self.scores)[:, None]], 1) * self.scores[:, None]
        sums = rows.new_zeros(count, 5).index_add(0, owners, rows)
        return sums[:, :4] / sums[:, 4:]

    def least_traffic(self) -> int:
        return self.boxes.nbytes + self.scores.nbytes

    @property
    def baseline(self) -> str:
        return "own code"

    @property
    def syncs(self) -> bool:
        return True

    def _from_matrix(self) -> Tensor:
        kept = tv.nms(self.boxes, self.scores, self.threshold)
        suppresses = tv.box_iou(self.boxes, self.boxes[kept]) > self.threshold
        return self.weighted_means(suppresses.byte().argmax(1), len(kept))
