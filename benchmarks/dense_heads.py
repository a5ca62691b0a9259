"""Seeded batches as a dense detector's loss sees them: the objects, the grid and the predictions."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks import workloads

STRIDES = (8, 16, 32)
ANCHOR_SIDE = 8  # in strides, as in ATSS


class Batch(NamedTuple):
    truth: Tensor
    labels: Tensor
    points: Tensor
    strides: Tensor
    boxes: Tensor
    scores: Tensor
    level_sizes: list[int]

    def squares(self, side: float = ANCHOR_SIDE) -> Tensor:
        """An anchor around each point, of so many strides."""
        half = side / 2 * self.strides[:, None]
        return torch.cat([self.points - half, self.points + half], 1)

    def to(self, *options: object) -> Batch:
        return self._replace(
            **{
                name: value.to(*options)
                for name, value in self._asdict().items()
                if isinstance(value, Tensor)
            }
        )


def batch(
    images: int, objects: int, g: torch.Generator, side: int = 640, classes: int = 80, trained: bool = True
) -> Batch:
    """Trained, a point predicts the nearest object roughly. Untrained, it predicts a box around itself."""
    axes = [(torch.arange(side // stride) + 0.5) * stride for stride in STRIDES]
    levels = [torch.cartesian_prod(axis, axis).flip(1) for axis in axes]
    points, level_sizes = torch.cat(levels), [len(level) for level in levels]
    strides = torch.tensor(STRIDES).float().repeat_interleave(torch.tensor(level_sizes))
    truth = workloads.objects(images * objects, g, side, side, largest=0.6 * side).view(images, objects, 4)
    labels = torch.randint(classes, (images, objects), generator=g)

    reach = 4 * strides[:, None] * (0.3 * torch.randn(images, len(points), 4, generator=g)).exp()
    boxes = torch.cat([points - reach[..., :2], points + reach[..., 2:]], 2)
    scores = 0.02 * torch.rand(images, len(points), classes, generator=g)
    for image in range(images if trained and objects else 0):
        distance, owner = torch.cdist(points, (truth[image, :, :2] + truth[image, :, 2:]) / 2).min(1)
        own = truth[image, owner]
        sides = (own[:, 2:] - own[:, :2]).repeat(1, 2)
        boxes[image] = own + 0.12 * sides * torch.randn(len(points), 4, generator=g).clamp(-3, 3)
        confidence = torch.rand(len(points), generator=g) * (-2 * distance / sides.mean(1)).exp()
        scores[image, torch.arange(len(points)), labels[image, owner]] = 0.01 + 0.98 * confidence
    return Batch(truth, labels, points, strides, boxes, scores, level_sizes)
