"""RoIAlign over a feature pyramid, where the size of a region chooses the level that it is pooled from."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from pydet._private_torch import is_transformed
from pydet.ops._arguments import (
    MemoryFormat,
    OutputSize,
    arithmetic_dtype,
    as_height_and_width,
    as_rois,
    is_channels_last,
    wants_channels_last,
)
from pydet.ops._levels import area_bounds, finest_first, infer_strides
from pydet.ops._registry import Gradient, backward_kernel, call_lightly, declare
from pydet.ops._torchvision_names import derive_from_torchvision
from pydet.ops.reference.pyramid import multiscale_roi_align_backward, pool_by_area
from pydet.ops.roi import maps_like, roi_align_in_onnx


@torch.fx.wrap
def multiscale_roi_align(
    features: list[Tensor],
    boxes: Tensor | list[Tensor],
    output_size: OutputSize,
    strides: list[float],
    sampling_ratio: int = -1,
    aligned: bool = False,
    canonical_scale: float = 224.0,
    canonical_level: int = 4,
    memory_format: MemoryFormat = torch.contiguous_format,
) -> Tensor:
    """Runs `roi_align` on a feature pyramid, choosing each region's level by its area (Lin et al., 2017).

    The arguments that are not listed here are the same as in `roi_align`.

    Args:
        features: One feature map `[B, C, H, W]` for each level, in any order.
        boxes: The regions in pixels of the image, in either form that `roi_align` accepts.
        strides: For each map, the number of image pixels per feature pixel.
        canonical_scale: The side, in image pixels, of the smallest square that is pooled at the canonical
            level. A region with twice the side is pooled at twice the stride.
        canonical_level: The canonical level, which has the stride `2**canonical_level`.

    Returns:
        `[K, C, height, width]` in the dtype of the finest map, differentiable with respect to `features`.
    """
    levels, strides = finest_first(features, strides)
    finest = levels[0]
    levels, rois = _in_one_dtype(levels), as_rois(boxes, finest)
    scales = [1 / stride for stride in strides]
    bounds = area_bounds(strides, canonical_scale, canonical_level)
    height, width = as_height_and_width(output_size)
    channels_last = wants_channels_last(memory_format, finest)
    arguments = (levels, rois, scales, bounds, height, width, sampling_ratio, aligned, channels_last)
    if torch.jit.is_scripting():
        pooled = _op(*arguments)
    elif is_transformed(levels):
        pooled = pool_by_area(*arguments)
    else:
        trains = any(level.requires_grad for level in levels)
        pooled = call_lightly(_op, trains, *arguments)
    return pooled.to(finest.dtype)


def _in_one_dtype(levels: list[Tensor]) -> list[Tensor]:
    """Autocast may leave some levels in half precision and others not."""
    dtype = levels[0].dtype
    for level in levels:
        if level.dtype != dtype:
            dtype = torch.promote_types(dtype, level.dtype)
    return [level if level.dtype == dtype else level.to(dtype) for level in levels]


class MultiScaleRoIAlign(nn.Module):
    """`multiscale_roi_align` as a layer that takes named feature maps. It keeps no state between calls.

    The arguments that are not listed here are the same as in that function.

    Args:
        featmap_names: The names of the maps to pool from. A name that is missing in a call is skipped.
        strides: One stride for each name. By default each call infers them as powers of two, from the sizes
            of the maps and the images.
    """

    # TorchScript cannot tell these types from the values.
    strides: list[float] | None
    memory_format: MemoryFormat

    def __init__(
        self,
        featmap_names: Sequence[str],
        output_size: OutputSize,
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
        strides: Sequence[float] | None = None,
        aligned: bool = False,
        memory_format: MemoryFormat = torch.contiguous_format,
    ) -> None:
        derive_from_torchvision(MultiScaleRoIAlign, load=True)
        super().__init__()
        if strides is not None and len(strides) != len(featmap_names):
            raise ValueError(f"strides must have one entry for each of {featmap_names}, got {strides}")
        self.featmap_names = list(featmap_names)
        self.output_size = as_height_and_width(output_size)
        self.sampling_ratio = sampling_ratio
        self.canonical_scale = canonical_scale
        self.canonical_level = canonical_level
        self.strides = None if strides is None else [float(stride) for stride in strides]
        self.aligned = aligned
        self.memory_format = memory_format

    def forward(
        self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]
    ) -> Tensor:
        """Pools all K regions of a batch, and returns `[K, C, height, width]`.

        Args:
            x: The feature maps `[B, C, H, W]`, by name.
            boxes: For each image, its regions `[L, 4]` as (x1, y1, x2, y2) in pixels of the image.
            image_shapes: For each image, its (height, width) in pixels.
        """
        features, strides = _levels_by_name(x, self.featmap_names, self.strides, image_shapes)
        sampling = (self.sampling_ratio, self.aligned)
        canonical = (float(self.canonical_scale), self.canonical_level)
        return multiscale_roi_align(
            features, boxes, self.output_size, strides, *sampling, *canonical, self.memory_format
        )

    def extra_repr(self) -> str:
        return (
            f"featmap_names={self.featmap_names}, output_size={self.output_size}, "
            f"sampling_ratio={self.sampling_ratio}, strides={self.strides}, aligned={self.aligned}"
        )


@torch.fx.wrap
def _levels_by_name(
    x: dict[str, Tensor],
    featmap_names: list[str],
    strides: list[float] | None,
    image_shapes: list[tuple[int, int]],
) -> tuple[list[Tensor], list[float]]:
    names: list[str] = []
    for name in featmap_names:
        if name in x:
            names.append(name)
    if len(names) == 0:
        raise ValueError(f"x must contain one of featmap_names, {featmap_names}, got {list(x.keys())}")
    features = [x[name] for name in names]
    if strides is None:
        return features, infer_strides(features, image_shapes)
    return features, [strides[featmap_names.index(name)] for name in names]


# Registration with PyTorch


def _fake(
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
    return maps_like(inputs[0], rois.shape[0], pooled_height, pooled_width, channels_last)


def _fake_backward(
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
    return [maps_like(grad, batch, *size, channels_last) for size in zip(heights, widths, strict=True)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    levels, rois, scales, bounds, _, _, sampling_ratio, aligned, _ = inputs
    sizes = levels[0].shape[0], [level.shape[2] for level in levels], [level.shape[3] for level in levels]
    ctx.save_for_backward(rois)
    ctx.options = (*sizes, scales, bounds, sampling_ratio, aligned, is_channels_last(levels[0]))


def _backward(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    backward = backward_kernel(_backward_op, multiscale_roi_align_backward)
    deterministic = torch.are_deterministic_algorithms_enabled()
    gradients = backward(grad, *ctx.saved_tensors, *ctx.options, deterministic)
    # Autograd wants the structure of the arguments back, in which an empty list is not a leaf.
    others = [[None] * len(need) if isinstance(need, list) else None for need in ctx.needs_input_grad[1:]]
    return list(gradients), *others


def _in_onnx(
    inputs: list[Tensor], rois: Tensor, spatial_scales: list[float], area_bounds: list[float], *options: Any
) -> Tensor:
    corners = rois[:, 1:].to(arithmetic_dtype(inputs[0]))
    width, height = (corners[:, 2:] - corners[:, :2]).relu().unbind(1)
    level_of_roi = sum(
        ((width * height >= bound).long() for bound in area_bounds), torch.zeros_like(width).long()
    )
    rows = [(level_of_roi == level).nonzero()[:, 0] for level in range(len(inputs))]
    pooled = [
        roi_align_in_onnx(features, rois.index_select(0, some), scale, *options)
        for features, some, scale in zip(inputs, rows, spatial_scales, strict=True)
    ]
    order = torch.cat(rows)
    return torch.cat(pooled).index_select(
        0, level_of_roi.scatter(0, order, torch.ones_like(order).cumsum(0) - 1)
    )


_op = declare("multiscale_roi_align", fake=_fake, gradient=Gradient(_save, _backward), onnx=_in_onnx)
_backward_op = declare("multiscale_roi_align_backward", fake=_fake_backward)
