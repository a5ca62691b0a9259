"""The training data, as a detector's stages see it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pydet.data.dataset import Dataset, Supply
from pydet.data.picture_cache import CACHE_BYTES, CachedPicture, PictureCache
from pydet.media.images import read_image, read_reduced
from pydet.structures import Sample
from pydet.transforms.resizing import InputFormat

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
        self.cache = PictureCache(len(samples), CACHE_BYTES if self.supply is Supply.STORED else 0)

    def __len__(self) -> int:
        return len(self.samples)

    def pixels(self, index: int, max_side: int) -> Sample:
        """A sample with no side over `max_side`. Its image is uint8 [H,W,3], and must not be changed."""
        sample = self.samples[index]
        if (picture := self.cache.get(index, max_side)) is None:
            image, size = read_reduced(sample.image, max_side)
            self.cache.put(index, max_side, picture := CachedPicture(np.array(image), size))
        (height, width), (full_width, full_height) = picture.pixels.shape[:2], picture.original_size
        if (width, height) == picture.original_size:
            return replace(sample, image=picture.pixels)
        scale = sample.boxes.new_tensor([width / full_width, height / full_height])
        return sample.moved(picture.pixels, lambda points: points * scale)

    def decoded(self, index: int, max_side: int) -> Sample:
        """The same with a PIL image."""
        sample = self.pixels(index, max_side)
        return replace(sample, image=Image.fromarray(sample.image))


def object_sizes(
    samples: Sequence[Sample], input_format: InputFormat, seed: int = 0, tile: int = 0
) -> Tensor:
    """(width, height) [N,2] of the objects in pixels of the network's input; of a random part, if many."""
    sizes = [torch.empty(0, 2)]
    for boxes, (width, height) in _some_pictures(samples, seed):
        placement = input_format.place((min(width, tile or width), min(height, tile or height)))
        sizes.append(placement.points_in_input(boxes[:, 2:]) - placement.points_in_input(boxes[:, :2]))
    return torch.cat(sizes)


def picture_sizes(samples: Sequence[Sample]) -> Tensor:
    """(width, height) [N,2] of the pictures; of a random part, if many."""
    return torch.tensor([size for _, size in _some_pictures(samples, 0)], dtype=torch.float32)


def _some_pictures(samples: Sequence[Sample], seed: int) -> Iterator[tuple[Tensor, tuple[int, int]]]:
    """Each one's objects and size."""
    count = opened = 0
    for index in torch.randperm(len(samples), generator=torch.Generator().manual_seed(seed)).tolist():
        sample = samples[index]
        boxes = sample.boxes[~sample.ignored]
        yield boxes, sample.size or read_image(sample.image).size
        count, opened = count + len(boxes), opened + (sample.size is None)
        if count >= _MOST_BOXES or (count and opened >= _MOST_OPENED_PICTURES):
            return
