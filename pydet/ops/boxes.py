"""Areas, formats, clipping and filtering of boxes, one box at a time."""

import torch
from torch import Tensor

from pydet.ops._arguments import check_boxes, format_code, widen


def box_area(boxes: Tensor, fmt: str = "xyxy") -> Tensor:
    """The areas [...] of boxes [..., 4]. A negative side counts as 0.

    Half and bfloat16 boxes give float32, and integer boxes int64.
    """
    format_code(fmt)
    check_boxes("boxes", boxes)
    boxes = widen(boxes)
    sides = boxes[..., 2:] - boxes[..., :2] if fmt == "xyxy" else boxes[..., 2:]
    width, height = sides.clamp(min=0).unbind(-1)
    return width * height


def box_convert(boxes: Tensor, in_fmt: str, out_fmt: str) -> Tensor:
    """A copy of boxes [..., 4] in another format: "xyxy", "xywh" or "cxcywh".

    Floats keep their dtype. Integers give float32 to or from "cxcywh", and otherwise at least int32.
    """
    format_code(in_fmt, "in_fmt")
    format_code(out_fmt, "out_fmt")
    check_boxes("boxes", boxes)
    if in_fmt == out_fmt:
        return boxes.clone()
    converted = _from_corners(to_corners(widen(boxes), in_fmt), out_fmt)
    if boxes.is_floating_point():
        return converted.to(boxes.dtype)
    return converted if converted.is_floating_point() or boxes.dtype == torch.int64 else converted.int()


def clip_boxes_to_image(boxes: Tensor, size: tuple[int, int]) -> Tensor:
    """Corner boxes [..., 4] cut to an image of `size` = (height, width)."""
    check_boxes("boxes", boxes)
    height, width = size
    wide = widen(boxes)  # the image's size need not fit the boxes' dtype
    x = wide[..., 0::2].clamp(min=0).clamp(max=width)
    y = wide[..., 1::2].clamp(min=0).clamp(max=height)
    return torch.stack([x, y], -1).flatten(-2).to(boxes.dtype)


def remove_small_boxes(boxes: Tensor, min_size: float) -> Tensor:
    """The indices of the corner boxes [N, 4] whose width and height are both at least `min_size`."""
    check_boxes("boxes", boxes)
    x1, y1, x2, y2 = widen(boxes).unbind(-1)
    return torch.where((x2 - x1 >= min_size) & (y2 - y1 >= min_size))[0]


def to_corners(boxes: Tensor, fmt: str) -> Tensor:
    """Boxes [..., 4] as (x1, y1, x2, y2), computed in their own dtype."""
    if fmt == "xyxy":
        return boxes
    x, y, width, height = boxes.unbind(-1)
    if fmt == "xywh":
        return torch.stack([x, y, x + width, y + height], -1)
    half_width, half_height = width / 2, height / 2
    return torch.stack([x - half_width, y - half_height, x + half_width, y + half_height], -1)


def _from_corners(corners: Tensor, fmt: str) -> Tensor:
    if fmt == "xyxy":
        return corners
    x1, y1, x2, y2 = corners.unbind(-1)
    if fmt == "xywh":
        return torch.stack([x1, y1, x2 - x1, y2 - y1], -1)
    return torch.stack([(x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1], -1)
