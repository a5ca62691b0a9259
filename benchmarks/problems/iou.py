"""IoU matrices and their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
import torchvision.ops as tv
from torch import Tensor

from benchmarks.problems.base import Entry, Problem, backward_entry
from pydet import ops


@dataclass
class Iou(Problem):
    boxes1: Tensor
    boxes2: Tensor
    op: str = "box_iou"

    def entry(self, function: Callable[[Tensor, Tensor], Tensor]) -> Entry:
        boxes1, boxes2 = self.boxes1, self.boxes2
        return Entry(lambda: function(boxes1, boxes2))

    def pydet(self) -> Entry:
        return self.entry(getattr(ops, self.op))

    def pydet_reusing_memory(self) -> Iterator[Entry]:
        if type(self) is Iou:
            function, boxes1, boxes2 = getattr(ops, self.op), self.boxes1, self.boxes2
            out = function(boxes1, boxes2).fill_(math.nan)
            yield Entry(lambda: function(boxes1, boxes2, out=out), variant="out=", reuses_memory=True)

    def torchvision(self) -> Iterator[Entry]:
        yield self.entry(getattr(tv, self.op))

    def least_traffic(self) -> int:
        return self.boxes1.nbytes + self.boxes2.nbytes + math.prod(self.shape) * self.boxes1.itemsize

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.boxes1.shape[:-1], self.boxes2.shape[-2])


class IouBackward(Iou):
    """The gradients of both sets of boxes, which have no batch axis."""

    def entry(self, function: Callable[[Tensor, Tensor], Tensor]) -> Entry:
        inputs = self.boxes1.detach().requires_grad_(), self.boxes2.detach().requires_grad_()
        output = function(*inputs)
        g = torch.Generator(output.device).manual_seed(0)
        upstream = torch.randn(self.shape, generator=g, dtype=output.dtype, device=output.device)
        return backward_entry(output, inputs, upstream)

    def least_traffic(self) -> int:
        return super().least_traffic() + self.boxes1.nbytes + self.boxes2.nbytes

    @property
    def tolerance(self) -> float:
        return 1e-4
