"""The labels of a batch, in the padded form that losses and `pydet.ops` take."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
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
        present = _pad([~sample.ignored & has_area(sample.boxes) for sample in samples], False)
        ignored = _pad([sample.ignored for sample in samples], False)
        boxes, points = _pad([sample.boxes for sample in samples], 0), _pad_keypoints(samples)
        proposals = [sample.proposals for sample in samples if sample.proposals is not None]
        return cls(
            boxes=_chosen(boxes, present, 0),
            labels=_chosen(_pad([sample.labels for sample in samples], -1), present, -1),
            ignored=_chosen(boxes, ignored, 0),
            keypoints=None if points is None else _chosen(points, present, math.nan),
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
        """The host does not wait for a copy to a GPU."""
        return self.map(lambda values: values.to(device, non_blocking=torch.device(device).type == "cuda"))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Targets":
        return Targets(
            change(self.boxes),
            change(self.labels),
            change(self.ignored),
            None if self.keypoints is None else change(self.keypoints),
            None if self.proposals is None else [change(boxes) for boxes in self.proposals],
        )


def can_look_at(values: Tensor) -> bool:
    """Whether reading the values makes no GPU wait, and breaks no compiled graph."""
    return values.is_cpu and not torch.compiler.is_compiling()


def _chosen(rows: Tensor, mask: Tensor, fill: float) -> Tensor:
    """The `rows` [B,G,...] that the mask names, first and in their order, and then padding."""
    mask, order = mask.to(torch.uint8).sort(dim=1, descending=True, stable=True)
    if can_look_at(mask):
        length = max(1, int(mask.sum(dim=1).max()))
        mask, order = mask[:, :length], order[:, :length]
    shape = *mask.shape, *[1] * (rows.ndim - 2)
    return rows.take_along_dim(order.view(shape), dim=1).where(mask.view(shape) > 0, fill)


def _pad(rows: Sequence[Tensor], fill: float) -> Tensor:
    padded = rows[0].new_full(
        (len(rows), max([1, *(values.shape[0] for values in rows)]), *rows[0].shape[1:]), fill
    )
    for image, values in enumerate(rows):
        padded[image, : values.shape[0]] = values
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
