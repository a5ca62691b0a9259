"""The reference operators behind the exact signatures of the dispatcher ops, backward ops included."""

import torch
from torch import Tensor

from pydet.ops import _native, reference
from pydet.ops._arguments import arithmetic_dtype, as_float, layout
from pydet.ops._codes import FORMATS, PLAIN, ROTATED
from pydet.ops.reference.iou import iou_matrix, paired_rotated_iou
from pydet.ops.reference.pyramid import rows_by_level
from pydet.ops.reference.roi import is_good_roi

PAIRS_AT_ONCE = 1 << 15  # autograd keeps some hundred numbers for each


def box_iou(boxes1: Tensor, boxes2: Tensor, kind: int, format: int, eps: float) -> Tensor:
    return iou_matrix(boxes1, boxes2, kind, FORMATS[format], eps).contiguous()


def box_iou_backward(
    grad: Tensor, boxes1: Tensor, boxes2: Tensor, kind: int, format: int, eps: float
) -> Tensor:
    boxes1 = boxes1.to(arithmetic_dtype(boxes1, boxes2))
    pull_back = torch.func.vjp(lambda boxes: box_iou(boxes, boxes2, kind, format, eps), boxes1)[1]
    return pull_back(grad)[0].contiguous()


def rotated_iou_backward(grad: Tensor, boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of both sides. The kernel finds the pairs that overlap, and only those are visited."""
    dtype = arithmetic_dtype(boxes1, boxes2)
    rows, columns = boxes1.to(dtype).flatten(0, -2), boxes2.to(dtype).flatten(0, -2)
    matters = _native.box_iou_inference(boxes1.detach(), boxes2.detach(), PLAIN, ROTATED, 0.0) > 0
    if not torch.is_grad_enabled():  # a second derivative also needs the pairs whose `grad` is 0
        matters &= grad != 0
    upstream = grad.flatten(0, -2)
    grad1, grad2 = rows.new_zeros(rows.shape), columns.new_zeros(columns.shape)
    for pairs in matters.flatten(0, -2).nonzero().split(PAIRS_AT_ONCE):
        row, place = pairs.unbind(1)
        column = row // boxes1.shape[-2] * boxes2.shape[-2] + place
        pull_back = torch.func.vjp(paired_rotated_iou, rows[row], columns[column])[1]
        part1, part2 = pull_back(upstream[row, place])
        grad1, grad2 = grad1.index_add(0, row, part1), grad2.index_add(0, column, part2)
    return grad1.view(boxes1.shape), grad2.view(boxes2.shape)


def match_anchors(
    truth: Tensor, anchors: Tensor, counts: Tensor | None, high: float, low: float, allow_low_quality: bool
) -> Tensor:
    return reference.match_anchors(truth, anchors, high, low, allow_low_quality, counts=counts)


def roi_align_backward(
    grad: Tensor,
    rois: Tensor,
    batch: int,
    height: int,
    width: int,
    scale: float,
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
    deterministic: bool,
) -> Tensor:
    good = is_good_roi(rois, batch)
    upstream, rois = as_float(grad[good]), rois[good]

    def forward(features: Tensor) -> Tensor:
        return reference.roi_align(features, rois, list(grad.shape[2:]), scale, sampling_ratio, aligned)

    # RoIAlign is linear, so its gradient is the same for all features.
    pull_back = torch.func.vjp(forward, upstream.new_zeros(batch, grad.shape[1], height, width))[1]
    return pull_back(upstream)[0].to(grad.dtype).contiguous(memory_format=layout(channels_last))


def multiscale_roi_align_backward(
    grad: Tensor,
    rois: Tensor,
    batch: int,
    heights: list[int],
    widths: list[int],
    scales: list[float],
    bounds: list[float],
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
    deterministic: bool,
) -> list[Tensor]:
    rows = rows_by_level(rois.to(arithmetic_dtype(grad)), bounds)
    options = (sampling_ratio, aligned, channels_last, deterministic)
    return [
        roi_align_backward(grad[own], rois[own], batch, height, width, scale, *options)
        for own, height, width, scale in zip(rows, heights, widths, scales, strict=True)
    ]


def roi_pool_backward(
    grad: Tensor,
    rois: Tensor,
    argmax: Tensor,
    batch: int,
    height: int,
    width: int,
    scale: float,
    channels_last: bool,
    deterministic: bool,
) -> Tensor:
    row, channel, _, _ = bins = torch.where(argmax >= 0)
    upstream = as_float(grad[bins])
    source = (rois[row, 0].long(), channel, argmax[bins].long())
    sums = upstream.new_zeros(batch, grad.shape[1], height * width).index_put(source, upstream, True)
    return sums.unflatten(2, (height, width)).to(grad.dtype).contiguous(memory_format=layout(channels_last))
