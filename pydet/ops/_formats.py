"""Conversions between axis-aligned box formats, and between rotated box formats.

Angles are in degrees, anticlockwise on the screen, where y points down. Rotated formats are converted by way
of "xywhr".
"""

import torch
from torch import Tensor

from pydet.ops import _codes
from pydet.ops._arguments import arithmetic_dtype, as_float, check_boxes, format_code


def is_rotated(fmt: str, name: str = "fmt") -> bool:
    return format_code(fmt, name) >= _codes.ROTATED


def to_corners(boxes: Tensor, fmt: str) -> Tensor:
    """Axis-aligned boxes [..., 4] as (x1, y1, x2, y2), computed in their own dtype."""
    if fmt == "xyxy":
        return boxes
    x, y, width, height = boxes.unbind(-1)
    if fmt == "xywh":
        return torch.stack([x, y, x + width, y + height], -1)
    half_width, half_height = width / 2, height / 2
    return torch.stack([x - half_width, y - half_height, x + half_width, y + half_height], -1)


def from_corners(corners: Tensor, fmt: str) -> Tensor:
    if fmt == "xyxy":
        return corners
    x1, y1, x2, y2 = corners.unbind(-1)
    if fmt == "xywh":
        return torch.stack([x1, y1, x2 - x1, y2 - y1], -1)
    return torch.stack([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], -1)


def to_cxcywhr(name: str, boxes: Tensor, fmt: str) -> Tensor:
    """Rotated boxes as the kernels take them. A non-finite box may become an empty one."""
    if fmt == "cxcywhr":
        return boxes
    check_boxes(name, boxes, fmt=fmt)
    boxes = as_float(boxes)
    finite = boxes.masked_fill(~boxes.isfinite().all(-1, keepdim=True), 0)  # or its gradient would be NaN
    return convert_rotated(finite, fmt, "cxcywhr").to(arithmetic_dtype(boxes))


def for_pairing(name: str, boxes: Tensor, fmt: str) -> Tensor:
    """As "xyxy", or as "cxcywhr" if they are rotated."""
    check_boxes(name, boxes, fmt=fmt)
    if fmt == "xyxy":
        return boxes
    return to_cxcywhr(name, boxes, fmt) if is_rotated(fmt) else to_corners(as_float(boxes), fmt)


def convert_rotated(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """Computes in float64 if the device has it, so that rounding later hides differences in the sine."""
    boxes = boxes.float() if boxes.is_mps else boxes.double()
    if in_fmt == "xyxyxyxy":
        boxes = _from_four_corners(boxes)
    point, shape = boxes[..., :2], boxes[..., 2:]
    top, left = _sides(shape)
    corner = point - (top + left) / 2 if in_fmt == "cxcywhr" else point
    if out_fmt == "xyxyxyxy":
        return torch.cat([corner, corner + top, corner + top + left, corner + left], -1)
    return torch.cat([corner + (top + left) / 2 if out_fmt == "cxcywhr" else corner, shape], -1)


def _sides(shape: Tensor) -> tuple[Tensor, Tensor]:
    """The two sides [..., 2] that leave a box's first corner, from its (width, height, degrees)."""
    width, height, degrees = shape.unbind(-1)
    radians = degrees.fmod(360).deg2rad()
    cos, sin = radians.cos(), radians.sin()
    return torch.stack([width * cos, -width * sin], -1), torch.stack([height * sin, height * cos], -1)


def _from_four_corners(boxes: Tensor) -> Tensor:
    """The rectangle that fits all four, as "xywhr". Its width runs along the first side.

    Opposite sides are averaged. Rounding turns a short side most, so a side's say in the direction grows with
    the square of its length.
    """
    first, second, third, fourth = boxes.chunk(4, -1)
    along, across = ((second - first) + (third - fourth)) / 2, ((third - second) + (fourth - first)) / 2
    # Corners that go round anticlockwise begin with the bottom side, not the top.
    anticlockwise = along[..., :1] * across[..., 1:] < along[..., 1:] * across[..., :1]
    upright = torch.cat([across[..., 1:], -across[..., :1]], -1)
    upright = torch.where(anticlockwise, -upright, upright)
    run, fall = (_stretched(along) + _stretched(upright)).unbind(-1)
    radians = torch.atan2(0 - fall, run.masked_fill((run == 0) & (fall == 0), 1))
    direction = torch.stack([radians.cos(), -radians.sin()], -1)
    shape = torch.stack([(along * direction).sum(-1), (upright * direction).sum(-1), radians.rad2deg()], -1)
    top, left = _sides(shape)
    return torch.cat([((first + third) + (second + fourth)) / 4 - (top + left) / 2, shape], -1)


def _stretched(side: Tensor) -> Tensor:
    return side * torch.linalg.vector_norm(side, dim=-1, keepdim=True)
