"""Matching objects to anchors."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torchvision.ops as tv
from torch import Tensor
from torchvision.models.detection._utils import Matcher

from benchmarks.problems.base import Entry, Problem
from pydet import ops


@dataclass
class Match(Problem):
    """`truth` is [G,4] or [B,G,4]. Each object must overlap an anchor, or torchvision promotes them all."""

    truth: Tensor
    anchors: Tensor
    high: float = 0.7
    low: float = 0.3
    promote_best: bool = True

    def pydet(self) -> Entry:
        arguments = self.truth, self.anchors, self.high, self.low, self.promote_best
        return Entry(lambda: ops.match_anchors(*arguments))

    def torchvision(self) -> Iterator[Entry]:
        matcher, truth, anchors = Matcher(self.high, self.low, self.promote_best), self.truth, self.anchors
        if truth.dim() == 2:
            yield Entry(lambda: matcher(tv.box_iou(truth, anchors)))
        else:
            yield Entry(lambda: [matcher(tv.box_iou(image, anchors)) for image in truth], torch.stack)

    def least_traffic(self) -> int:
        images = self.truth.shape[:-2].numel()
        return self.truth.nbytes + self.anchors.nbytes + images * len(self.anchors) * torch.int64.itemsize
