"""IoU and NMS of rotated boxes, checked against the reference: torchvision 0.26 has neither."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torchvision.ops as tv
from torch import Tensor

from benchmarks.problems.base import Entry, Problem
from pydet import ops

FORMAT = "cxcywhr"


def _torchvision_can(device: torch.device) -> bool:
    box = torch.ones(1, 5, device=device)
    try:
        tv.box_iou(box, box, FORMAT)
    except (ValueError, NotImplementedError):
        return False
    return True


@dataclass
class RotatedIou(Problem):
    boxes1: Tensor
    boxes2: Tensor

    def pydet(self) -> Entry:
        return Entry(lambda: ops.box_iou(self.boxes1, self.boxes2, FORMAT))

    def torchvision(self) -> Iterator[Entry]:
        if _torchvision_can(self.boxes1.device):
            yield Entry(lambda: tv.box_iou(self.boxes1, self.boxes2, FORMAT))

    def exact(self) -> Tensor:
        return ops.reference.box_iou(self.boxes1.double(), self.boxes2, FORMAT)

    def least_traffic(self) -> int:
        result = len(self.boxes1) * len(self.boxes2) * self.boxes1.itemsize
        return self.boxes1.nbytes + self.boxes2.nbytes + result

    @property
    def tolerance(self) -> float:
        return 1e-4


@dataclass
class RotatedNms(Problem):
    boxes: Tensor
    scores: Tensor
    threshold: float

    def pydet(self) -> Entry:
        return Entry(lambda: ops.nms(self.boxes, self.scores, self.threshold, FORMAT))

    def torchvision(self) -> Iterator[Entry]:
        """It has no rotated NMS, so this is the usual loop over its IoU matrix."""
        if _torchvision_can(self.boxes.device):
            yield Entry(self._loop_over_matrix, variant="a loop over its IoU matrix")

    def exact(self) -> Tensor:
        return ops.reference.nms(self.boxes, self.scores, self.threshold, FORMAT)

    def least_traffic(self) -> int:
        return self.boxes.nbytes + self.scores.nbytes

    @property
    def baseline(self) -> str:
        return "own code"

    @property
    def syncs(self) -> bool:
        return True

    def _loop_over_matrix(self) -> Tensor:
        too_close = (tv.box_iou(self.boxes, self.boxes, FORMAT) > self.threshold).cpu().numpy()
        dropped, kept = np.zeros(len(too_close), bool), []
        for box in self.scores.argsort(descending=True).tolist():
            if not dropped[box]:
                kept.append(box)
                dropped |= too_close[box]
        return torch.tensor(kept, device=self.boxes.device)
