"""RoIAlign over a feature pyramid, as Faster R-CNN's heads call it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from types import ModuleType

import torch
import torchvision.ops as tv
from torch import Tensor

from benchmarks.problems.base import Entry, Problem
from benchmarks.workloads import HEIGHT, WIDTH
from pydet import ops


@dataclass
class Pyramid(Problem):
    """`boxes` has one tensor an image. With `training`, a call is the forward and the backward pass."""

    levels: list[Tensor]
    boxes: list[Tensor]
    size: int = 7
    training: bool = False

    def entry(self, library: ModuleType) -> Entry:
        levels = [level.detach().requires_grad_(self.training) for level in self.levels]
        named = {str(number): level for number, level in enumerate(levels)}
        pooler = library.MultiScaleRoIAlign(list(named), self.size, 2)
        arguments = named, self.boxes, [(HEIGHT, WIDTH)] * len(self.boxes)
        if not self.training:
            return Entry(lambda: pooler(*arguments))
        g = torch.Generator(levels[0].device).manual_seed(0)
        upstream = torch.randn(self.shape, generator=g, dtype=levels[0].dtype, device=levels[0].device)

        def both_passes() -> tuple[Tensor, ...]:
            pooled = pooler(*arguments)
            return pooled.detach(), *torch.autograd.grad(pooled, levels, upstream)

        return Entry(both_passes, lambda results: torch.cat([result.flatten() for result in results]))

    def pydet(self) -> Entry:
        return self.entry(ops)

    def torchvision(self) -> Iterator[Entry]:
        yield self.entry(tv)

    def least_traffic(self) -> int:
        """The result and the pixels under the RoIs, and in training the gradients of both."""
        probe = Pyramid([level[:, :1].contiguous() for level in self.levels], self.boxes, self.size, True)
        pixels = sum(int(gradient.count_nonzero()) for gradient in probe.entry(tv).call()[1:])
        pooled, gradients = self.shape.numel(), sum(level.numel() for level in self.levels)
        values = pooled + pixels * self.shape[1] + (pooled + gradients if self.training else 0)
        return values * self.levels[0].itemsize

    @property
    def shape(self) -> torch.Size:
        return torch.Size([sum(map(len, self.boxes)), self.levels[0].shape[1], self.size, self.size])

    @property
    def tolerance(self) -> float:
        return 2e-4
