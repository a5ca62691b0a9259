"""The training data, as a detector's stages see it."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from PIL import Image
from torch import Tensor

from pydet.data.dataset import Dataset, Supply
from pydet.data.measurements import Measurements, measure
from pydet.data.picture_cache import CACHE_BYTES, CachedPicture, PictureCache
from pydet.media.images import read_reduced
from pydet.structures import Sample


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

    @cached_property
    def measurements(self) -> Measurements:
        return measure(self.samples)

    @cached_property
    def rarity(self) -> dict[int, float]:
        """For each class, one over the number of pictures that have it."""
        per_picture = self.measurements.labels.split(self.measurements.counts.tolist())
        pictures = Counter(label for labels in per_picture for label in set(labels.tolist()))
        return {label: 1 / count for label, count in pictures.items()}

    @property
    def overflows_cache(self) -> bool:
        """Whether the pictures at their full size are more than the cache can hold."""
        return (
            0
            < self.cache.budget
            < 3 * len(self) * float(self.measurements.pictures.prod(dim=1).float().mean())
        )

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
