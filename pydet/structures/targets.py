"""The labels of a batch, in the padded form that losses and `pydet.ops` take."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pydet.structures.boxes import has_area
from pydet.structures.sample import Sample


@dataclass(frozen=True, eq=False)
class Targets:
    """Padding is a box of zeros, which overlaps nothing. There is always at least one row: G, I >= 1.

    Attributes:
        boxes: [B,G,4] as x1, y1, x2, y2 in pixels of the network's input. An image's objects come first.
        labels: [B,G], and -1 for padding.
        ignored: [B,I,4], crowds and difficult objects, which count neither as objects nor as background.
        keypoints: [B,G,K,2], and NaN for padding or a point with no label.
        proposals: [P,4] for each image.
    """

    boxes: Tensor
    labels: Tensor
    ignored: Tensor
    keypoints: Tensor | None = None
    proposals: list[Tensor] | None = None

    @classmethod
    def of(cls, images: Iterable[Sample | Mapping[str, Any]]) -> "Targets":
        """From a Sample an image, or a dict with its "boxes", "labels" and any other field of a Sample."""
        samples = [given if isinstance(given, Sample) else Sample.of(None, given) for given in images]
        objects = [sample.select(~sample.ignored & has_area(sample.boxes)) for sample in samples]
        proposals = [sample.proposals for sample in samples if sample.proposals is not None]
        return cls(
            boxes=_pad([sample.boxes for sample in objects], 0),
            labels=_pad([sample.labels for sample in objects], -1),
            ignored=_pad([sample.boxes[sample.ignored] for sample in samples], 0),
            keypoints=_pad_keypoints(objects),
            proposals=proposals if len(proposals) == len(samples) else None,
        )

    def __len__(self) -> int:
        return len(self.boxes)

    @property
    def present(self) -> Tensor:
        """[B,G], true for objects and false for padding."""
        return self.labels >= 0

    @property
    def counts(self) -> Tensor:
        """[B], the number of objects in each image."""
        return self.present.sum(dim=1)

    def to(self, device: torch.device | str) -> "Targets":
        return Targets(
            self.boxes.to(device),
            self.labels.to(device),
            self.ignored.to(device),
            None if self.keypoints is None else self.keypoints.to(device),
            None if self.proposals is None else [boxes.to(device) for boxes in self.proposals],
        )


def _pad(rows: Sequence[Tensor], fill: float) -> Tensor:
    padded = rows[0].new_full((len(rows), max(1, *map(len, rows)), *rows[0].shape[1:]), fill)
    for image, values in enumerate(rows):
        padded[image, : len(values)] = values
    return padded


def _pad_keypoints(samples: Sequence[Sample]) -> Tensor | None:
    count = max(0 if sample.keypoints is None else sample.keypoints.shape[1] for sample in samples)
    if count == 0:
        return None
    rows = [
        sample.keypoints
        if sample.keypoints is not None and sample.keypoints.numel()
        else sample.boxes.new_full((len(sample.boxes), count, 2), math.nan)
        for sample in samples
    ]
    return _pad(rows, math.nan)
