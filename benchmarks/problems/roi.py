"""RoIAlign and RoIPool, forward and backward."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torchvision.ops as tv
from torch import Tensor

from benchmarks.problems.base import Entry, Problem, backward_entry
from pydet import ops


@dataclass
class Roi(Problem):
    op: str
    features: Tensor
    rois: Tensor
    size: int
    scale: float
    sampling_ratio: int = -1
    aligned: bool = False

    def __post_init__(self) -> None:
        # torchvision wants RoIs in the features' dtype, so choose ones that it can hold.
        rounded = self.rois.to(self.features.dtype)
        self.rois = rounded.float() if self.is_half else rounded

    def entry(self, function: Callable[..., Tensor], rois: Tensor, variant: str = "") -> Entry:
        arguments = self.features, rois, *self.settings
        return Entry(lambda: function(*arguments), variant=variant)

    def pydet(self) -> Entry:
        return self.entry(getattr(ops, self.op), self.rois)

    def torchvision(self) -> Iterator[Entry]:
        function = getattr(tv, self.op)
        if not self.is_half:
            yield self.entry(function, self.rois)
            return

        def as_autocast_does(features: Tensor, *rest: Any) -> Tensor:
            return function(features.float(), *rest).to(features.dtype)

        yield self.entry(as_autocast_does, self.rois, "through float32")
        yield self.entry(function, self.rois.half(), "in half")

    def least_traffic(self) -> int:
        """The result, and the pixels under the RoIs: those to which RoIAlign gives a gradient."""
        probe = self.features[:, :1].float().contiguous().detach().requires_grad_()
        pooled = tv.roi_align(
            probe, self.rois.float(), self.size, self.scale, self.sampling_ratio, self.aligned
        )
        pixels = int(torch.autograd.grad(pooled.sum(), probe)[0].count_nonzero())
        return self.pooled_bytes + pixels * self.features.shape[1] * self.features.itemsize

    @property
    def settings(self) -> tuple[Any, ...]:
        sampling = (self.sampling_ratio, self.aligned) if self.op == "roi_align" else ()
        return self.size, self.scale, *sampling

    @property
    def pooled_bytes(self) -> int:
        return len(self.rois) * self.features.shape[1] * self.size**2 * self.features.itemsize

    @property
    def is_half(self) -> bool:
        return self.features.dtype == torch.half

    @property
    def tolerance(self) -> float:
        return 2e-3 if self.is_half else 2e-4


@dataclass
class RoiBackward(Roi):
    """With `deterministic`, pydet alone is held to it; torchvision keeps its faster, atomic kernel."""

    deterministic: bool = False

    def entry(self, function: Callable[..., Tensor], rois: Tensor, variant: str = "") -> Entry:
        features = self.features.detach().requires_grad_()
        output = function(features, rois, *self.settings)
        g = torch.Generator(output.device).manual_seed(0)
        upstream = torch.randn(output.shape, generator=g, dtype=output.dtype, device=output.device)
        return backward_entry(output, (features,), upstream, variant)

    def pydet(self) -> Entry:
        if not self.deterministic:
            return super().pydet()
        entry = _deterministically(super().pydet)
        return Entry(lambda: _deterministically(entry.call), entry.restore)

    def least_traffic(self) -> int:
        return self.pooled_bytes + self.features.nbytes


def _deterministically(call: Callable[[], Any]) -> Any:
    # The same switch as torch.use_deterministic_algorithms, less the cost of configuring the compiler.
    torch.set_deterministic_debug_mode("error")
    try:
        return call()
    finally:
        torch.set_deterministic_debug_mode("default")
