"""A few numbers as a tensor, without making a GPU wait."""

from collections.abc import Sequence

import torch
from torch import Tensor


def constant(values: Sequence[float], like: Tensor) -> Tensor:
    """`like.new_tensor(values)`. That would copy from the host, which first waits for all queued work."""
    if like.is_cpu:
        return like.new_tensor(values)
    return torch.stack([like.new_full((), value) for value in values])
