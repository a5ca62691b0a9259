"""Multi-scale deformable attention, beside the formula in transformers."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec

import torch
from torch import Tensor

from benchmarks.problems.base import Entry, Problem
from pydet import ops


@dataclass
class Deformable(Problem):
    value: Tensor
    shapes: list[tuple[int, int]]
    locations: Tensor
    weights: Tensor
    training: bool = False

    def entry(self, attend: Callable[..., Tensor]) -> Entry:
        """In training, the gradients of the values and of the weights are compared.

        That of a location jumps at each pixel's centre, so rounding can decide it.
        """
        value, locations, weights = inputs = [
            tensor.detach().requires_grad_(self.training)
            for tensor in (self.value, self.locations, self.weights)
        ]
        if not self.training:
            return Entry(lambda: attend(value, self.shapes, locations, weights))
        g = torch.Generator(value.device).manual_seed(0)
        shape = *weights.shape[:2], value[0, 0].numel()
        upstream = torch.randn(shape, generator=g, dtype=value.dtype, device=value.device)
        return Entry(
            lambda: torch.autograd.grad(attend(value, self.shapes, locations, weights), inputs, upstream),
            lambda gradients: torch.cat([gradients[0].flatten(), gradients[2].flatten()]),
        )

    def pydet(self) -> Entry:
        return self.entry(ops.deformable_attention)

    def torchvision(self) -> Iterator[Entry]:
        if not find_spec("transformers"):
            yield self.entry(ops.reference.deformable_attention)
            return
        from transformers.models.mask2former.modeling_mask2former import multi_scale_deformable_attention

        yield self.entry(multi_scale_deformable_attention)

    def least_traffic(self) -> int:
        result = self.weights.shape[:3].numel() * self.value.shape[3] * self.value.itemsize
        return (1 + self.training) * (
            self.value.nbytes + self.locations.nbytes + self.weights.nbytes + result
        )

    @property
    def baseline(self) -> str:
        return "transformers" if find_spec("transformers") else "ops.reference"

    @property
    def tolerance(self) -> float:
        return 1e-4
