"""One-to-one matching at the least total cost, as DETR needs it."""

import torch
from torch import Tensor

from pydet.ops._arguments import as_int64
from pydet.ops._registry import declare


def linear_assignment(cost: Tensor, counts: Tensor | None = None) -> Tensor:
    """Pairs objects with predictions, one to one: as many pairs as possible, at the least total cost.

    Args:
        cost: [B, G, N], for G objects and N predictions. A pair whose cost is not finite is never made.
        counts: [B], how many of each image's G rows are objects. By default all are.

    Returns:
        int64 [B, N]: each prediction's object, or -1.
    """
    return _op(cost.detach() if cost.is_floating_point() else cost.double(), as_int64(counts))


def _fake(cost: Tensor, counts: Tensor | None) -> Tensor:
    return cost.new_empty((cost.shape[0], cost.shape[2]), dtype=torch.int64)


_op = declare("linear_assignment", fake=_fake)
