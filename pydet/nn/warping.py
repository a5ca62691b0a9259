"""Cuts regions out of pictures, and stretches them to one size."""

from collections.abc import Sequence

import torch
from torch import Tensor

from pydet import ops

_GREY = 0.5


def warp(images: Tensor, regions: Sequence[Tensor], size: int | tuple[int, int]) -> Tensor:
    """[sum of P, C, *size] from images [B,C,H,W] and [P,4] for each. What lies outside an image is grey."""
    warped = ops.roi_align(
        images - _GREY, list(regions), size, aligned=True, memory_format=torch.channels_last
    )
    return warped.add_(_GREY)


def with_context(boxes: Tensor, context: float) -> Tensor:
    """Grows boxes [...,4] until, on each side, the part `context` of the result lies around the box."""
    margins = (boxes[..., 2:] - boxes[..., :2]) * (context / (1 - 2 * context))
    return boxes + torch.cat([-margins, margins], dim=-1)
