"""RoIAlign and RoIPool, one region at a time."""

import math
from collections.abc import Iterator
from itertools import product

import torch
from torch import Tensor

from pydet.ops._arguments import (
    OutputSize,
    arithmetic_dtype,
    as_float,
    as_height_and_width,
    as_rois,
    layout,
    wants_channels_last,
)


def roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: OutputSize,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    memory_format: torch.memory_format = torch.contiguous_format,
) -> Tensor:
    rows, columns = as_height_and_width(output_size)
    features = as_float(input)
    pooled = [features[:0, :, :0, :0].reshape(0, features.shape[1], rows, columns)]  # for want of any region
    for image, corners in _regions(features, as_rois(boxes, input), spatial_scale):
        left, top, right, bottom = corners - 0.5 if aligned else corners
        width, height = right - left, bottom - top
        if not aligned:
            width, height = width.clamp(min=1), height.clamp(min=1)
        # Bilinear interpolation and the mean over a grid both separate into one step for each axis.
        strips = _mean_of_samples(features[image].mT, top, height, rows, sampling_ratio).mT
        pooled.append(_mean_of_samples(strips, left, width, columns, sampling_ratio)[None])
    result = torch.cat(pooled).to(input.dtype)
    return result.contiguous(memory_format=layout(wants_channels_last(memory_format, input)))


def _mean_of_samples(values: Tensor, start: Tensor, length: Tensor, bins: int, sampling_ratio: int) -> Tensor:
    """[..., bins] from values [..., size]: the mean of evenly spaced, interpolated samples in each bin."""
    size = values.shape[-1]
    bin_length = length / bins
    bin_start = start + torch.arange(bins, device=values.device)[:, None] * bin_length
    if sampling_ratio > 0:
        samples = float(sampling_ratio)
        sample = torch.arange(sampling_ratio, device=values.device)
    else:
        # These samples are over half a pixel apart, so however long a bin is, only a few are on the map.
        samples = max(float(bin_length.ceil()), 0.0)
        skipped = ((-2 - bin_start) / (bin_length / samples)).floor().clamp(min=0)
        sample = skipped + torch.arange(int(min(samples, 2 * size + 8)), device=values.device)
    position = bin_start + (sample.to(values.dtype) + 0.5) * bin_length / samples

    # A sample up to one pixel off the map takes the border's value. One further out counts as 0.
    counts = (sample < samples) & (position >= -1) & (position <= size) & (size > 0)
    bin_of_sample, position = torch.where(counts)[0], position[counts].clamp(0, size - 1)
    before = position.long()
    after, fraction = (before + 1).clamp(max=size - 1), position - before
    interpolated = values[..., before] * (1 - fraction) + values[..., after] * fraction
    sums = values.new_zeros((*values.shape[:-1], bins)).index_add(-1, bin_of_sample, interpolated)
    return sums / max(samples, 1)


def roi_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: OutputSize,
    spatial_scale: float = 1.0,
    memory_format: torch.memory_format = torch.contiguous_format,
) -> Tensor:
    pooled, _ = roi_pool_with_argmax(input, as_rois(boxes, input), output_size, spatial_scale)
    return pooled.contiguous(memory_format=layout(wants_channels_last(memory_format, input)))


def roi_pool_with_argmax(
    input: Tensor, rois: Tensor, output_size: OutputSize, spatial_scale: float
) -> tuple[Tensor, Tensor]:
    """The maximum of each bin, and the first pixel y * W + x that holds it, or -1 if none does."""
    rows, columns = as_height_and_width(output_size)
    _, channels, height, width = input.shape
    features = as_float(input).where(input > -math.inf, -math.inf)  # NaN is passed over
    pixels = torch.arange(height * width, device=input.device).view(height, width)
    pooled = features.new_zeros(len(rois), channels, rows, columns)
    argmax = torch.full_like(pooled, -1, dtype=torch.int32)
    for row, (image, corners) in enumerate(_regions(features, rois, spatial_scale)):
        left, top, right, bottom = (_round_half_away(float(corner)) for corner in corners)
        down = _bin_ranges(top, bottom, rows, height, features.dtype)
        across = _bin_ranges(left, right, columns, width, features.dtype)
        for (i, ys), (j, xs) in product(enumerate(down), enumerate(across)):
            if ys.start < ys.stop and xs.start < xs.stop:
                best, place = features[image, :, ys, xs].flatten(1).max(dim=1)
                pooled[row, :, i, j] = best
                argmax[row, :, i, j] = pixels[ys, xs].flatten()[place].where(best > -math.inf, -1)
    return pooled.to(input.dtype), argmax


def _bin_ranges(first: int, last: int, bins: int, size: int, dtype: torch.dtype) -> list[slice]:
    """The pixels of each bin of first..last, both included. A pixel that an edge cuts is in both bins."""
    bin_length = torch.tensor(float(max(last - first + 1, 1)), dtype=dtype) / bins
    edges = (torch.arange(bins + 1) * bin_length).tolist()
    return [
        slice(max(first + math.floor(edges[i]), 0), min(first + math.ceil(edges[i + 1]), size))
        for i in range(bins)
    ]


def _round_half_away(value: float) -> int:
    whole = math.trunc(value)
    return whole + math.trunc(2 * (value - whole))


def is_good_roi(rois: Tensor, images: int) -> Tensor:
    return (rois[:, 0] >= 0) & (as_float(rois[:, 0]) < images) & rois.isfinite().all(dim=1)


def check_rois(features: Tensor, rois: Tensor) -> None:
    if features.dim() != 4 or rois.dim() != 2 or rois.shape[1] != 5:
        raise ValueError(
            f"input must have shape [B, C, H, W] and boxes [K, 5], got {list(features.shape)} and "
            f"{list(rois.shape)}"
        )
    for row, good in enumerate(is_good_roi(rois.to(arithmetic_dtype(features)), len(features))):
        if not good:
            raise ValueError(f"row {row} of boxes has no image or a non-finite corner: {rois[row].tolist()}")


def _regions(features: Tensor, rois: Tensor, spatial_scale: float) -> Iterator[tuple[int, Tensor]]:
    """Each region's image, and its corners in feature pixels."""
    check_rois(features, rois)
    if not 0 < spatial_scale < math.inf:
        raise ValueError(f"spatial_scale must be finite and above 0, got {spatial_scale}")
    for roi in rois.detach().to(features.dtype):
        yield int(roi[0]), (roi[1:] * spatial_scale).clamp(-(2.0**60), 2.0**60)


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
        return roi_align(features, rois, list(grad.shape[2:]), scale, sampling_ratio, aligned)

    # RoIAlign is linear, so its gradient is the same for all features.
    pull_back = torch.func.vjp(forward, upstream.new_zeros(batch, grad.shape[1], height, width))[1]
    return pull_back(upstream)[0].to(grad.dtype).contiguous(memory_format=layout(channels_last))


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
