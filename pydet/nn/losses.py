"""The form in which detectors state their losses."""

from typing import NamedTuple

import torch
from torch import Tensor


class Mean(NamedTuple):
    """A term of a loss, before its division.

    The two stay apart so that processes which share a batch can add up their counts first. They then take
    the step of the joint batch, however unevenly the objects fell.
    """

    total: Tensor
    divisor: Tensor | float
    """How many things `total` is averaged over, such as objects or images. It carries no gradient."""

    def value(self) -> Tensor:
        return self.total / self.weight.clamp(min=1)

    @property
    def weight(self) -> Tensor:
        """The divisor in float32, on the total's device."""
        if isinstance(self.divisor, Tensor):
            return self.divisor.float()
        return self.total.new_full((), self.divisor, dtype=torch.float32)
