"""The reference operators behind the exact signatures of the dispatcher ops, backward ops included."""

import torch
from torch import Tensor

from pydet.ops import reference
from pydet.ops._arguments import FORMATS, arithmetic_dtype, as_float, layout
from pydet.ops.reference.iou import iou_matrix
from pydet.ops.reference.roi import is_good_roi, roi_pool_with_argmax


def box_iou(boxes1: Tensor, boxes2: Tensor, kind: int, format: int, eps: float) -> Tensor:
    return iou_matrix(boxes1, boxes2, kind, FORMATS[format], eps).contiguous()


def box_iou_backward(
    grad: Tensor, boxes1: Tensor, boxes2: Tensor, kind: int, format: int, eps: float
) -> Tensor:
    boxes1 = boxes1.to(arithmetic_dtype(boxes1, boxes2))
    pull_back = torch.func.vjp(lambda boxes: box_iou(boxes, boxes2, kind, format, eps), boxes1)[1]
    return pull_back(grad)[0].contiguous()


def nms(boxes: Tensor, scores: Tensor, labels: Tensor | None, iou_threshold: float) -> Tensor:
    if labels is None:
        return reference.nms(boxes, scores, iou_threshold)
    return reference.batched_nms(boxes, scores, labels, iou_threshold)


def nms_padded(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_det: int,
) -> tuple[Tensor, Tensor, Tensor]:
    return reference.nms_padded(
        boxes, scores, iou_threshold, labels=labels, score_threshold=score_threshold, max_det=max_det
    )


def match_anchors(
    truth: Tensor, anchors: Tensor, counts: Tensor | None, high: float, low: float, allow_low_quality: bool
) -> Tensor:
    return reference.match_anchors(truth, anchors, high, low, allow_low_quality, counts=counts)


def roi_align(
    input: Tensor,
    rois: Tensor,
    scale: float,
    height: int,
    width: int,
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
) -> Tensor:
    pooled = reference.roi_align(input, rois, (height, width), scale, sampling_ratio, aligned)
    return pooled.contiguous(memory_format=layout(channels_last))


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
        return reference.roi_align(features, rois, grad.shape[2:], scale, sampling_ratio, aligned)

    # RoIAlign is linear, so its gradient is the same for all features.
    pull_back = torch.func.vjp(forward, upstream.new_zeros(batch, grad.shape[1], height, width))[1]
    return pull_back(upstream)[0].to(grad.dtype).contiguous(memory_format=layout(channels_last))


def roi_pool(
    input: Tensor, rois: Tensor, scale: float, height: int, width: int, channels_last: bool, with_argmax: bool
) -> tuple[Tensor, Tensor]:
    results = roi_pool_with_argmax(input, rois, (height, width), scale)
    pooled, argmax = (result.contiguous(memory_format=layout(channels_last)) for result in results)
    return pooled, argmax if with_argmax else argmax.new_empty(0)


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
