"""What the landmark network sees: a square around each object."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pydet.data.training_set import TrainingSet
from pydet.structures import Sample
from pydet.transforms.augmentation import Draw, to_bytes
from pydet.transforms.cutouts import Cutout, background_box

_MARGIN = 1.4  # Points often lie outside their box.
_DECODED_SIDE = 1280
_MOST_OBJECTS = 6
_BACKGROUND_CHANCE = 0.5
_SHEAR = 0.08


def cutout_of(box: Tensor) -> Cutout:
    return Cutout.around(*_centre_and_side(box))


def labelled_objects(sample: Sample) -> Sample:
    """Those that have at least one point."""
    if sample.keypoints is None:
        return sample.select(torch.zeros_like(sample.ignored))
    return sample.select(sample.keypoints.isfinite().all(dim=2).any(dim=1) & ~sample.ignored)


def _centre_and_side(box: Tensor) -> tuple[np.ndarray, float]:
    low, high = box.double().numpy(force=True).reshape(2, 2)
    return (low + high) / 2, _MARGIN * max(*(high - low), 1)


@dataclass(frozen=True)
class Examples:
    """A few of a picture's objects, each moved, turned and perhaps mirrored, and at times some background.

    Attributes:
        mirror: The order of the points in a mirror. Without it nothing is mirrored.
        turn: The largest rotation, in degrees.
        shift: The largest move, as a fraction of the square.
    """

    size: int
    mirror: tuple[int, ...]
    turn: float
    zoom: float
    shift: float

    def __call__(self, data: TrainingSet, draw: Draw) -> list[Sample]:
        rng, sample = draw.rng, data.decoded(draw.picture, _DECODED_SIDE)
        objects = labelled_objects(sample)
        examples = [
            self._object(objects, int(n), rng) for n in rng.permutation(len(objects.boxes))[:_MOST_OBJECTS]
        ]
        wants_background = not examples or rng.random() < _BACKGROUND_CHANCE
        if wants_background and (box := background_box(sample, rng)) is not None:
            examples.append(Sample(to_bytes(sample.image.crop(box).resize((self.size, self.size)))))
        # A step needs examples, even if no picture in it has a labelled point.
        return examples or [
            Sample(torch.full((3, self.size, self.size), int(rng.integers(256)), dtype=torch.uint8))
        ]

    def _object(self, objects: Sample, number: int, rng: np.random.Generator) -> Sample:
        assert objects.keypoints is not None
        centre, side = _centre_and_side(objects.boxes[number])
        mirrored = bool(self.mirror) and rng.random() < 0.5
        cutout = Cutout.around(
            centre + side * rng.uniform(-self.shift, self.shift, 2),
            side * self.zoom ** rng.uniform(-1, 1),
            math.radians(rng.uniform(-self.turn, self.turn)),
            mirrored,
        )
        cutout = cutout._replace(axes=cutout.axes @ (np.eye(2) + rng.uniform(-_SHEAR, _SHEAR, (2, 2))))
        points = cutout.from_picture(objects.keypoints[number]) * self.size
        points = points[list(self.mirror)] if mirrored else points
        pixels = to_bytes(cutout.take(objects.image, self.size))
        whole = torch.tensor([[0, 0, self.size, self.size]])
        return Sample(pixels, whole, objects.labels[number, None], points[None])
