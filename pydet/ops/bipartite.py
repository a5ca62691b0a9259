"""Hungarian matching: one-to-one assignment at the lowest total cost, as in DETR."""

import torch
from torch import Tensor

from pydet.ops._arguments import as_int64
from pydet.ops._registry import declare


def linear_assignment(cost: Tensor, counts: Tensor | None = None, limit: float | None = None) -> Tensor:
    """Hungarian matching: pairs objects with predictions, one to one, at the lowest total cost.

    Without `limit` it makes as many pairs as possible. The solution is exact, and is computed in float64.

    Args:
        cost: The costs `[G, N]` of G objects and N predictions, or a batch `[B, G, N]`. A pair whose cost is
            not finite is never chosen.
        counts: The number of objects in each image, `[B]`. By default all G rows are objects.
        limit: What it costs to leave an object and a prediction unpaired, so only cheaper pairs are made.
            This is the `cost_limit` that trackers give to `lapjv`.

    Returns:
        The int64 index `[N]` or `[B, N]` of the object that each prediction is paired with, or -1.
    """
    cost = cost.detach() if cost.is_floating_point() else cost.double()
    if cost.dim() == 2:
        return _op(cost.unsqueeze(0), as_int64(counts), limit)[0]
    return _op(cost, as_int64(counts), limit)


def _fake(cost: Tensor, counts: Tensor | None, *_: object) -> Tensor:
    return cost.new_empty((cost.shape[0], cost.shape[2]), dtype=torch.int64)


_op = declare("linear_assignment", fake=_fake)
