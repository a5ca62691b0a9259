"""The sizes of a dataset's objects and pictures, from which anchors, windows and the input size follow."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pydet.media.images import read_image
from pydet.structures import Sample
from pydet.transforms.resizing import InputFormat

_MOST_OBJECTS = 20_000
_MOST_OPENED_PICTURES = 500
_ENOUGH_OF_A_CLASS = 20


class Measurements(NamedTuple):
    """Sizes are (width, height) in the pictures' own pixels.

    Attributes:
        objects, labels: [N,2] and [N], picture by picture.
        pictures, counts: [P,2], and how many objects each has.
    """

    objects: Tensor
    labels: Tensor
    pictures: Tensor
    counts: Tensor

    def in_input(self, input_format: InputFormat, tile: int = 0) -> Tensor:
        """The objects' sizes [N,2] in the network's input, which shows a picture or a tile of it."""
        shown = self.pictures.clamp(max=tile) if tile else self.pictures
        placed = torch.tensor([input_format.place((width, height)).size for width, height in shown.tolist()])
        return self.objects * (placed / shown).view(-1, 2).repeat_interleave(self.counts, dim=0)

    def by_class(self, values: Tensor, share: float) -> dict[int, float]:
        """Of values [N], the one that this share of each class's objects is below."""
        labels = self.labels.unique().tolist()
        return {label: float(values[self.labels == label].quantile(share)) for label in labels}


def measure(samples: Sequence[Sample], seed: int = 0) -> Measurements:
    """Of a large dataset only a random part, which has every class."""
    boxes, labels, pictures = [torch.empty(0, 4)], list[int](), []
    seen, opened = Counter[int](), 0
    for index in torch.randperm(len(samples), generator=torch.Generator().manual_seed(seed)).tolist():
        sample = samples[index]
        own = sample.labels[~sample.ignored].tolist()
        has_room = len(labels) < _MOST_OBJECTS and opened < _MOST_OPENED_PICTURES
        if has_room or any(seen[label] < _ENOUGH_OF_A_CLASS for label in own):
            boxes.append(sample.boxes[~sample.ignored])
            pictures.append(sample.size or read_image(sample.image).size)
            labels += own
            seen.update(own)
            opened += sample.size is None
    corners, counts = torch.cat(boxes), torch.tensor([len(some) for some in boxes[1:]], dtype=torch.int64)
    return Measurements(
        corners[:, 2:] - corners[:, :2], torch.tensor(labels), torch.tensor(pictures).view(-1, 2), counts
    )
