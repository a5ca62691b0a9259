"""Box arithmetic from element-wise operators, step for step as `reference.iou` computes them."""

import math
from typing import NamedTuple

import torch

from pydet.ops._codes import DISTANCE, FIRST, GENERALIZED, PLAIN, SMALLER
from pydet.ops._onnx.graph import Value


class Corners(NamedTuple):
    left: Value
    top: Value
    right: Value
    bottom: Value


def finite_corners(boxes: Value, fmt: str) -> tuple[Corners, Value]:
    """Corners within the range where no area overflows, all 0 for a non-finite box; and which are finite."""
    finite = boxes.is_finite_row(4)
    x, y, z, w = boxes.where(finite.unsqueeze(-1), 0).columns(4)
    if fmt == "xywh":
        z, w = x + z, y + w
    elif fmt == "cxcywh":
        x, y, z, w = x - z / 2, y - w / 2, x + z / 2, y + w / 2
    limit = 2.0**500 if boxes.dtype == torch.float64 else 2.0**60
    return Corners(*(corner.maximum(-limit).minimum(limit) for corner in (x, y, z, w))), finite


def length(start: Value, end: Value) -> Value:
    return (end - start).maximum(0)


def paired_iou(a: Corners, b: Corners, kind: int, eps: float) -> Value:
    width1, height1 = length(a.left, a.right), length(a.top, a.bottom)
    width2, height2 = length(b.left, b.right), length(b.top, b.bottom)
    shared_width = length(a.left.maximum(b.left), a.right.minimum(b.right))
    shared_height = length(a.top.maximum(b.top), a.bottom.minimum(b.bottom))
    intersection = shared_width * shared_height
    area1, area2 = width1 * height1, width2 * height2
    if kind in (SMALLER, FIRST):
        return _quotient(intersection, area1 if kind == FIRST else area1.minimum(area2), 0.0)
    union = (area1 + area2) - intersection
    iou = _quotient(intersection, union, 0.0)
    if kind == PLAIN:
        return iou

    hull_width = _span(a.left, a.right, b.left, b.right)
    hull_height = _span(a.top, a.bottom, b.top, b.bottom)
    if kind == GENERALIZED:
        hull = hull_width * hull_height
        return iou - _quotient(hull - union, hull, eps).maximum(0)

    shift_x = ((a.left + a.right) - (b.left + b.right)) / 2
    shift_y = ((a.top + a.bottom) - (b.top + b.bottom)) / 2
    diagonal_squared = hull_width * hull_width + hull_height * hull_height
    distance_iou = iou - _quotient(shift_x * shift_x + shift_y * shift_y, diagonal_squared, eps)
    if kind == DISTANCE:
        return distance_iou

    turn = _aspect_angle(width1, height1) - _aspect_angle(width2, height2)
    v = turn * turn * (4 / math.pi**2)
    return distance_iou - _quotient(v, iou.constant(1) - iou + v, eps) * v


def _span(a: Value, b: Value, c: Value, d: Value) -> Value:
    return a.maximum(b).maximum(c.maximum(d)) - a.minimum(b).minimum(c.minimum(d))


def _quotient(numerator: Value, denominator: Value, floor: float) -> Value:
    return numerator / denominator.maximum(max(floor, torch.finfo(denominator.dtype).tiny))


def _aspect_angle(width: Value, height: Value) -> Value:
    """atan2 of two lengths. ONNX Runtime has an arctangent for float32 only."""
    ratio = (width / height.apply("Abs")).where(width > 0, 0)
    return ratio.to(torch.float32).apply("Atan").to(width.dtype)
