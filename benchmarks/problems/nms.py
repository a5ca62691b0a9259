"""Non-maximum suppression: plain, by class, and padded over a batch."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torchvision.ops as tv
from torch import Tensor

from benchmarks.problems.base import Entry, Problem
from pydet import ops


class Candidates(NamedTuple):
    """What competes in one image. `ids` names each in a result: n, or n*C + c for [B,N,C] scores."""

    boxes: Tensor
    scores: Tensor
    labels: Tensor | None
    ids: Tensor | None

    def apart(self) -> Tensor:
        """The boxes, with classes moved apart for a peer that knows none. In float64, which keeps IoUs."""
        if self.labels is None:
            return self.boxes
        boxes = self.boxes.double() - self.boxes.min()
        return boxes + (boxes.max() + 1).ceil() * self.labels[:, None]


@dataclass
class Nms(Problem):
    """One image, or with `max_det` a batch. Scores are positive and distinct, so no tie rule matters.

    `score_threshold` goes with [B,N,C] scores.
    """

    boxes: Tensor
    scores: Tensor
    labels: Tensor | None
    threshold: float
    max_det: int | None = None
    score_threshold: float | None = None

    def candidates(self) -> Iterator[Candidates]:
        if self.max_det is None:
            yield Candidates(self.boxes, self.scores, self.labels, None)
            return
        for image, (boxes, scores) in enumerate(zip(self.boxes, self.scores, strict=True)):
            if self.score_threshold is None:
                yield Candidates(boxes, scores, None if self.labels is None else self.labels[image], None)
            else:
                ids = (scores.flatten() > self.score_threshold).nonzero()[:, 0]
                classes = scores.shape[1]
                yield Candidates(boxes[ids // classes], scores.flatten()[ids], ids % classes, ids)

    def restore(self, kept: Sequence[Any]) -> Tensor:
        """The result, from each image's kept positions among its candidates, in any order."""
        rows = []
        for image, positions in zip(self.candidates(), kept, strict=True):
            best = torch.as_tensor(positions).long()
            best = best[image.scores[best].argsort(descending=True)][: self.max_det]
            rows.append(best if image.ids is None else image.ids[best])
        if self.max_det is None:
            return rows[0]
        return torch.stack([torch.cat([row, row.new_full([self.max_det - len(row)], -1)]) for row in rows])

    def pydet(self) -> Entry:
        boxes, scores, labels, threshold = self.boxes, self.scores, self.labels, self.threshold
        max_det, lowest = self.max_det, self.score_threshold
        if max_det is not None:
            return Entry(
                lambda: ops.nms_padded(
                    boxes, scores, threshold, labels=labels, score_threshold=lowest, max_det=max_det
                ),
                self._padded_ids,
            )
        if labels is not None:
            return Entry(lambda: ops.batched_nms(boxes, scores, labels, threshold))
        return Entry(lambda: ops.nms(boxes, scores, threshold))

    def torchvision(self) -> Iterator[Entry]:
        boxes, scores, labels, threshold = self.boxes, self.scores, self.labels, self.threshold

        def suppress(image: Candidates) -> Tensor:
            if image.labels is None:
                return tv.nms(image.boxes, image.scores, threshold)
            return tv.batched_nms(image.boxes, image.scores, image.labels, threshold)

        if self.max_det is not None:
            yield Entry(lambda: [suppress(image) for image in self.candidates()], self.restore)
        elif labels is not None:
            yield Entry(lambda: tv.batched_nms(boxes, scores, labels, threshold))
        else:
            yield Entry(lambda: tv.nms(boxes, scores, threshold))

    def exact(self) -> Tensor | None:
        """Class by class, since `batched_nms` may add labels to coordinates and so round them."""
        if self.labels is None and self.score_threshold is None:
            return None
        kept = []
        for boxes, scores, labels, _ in self.candidates():
            assert labels is not None
            groups = labels.argsort().split(labels.unique(return_counts=True)[1].tolist())
            kept.append(torch.cat([g[tv.nms(boxes[g], scores[g], self.threshold)] for g in groups]))
        return self.restore(kept)

    def least_traffic(self) -> int:
        return self.boxes.nbytes + self.scores.nbytes + (0 if self.labels is None else self.labels.nbytes)

    @property
    def baseline(self) -> str:
        return "torchvision" if self.max_det is None else "own code"

    @property
    def syncs(self) -> bool:
        return self.max_det is None

    def _padded_ids(self, output: tuple[Tensor, Tensor, Tensor]) -> Tensor:
        index, label, _ = output
        if self.score_threshold is None:
            return index
        return torch.where(index < 0, index, index * self.scores.shape[2] + label)
