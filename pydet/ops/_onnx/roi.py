"""RoI pooling through ONNX's RoiAlign and MaxRoiPool.

A graph cannot raise an error, so a bad RoI gives NaN, as it does on CUDA.
"""

import math
from collections.abc import Sequence

import torch

from pydet.ops._onnx.graph import Value, arithmetic_dtype, concatenate, stack
from pydet.ops._onnx.iou import length


def roi_align(
    input: Value,
    rois: Value,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
) -> Value:
    dtype = arithmetic_dtype(input)
    rois, good = _good_rois(rois.to(dtype), input)
    image, *corners = rois.columns(5)
    left, top, right, bottom = (corner * spatial_scale for corner in corners)
    if aligned and sampling_ratio <= 0:  # an inverted region has no samples, not a negative number of them
        right, bottom = right.maximum(left), bottom.maximum(top)
    pooled = input.to(dtype).apply(
        "RoiAlign",
        stack([left, top, right, bottom]),
        image.to(torch.int64),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=pooled_height,
        output_width=pooled_width,
        sampling_ratio=max(sampling_ratio, 0),
    )
    return pooled.where(good, math.nan).to(input.dtype)


def multiscale_roi_align(
    inputs: Sequence[Value],
    rois: Value,
    spatial_scales: Sequence[float],
    area_bounds: Sequence[float],
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
) -> Value:
    _, left, top, right, bottom = rois.to(arithmetic_dtype(*inputs)).columns(5)
    area = length(left, right) * length(top, bottom)
    level_of_roi = (area.unsqueeze(1) >= [*area_bounds, math.nan]).to(torch.int64).sum(1)
    rows, pooled = [], []
    for level, (features, scale) in enumerate(zip(inputs, spatial_scales, strict=True)):
        rows.append(level_of_roi.equals(level).apply("NonZero", dtype=torch.int64).select(0, 0))
        options = (scale, pooled_height, pooled_width, sampling_ratio, aligned, channels_last)
        pooled.append(roi_align(features, rois.select(0, rows[-1]), *options))
    order = concatenate(rows, 0)
    place_of_roi = order.apply("ScatterElements", order, order.constant(0).apply("Range", rois.size(0), 1))
    return concatenate(pooled, 0).select(0, place_of_roi)


def roi_pool(
    input: Value,
    rois: Value,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    channels_last: bool,
    with_argmax: bool,
) -> tuple[Value, Value]:
    rois, good = _good_rois(rois.to(torch.float32), input)
    features = input.to(torch.float32)
    lowest = torch.finfo(torch.float32).min  # where the search for a maximum starts
    pooled = features.where(features > lowest, lowest).apply(
        "MaxRoiPool", rois, pooled_shape=[pooled_height, pooled_width], spatial_scale=float(spatial_scale)
    )
    pooled = pooled.where(pooled > lowest, -math.inf).where(good, math.nan)
    return pooled.to(input.dtype), input.constant([], torch.int32)  # only the backward op reads argmax


def _good_rois(rois: Value, features: Value) -> tuple[Value, Value]:
    """The rows [K, 5] with zeros in place of the bad ones, and which are good, as [K, 1, 1, 1]."""
    image = rois.select(1, 0)
    good = rois.is_finite_row() & (image >= 0) & (features.size(0).to(rois.dtype) > image)
    return rois.where(good.unsqueeze(1), 0), good.reshape(-1, 1, 1, 1)
