"""Small rules about boxes that samples, targets and detectors share."""

from typing import Any

import torch
from torch import Tensor

from pydet import ops


def in_corner_format(boxes: Any) -> Any:
    """torchvision's BoundingBoxes, which state their format, as x1, y1, x2, y2. Others as they are."""
    if not (isinstance(boxes, Tensor) and hasattr(boxes, "format")):  # KeyPoints have none.
        return boxes
    fmt, values = boxes.format.name.lower(), boxes.as_subclass(Tensor).float()
    if values.numel() == 0:
        return values.new_zeros(0, 4)
    if values.shape[-1] == 4:
        return ops.box_convert(values, fmt, "xyxy")
    corners = ops.box_convert(values, fmt, "xyxyxyxy").unflatten(-1, (4, 2))
    return torch.cat([corners.amin(dim=-2), corners.amax(dim=-2)], dim=-1)


def has_area(boxes: Tensor, least_side: float = 0.0) -> Tensor:
    """For boxes [...,4]. False for padding, which is a box of zeros, and for NaN."""
    return (boxes[..., 2:] - boxes[..., :2] > least_side).all(dim=-1)
