"""Assigning each anchor to the object that it overlaps most."""

import torch
from torch import Tensor

from pydet.ops import reference
from pydet.ops._arguments import arithmetic_dtype, as_int64
from pydet.ops._registry import declare
from pydet.ops.matcher import Matcher

__all__ = ["Matcher", "match_anchors"]  # Stored pickles look for Matcher here.


def match_anchors(
    truth: Tensor,
    anchors: Tensor,
    high_threshold: float,
    low_threshold: float,
    allow_low_quality_matches: bool = False,
    counts: Tensor | None = None,
) -> Tensor:
    """`Matcher(high, low, allow)(box_iou(truth, anchors))`, without ever building the matrix.

    Args:
        truth: corner boxes [G, 4], or [B, G, 4] for a batch of images.
        anchors: corner boxes [N, 4], or [B, N, 4] if each image has its own.
        counts: [B], how many of each image's G rows are objects. By default all are.

    Returns:
        int64 [N], or [B, N] for a batch: an object's index, -1 below `low_threshold`, or -2 in between.
    """
    if not (truth.is_floating_point() and anchors.is_floating_point()):
        dtype = arithmetic_dtype(truth, anchors)
        truth, anchors = truth.to(dtype), anchors.to(dtype)
    return _op(truth, anchors, as_int64(counts), high_threshold, low_threshold, allow_low_quality_matches)


# The ops in PyTorch's machinery


def _fake(truth: Tensor, anchors: Tensor, counts: Tensor | None, *_: object) -> Tensor:
    batch = truth.shape[:-2] or anchors.shape[:-2]
    return anchors.new_empty((*batch, anchors.shape[-2]), dtype=torch.int64)


def _twin(
    truth: Tensor, anchors: Tensor, counts: Tensor | None, high: float, low: float, allow_low_quality: bool
) -> Tensor:
    return reference.match_anchors(truth, anchors, high, low, allow_low_quality, counts=counts)


_op = declare("match_anchors", fake=_fake, twin=_twin)
