"""What every problem offers, and what every library answers it with."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor


@dataclass
class Entry:
    """One way to compute a result. Only `call` is timed; `restore` makes its output comparable."""

    call: Callable[[], Any]
    restore: Callable[[Any], Tensor] = torch.as_tensor
    variant: str = ""
    reuses_memory: bool = False
    """Whether each call writes its result to the same buffer."""


class Problem(ABC):
    @abstractmethod
    def pydet(self) -> Entry: ...

    @abstractmethod
    def torchvision(self) -> Iterator[Entry]: ...

    @abstractmethod
    def least_traffic(self) -> int:
        """Bytes that any implementation must read or write."""

    def pydet_reusing_memory(self) -> Iterator[Entry]:
        """With `out=`, if the operator has it."""
        yield from ()

    def exact(self) -> Tensor | None:
        """The right result, or None when torchvision's first entry gives it."""
        return None

    @property
    def tolerance(self) -> float:
        """Error allowed in a floating-point result, as a share of its largest value."""
        return 1e-5

    @property
    def baseline(self) -> str:
        """Whose code `torchvision` gives: "own code" is written around its operators, where it lacks one."""
        return "torchvision"

    @property
    def syncs(self) -> bool:
        """Whether pydet must wait for the device, which rules out a CUDA graph."""
        return False


Case = tuple[str, Problem]


def backward_entry(output: Tensor, inputs: tuple[Tensor, ...], upstream: Tensor, variant: str = "") -> Entry:
    """Only the backward pass of a forward pass that has already run."""
    return Entry(lambda: torch.autograd.grad(output, inputs, upstream, retain_graph=True), torch.cat, variant)
