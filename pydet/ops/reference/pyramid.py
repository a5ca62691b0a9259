"""RoIAlign over a feature pyramid, one level at a time."""

import torch
from torch import Tensor

from pydet.ops._arguments import (
    OutputSize,
    arithmetic_dtype,
    as_height_and_width,
    as_rois,
    layout,
    wants_channels_last,
)
from pydet.ops._levels import area_bounds, finest_first
from pydet.ops.reference.roi import check_rois, roi_align, roi_align_backward


def multiscale_roi_align(
    features: list[Tensor],
    boxes: Tensor | list[Tensor],
    output_size: OutputSize,
    strides: list[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    canonical_scale: float = 224.0,
    canonical_level: int = 4,
    memory_format: torch.memory_format = torch.contiguous_format,
) -> Tensor:
    levels, strides = finest_first(features, strides)
    scales = [1 / stride for stride in strides]
    bounds = area_bounds(strides, canonical_scale, canonical_level)
    rois, size = as_rois(boxes, levels[0]), as_height_and_width(output_size)
    channels_last = wants_channels_last(memory_format, levels[0])
    return pool_by_area(levels, rois, scales, bounds, *size, sampling_ratio, aligned, channels_last)


def pool_by_area(
    levels: list[Tensor],
    rois: Tensor,
    scales: list[float],
    bounds: list[float],
    height: int,
    width: int,
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
) -> Tensor:
    check_rois(levels[0], rois)
    rows = rows_by_level(rois.to(arithmetic_dtype(levels[0])), bounds)
    parts = [
        roi_align(level, rois[own], (height, width), scale, sampling_ratio, aligned).to(levels[0].dtype)
        for level, own, scale in zip(levels, rows, scales, strict=True)
    ]
    with torch.autocast("cpu", enabled=False):  # there, `cat` refuses the half type that is not in use
        pooled = torch.cat(parts)[torch.cat(rows).argsort()]
    return pooled.contiguous(memory_format=layout(channels_last))


def rows_by_level(rois: Tensor, bounds: list[float]) -> list[Tensor]:
    """For each level, the rows whose area is from the bound before it up to, but not at, the one after."""
    area = (rois[:, 3:] - rois[:, 1:3]).clamp(0, 2.0**60).prod(1)
    level = sum((area >= bound for bound in bounds), torch.zeros_like(area))
    return [torch.where(level == number)[0] for number in range(len(bounds) + 1)]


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
