"""The shape, dtype and strides of each op's results, for torch.compile, torch.export and meta tensors.

The parameters follow the schemas in csrc/bindings. Shapes and values are checked when the real op runs.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from pydet.ops import _native
from pydet.ops._arguments import arithmetic_dtype, layout, on_one_device

Kernel = Callable[..., object]


def _fake_of(op: torch._ops.OpOverload) -> Callable[[Kernel], Kernel]:
    def register(kernel: Kernel) -> Kernel:
        torch.library.register_fake(op, on_one_device(op, kernel))
        return kernel

    return register


@_fake_of(_native.box_iou)
@_fake_of(_native.box_iou_inference)
def _box_iou(boxes1: Tensor, boxes2: Tensor, *_: object) -> Tensor:
    return boxes1.new_empty((*boxes1.shape[:-1], boxes2.shape[-2]), dtype=arithmetic_dtype(boxes1, boxes2))


@_fake_of(_native.box_iou_backward)
def _box_iou_backward(grad: Tensor, boxes1: Tensor, boxes2: Tensor, *_: object) -> Tensor:
    return boxes1.new_empty(boxes1.shape, dtype=arithmetic_dtype(boxes1, boxes2))


@_fake_of(_native.rotated_iou_backward)
def _rotated_iou_backward(grad: Tensor, boxes1: Tensor, boxes2: Tensor) -> tuple[Tensor, Tensor]:
    dtype = arithmetic_dtype(boxes1, boxes2)
    return boxes1.new_empty(boxes1.shape, dtype=dtype), boxes2.new_empty(boxes2.shape, dtype=dtype)


@_fake_of(_native.soft_nms_scores)
def _soft_nms_scores(boxes: Tensor, scores: Tensor, *_: object) -> Tensor:
    return scores.new_empty(scores.shape, dtype=arithmetic_dtype(boxes, scores))


@_fake_of(_native.nms)
def _nms(boxes: Tensor, *_: object) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


@_fake_of(_native.nms_padded)
def _nms_padded(
    boxes: Tensor,
    scores: Tensor,
    labels: Tensor | None,
    iou_threshold: float,
    score_threshold: float | None,
    max_det: int,
) -> tuple[Tensor, Tensor, Tensor]:
    index = boxes.new_empty((boxes.shape[0], max_det), dtype=torch.int64)
    return index, torch.empty_like(index), index.new_empty(boxes.shape[0])


@_fake_of(_native.match_anchors)
def _match_anchors(truth: Tensor, anchors: Tensor, *_: object) -> Tensor:
    batch = truth.shape[:-2] or anchors.shape[:-2]
    return anchors.new_empty((*batch, anchors.shape[-2]), dtype=torch.int64)


@_fake_of(_native.roi_align)
def _roi_align(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
) -> Tensor:
    return _maps_like(input, rois.shape[0], pooled_height, pooled_width, channels_last)


@_fake_of(_native.roi_align_backward)
def _roi_align_backward(
    grad: Tensor,
    rois: Tensor,
    batch: int,
    height: int,
    width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
    deterministic: bool,
) -> Tensor:
    return _maps_like(grad, batch, height, width, channels_last)


@_fake_of(_native.multiscale_roi_align)
def _multiscale_roi_align(
    inputs: list[Tensor],
    rois: Tensor,
    spatial_scales: list[float],
    area_bounds: list[float],
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
) -> Tensor:
    return _maps_like(inputs[0], rois.shape[0], pooled_height, pooled_width, channels_last)


@_fake_of(_native.multiscale_roi_align_backward)
def _multiscale_roi_align_backward(
    grad: Tensor,
    rois: Tensor,
    batch: int,
    heights: list[int],
    widths: list[int],
    spatial_scales: list[float],
    area_bounds: list[float],
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
    deterministic: bool,
) -> list[Tensor]:
    return [_maps_like(grad, batch, *size, channels_last) for size in zip(heights, widths, strict=True)]


@_fake_of(_native.roi_pool)
def _roi_pool(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    channels_last: bool,
    with_argmax: bool,
) -> tuple[Tensor, Tensor]:
    pooled = _maps_like(input, rois.shape[0], pooled_height, pooled_width, channels_last)
    if with_argmax:
        return pooled, torch.empty_like(pooled, dtype=torch.int32)
    return pooled, pooled.new_empty(0, dtype=torch.int32)


@_fake_of(_native.roi_pool_backward)
def _roi_pool_backward(
    grad: Tensor,
    rois: Tensor,
    argmax: Tensor,
    batch: int,
    height: int,
    width: int,
    spatial_scale: float,
    channels_last: bool,
    deterministic: bool,
) -> Tensor:
    return _maps_like(grad, batch, height, width, channels_last)


def _maps_like(maps: Tensor, count: int, height: int, width: int, channels_last: bool) -> Tensor:
    shape = (count, maps.shape[1], height, width)
    return torch.empty(shape, dtype=maps.dtype, device=maps.device, memory_format=layout(channels_last))
