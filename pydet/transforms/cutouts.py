"""Parts of a picture as pictures of their own."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pydet import ops
from pydet.structures import Sample

_GREY = 0.5
_TRIES = 30
_SMALLEST_BACKGROUND = 0.15  # of the picture's side


class Cutout(NamedTuple):
    """A parallelogram in a picture. The point u of the unit square lies at corner + axes @ u."""

    corner: np.ndarray
    axes: np.ndarray

    @classmethod
    def around(cls, centre: np.ndarray, side: float, angle: float = 0.0, mirrored: bool = False) -> "Cutout":
        cos, sin = side * math.cos(angle), side * math.sin(angle)
        axes = np.array([[cos, -sin], [sin, cos]]) * [-1 if mirrored else 1, 1]
        return cls(centre - axes.sum(axis=1) / 2, axes)

    def to_picture(self, points: Tensor) -> Tensor:
        return points @ points.new_tensor(self.axes).T + points.new_tensor(self.corner)

    def from_picture(self, points: Tensor) -> Tensor:
        return (points - points.new_tensor(self.corner)) @ points.new_tensor(np.linalg.inv(self.axes)).T

    def take(self, image: Image.Image, size: int) -> Image.Image:
        """The part as a square of `size` pixels, and grey where it leaves the picture."""
        corners = self.corner + np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) @ self.axes.T
        # Pillow's transforms skip pixels when they shrink, so those are averaged first.
        factor = int(np.clip(np.linalg.norm(self.axes[:, 0]) / size, 1, min(image.size)))
        low = np.clip(np.floor(corners.min(axis=0)) - factor, 0, np.array(image.size) - 1).astype(int)
        high = np.clip(np.ceil(corners.max(axis=0)) + factor, low + 1, image.size).astype(int)
        part = image.reduce(factor, (*low.tolist(), *high.tolist()))
        matrix = np.column_stack([self.axes / size, self.corner - low]) / factor
        return part.transform(
            (size, size),
            Image.Transform.AFFINE,
            tuple(matrix.flat),
            Image.Resampling.BILINEAR,
            fillcolor="grey",
        )


def background_box(sample: Sample, rng: np.random.Generator) -> tuple[int, ...] | None:
    """A random part of a sample's PIL image that touches no box, if a few tries find one."""
    size = np.array(sample.image.size)
    sides = np.ceil(size * rng.uniform(_SMALLEST_BACKGROUND, 1, (_TRIES, 1)))
    corners = np.floor(rng.random((_TRIES, 2)) * (size - sides))
    boxes = torch.from_numpy(np.hstack([corners, corners + sides])).float()
    free = boxes[(ops.box_iou(boxes, sample.boxes) == 0).all(dim=1)]
    return tuple(free[0].int().tolist()) if len(free) else None


def warp(images: Tensor, regions: Sequence[Tensor], size: int | tuple[int, int]) -> Tensor:
    """[sum of P, C, *size] from images [B,C,H,W] and [P,4] for each. What lies outside an image is grey."""
    warped = ops.roi_align(
        images - _GREY, list(regions), size, aligned=True, memory_format=torch.channels_last
    )
    return warped.add_(_GREY)


def with_context(boxes: Tensor, context: float) -> Tensor:
    """Grows boxes [...,4] until, on each side, the part `context` of the result lies around the box."""
    margins = (boxes[..., 2:] - boxes[..., :2]) * (context / (1 - 2 * context))
    return boxes + torch.cat([-margins, margins], dim=-1)
