"""The training data, as a detector's stages see it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pydet.data.dataset import Dataset, Supply
from pydet.data.images import read_image
from pydet.data.resizing import InputFormat
from pydet.structures import Sample

_CACHED_PIXELS = 250_000_000  # Pillow keeps four bytes a pixel.
_MOST_BOXES = 20_000
_MOST_OPENED_PICTURES = 500


class Draw(NamedTuple):
    """One turn of one picture in training. All that is random in an example must come from `rng`."""

    picture: int
    rng: np.random.Generator
    progress: float
    """How much of the stage is done, from 0 to 1."""


class TrainingSet:
    """Checked samples whose labels index the model's classes.

    Attributes:
        notes: What one stage leaves for later ones, such as hard negatives. It is saved for resuming.
    """

    def __init__(self, samples: Sequence[Sample]) -> None:
        self.samples = samples
        self.supply = samples.supply if isinstance(samples, Dataset) else Supply.STORED
        self.notes: dict[str, Tensor] = {}
        self._cache: dict[tuple[int, int], Sample] = {}
        self._cached_pixels = 0

    def __len__(self) -> int:
        return len(self.samples)

    def decoded(self, index: int, max_side: int) -> Sample:
        """What `shrink` gives for a sample. It may be cached, so its image must not be changed."""
        if (index, max_side) in self._cache:
            return self._cache[index, max_side]
        sample = shrink(self.samples[index], max_side)
        if self.supply is Supply.STORED and self._cached_pixels < _CACHED_PIXELS:
            self._cached_pixels += sample.image.width * sample.image.height
            self._cache[index, max_side] = sample
        return sample


def shrink(sample: Sample, max_side: int) -> Sample:
    """Reads the picture, and shrinks it with its labels until neither side is over `max_side`."""
    image = read_image(sample.image)
    width, height = image.size
    image.thumbnail((max_side, max_side))
    scale = sample.boxes.new_tensor([image.width / width, image.height / height])
    return sample.moved(image, lambda points: points * scale)


def object_sizes(samples: Sequence[Sample], input_format: InputFormat, seed: int = 0) -> Tensor:
    """(width, height) [N,2] of the objects in pixels of the network's input; of a random part, if many."""
    sizes, count, opened = [torch.empty(0, 2)], 0, 0
    for index in torch.randperm(len(samples), generator=torch.Generator().manual_seed(seed)).tolist():
        sample = samples[index]
        boxes = sample.boxes[~sample.ignored]
        placement = input_format.place(sample.size or read_image(sample.image).size)
        sizes.append(placement.points_in_input(boxes[:, 2:]) - placement.points_in_input(boxes[:, :2]))
        count, opened = count + len(boxes), opened + (sample.size is None)
        if count >= _MOST_BOXES or (count and opened >= _MOST_OPENED_PICTURES):
            break
    return torch.cat(sizes)
