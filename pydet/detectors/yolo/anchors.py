"""Anchors by k-means on the distance 1 - IoU (Redmon and Farhadi, 2017)."""

import torch
from torch import Tensor

from pydet import ops
from pydet.errors import InputError

_RESTARTS = 4
_MOST_ROUNDS = 50


def shape_iou(sizes: Tensor, anchors: Tensor) -> Tensor:
    """The IoU [...,N,A] of (width, height) pairs [...,N,2] and [A,2], as if they shared a centre."""
    first, second = (torch.cat([torch.zeros_like(pairs), pairs], dim=-1) for pairs in (sizes, anchors))
    return ops.box_iou(first, second)


def cluster_anchors(sizes: Tensor, count: int, seed: int = 0) -> Tensor:
    """The `count` anchors, smallest first, with the highest mean IoU to `sizes` [N,2] of a few tries."""
    if len(sizes) == 0:
        raise InputError("anchors come from the sizes of objects, and the dataset has none")
    generator = torch.Generator().manual_seed(seed)
    tries = [_k_means(sizes, _spread_start(sizes, count, generator)) for _ in range(_RESTARTS)]
    best = max(tries, key=lambda anchors: mean_best_iou(sizes, anchors))
    return best[best.prod(dim=1).argsort(stable=True)]


def mean_best_iou(sizes: Tensor, anchors: Tensor) -> float:
    return float(shape_iou(sizes, anchors).amax(dim=1).mean())


def _spread_start(sizes: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """k-means++: each anchor is drawn from the sizes that the earlier ones fit worst."""
    anchors, distance = [], torch.ones(len(sizes))
    for _ in range(count):
        anchors.append(sizes[torch.multinomial(distance.square() + 1e-12, 1, generator=generator)])
        distance = distance.minimum(1 - shape_iou(sizes, anchors[-1])[:, 0])
    return torch.cat(anchors)


def _k_means(sizes: Tensor, anchors: Tensor) -> Tensor:
    """An anchor moves to the geometric mean of its sizes, as IoU depends on ratios and not on differences."""
    for _ in range(_MOST_ROUNDS):
        nearest = shape_iou(sizes, anchors).argmax(dim=1, keepdim=True).expand_as(sizes)
        moved = anchors.log().scatter_reduce(0, nearest, sizes.log(), "mean", include_self=False).exp()
        if torch.allclose(moved, anchors):
            break
        anchors = moved
    return anchors
