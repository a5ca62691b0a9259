"""The sigmoid focal loss."""

import torch
from torch import Tensor
from torch.nn import functional as F

from pydet.ops._arguments import arithmetic_dtype, reduced
from pydet.ops.reference.iou import smallest_normal


def sigmoid_focal_loss(
    inputs: Tensor, targets: Tensor, alpha: float = 0.25, gamma: float = 2, reduction: str = "none"
) -> Tensor:
    x = inputs.to(arithmetic_dtype(inputs, targets))
    counted = torch.ones_like(x, dtype=torch.bool)
    if targets.dim() < inputs.dim():
        counted = targets.unsqueeze(-1) != -2
        targets = targets.unsqueeze(-1) == torch.arange(x.shape[-1], device=x.device)
    x, t = x.where(counted, 0.0), targets.to(x.dtype)

    cross_entropy = -_weighted(t, F.logsigmoid(x)) - _weighted(1 - t, F.logsigmoid(-x))
    miss = x.sigmoid() * (1 - t) + (-x).sigmoid() * t  # 1 - p_t
    loss = miss.clamp(min=smallest_normal(miss)) ** gamma * cross_entropy
    if alpha >= 0:
        loss = _weighted(alpha * t + (1 - alpha) * (1 - t), loss)
    return reduced(loss.where(counted, 0.0), reduction)


def _weighted(weight: Tensor, value: Tensor) -> Tensor:
    """0 whenever the weight is, even if the value is infinite."""
    return weight * value.where((weight != 0) | ~value.isinf(), 0.0)
