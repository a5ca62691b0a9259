"""Pooling each region of interest of a feature map to a fixed size."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from pydet._private_torch import is_transformed
from pydet.ops import _onnx, reference
from pydet.ops._arguments import (
    MemoryFormat,
    OutputSize,
    as_float,
    as_height_and_width,
    as_rois,
    is_channels_last,
    layout,
    wants_channels_last,
)
from pydet.ops._registry import Gradient, backward_kernel, call_lightly, declare
from pydet.ops._torchvision_names import derive_from_torchvision
from pydet.ops.reference.roi import roi_align_backward, roi_pool_backward


@torch.fx.wrap
def roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: OutputSize,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    memory_format: MemoryFormat = torch.contiguous_format,
) -> Tensor:
    """RoIAlign: divides each region into bins, and averages bilinear samples in each (He et al., 2017).

    Args:
        input: The feature map, `[B, C, H, W]`.
        boxes: `[K, 5]` as (image index, x1, y1, x2, y2), or a list with one `[L, 4]` tensor for each image.
        output_size: The number of bins: one number, or (height, width).
        spatial_scale: The factor from box coordinates to pixels of the feature map, such as 1 / 16.
        sampling_ratio: The number of samples along each side of a bin. If it is 0 or less, the number is the
            length of that side in feature pixels, rounded up.
        aligned: If True, pixel i covers the range from i to i + 1, as in box coordinates. Use this for a new
            model. The default is shifted by half a pixel, and enlarges regions to at least one pixel.
        memory_format: The layout of the result. `torch.preserve_format` follows `input`.

    Returns:
        `[K, C, height, width]` in the dtype of `input`, differentiable with respect to `input`.
    """
    if not torch.jit.is_scripting() and is_transformed([input]):
        return reference.roi_align(
            input, boxes, output_size, spatial_scale, sampling_ratio, aligned, memory_format
        )
    rois, size = as_rois(boxes, input), as_height_and_width(output_size)
    channels_last = wants_channels_last(memory_format, input)
    arguments = (input, rois, spatial_scale, size[0], size[1], sampling_ratio, aligned, channels_last)
    if torch.jit.is_scripting():
        return roi_align_op(*arguments)
    return call_lightly(roi_align_op, input.requires_grad, *arguments)


@torch.fx.wrap
def roi_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: OutputSize,
    spatial_scale: float = 1.0,
    memory_format: MemoryFormat = torch.contiguous_format,
) -> Tensor:
    """RoIPool: divides each region into bins, and takes the maximum of each (Girshick, 2015).

    The corners of a region are rounded to whole feature pixels, and a bin outside the map gives 0. The
    arguments and the result are the same as in `roi_align`.
    """
    if not torch.jit.is_scripting() and is_transformed([input]):
        return reference.roi_pool(input, boxes, output_size, spatial_scale, memory_format)
    rois, size = as_rois(boxes, input), as_height_and_width(output_size)
    channels_last = wants_channels_last(memory_format, input)
    with_argmax = input.requires_grad and torch.is_grad_enabled()
    arguments = (input, rois, spatial_scale, size[0], size[1], channels_last, with_argmax)
    if torch.jit.is_scripting():
        return roi_pool_op(*arguments)[0]
    return call_lightly(roi_pool_op, with_argmax, *arguments)[0]


class RoIAlign(nn.Module):
    """`roi_align` as a layer. The arguments are the same as in that function."""

    memory_format: MemoryFormat  # TorchScript cannot tell its type from the value

    def __init__(
        self,
        output_size: OutputSize,
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = False,
        memory_format: MemoryFormat = torch.contiguous_format,
    ) -> None:
        derive_from_torchvision(RoIAlign)
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned
        self.memory_format = memory_format

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        """Pools `rois` `[K, 5]`, or a list of `[L, 4]`, from `[B, C, H, W]` to `[K, C, height, width]`."""
        sampling = (float(self.spatial_scale), self.sampling_ratio, self.aligned)
        return roi_align(input, rois, self.output_size, *sampling, self.memory_format)

    def extra_repr(self) -> str:
        return (
            f"output_size={self.output_size}, spatial_scale={self.spatial_scale}, "
            f"sampling_ratio={self.sampling_ratio}, aligned={self.aligned}"
        )


class RoIPool(nn.Module):
    """`roi_pool` as a layer. The arguments are the same as in that function."""

    memory_format: MemoryFormat  # TorchScript cannot tell its type from the value

    def __init__(
        self,
        output_size: OutputSize,
        spatial_scale: float,
        memory_format: MemoryFormat = torch.contiguous_format,
    ) -> None:
        derive_from_torchvision(RoIPool)
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale
        self.memory_format = memory_format

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        """Pools `rois` `[K, 5]`, or a list of `[L, 4]`, from `[B, C, H, W]` to `[K, C, height, width]`."""
        return roi_pool(input, rois, self.output_size, float(self.spatial_scale), self.memory_format)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, spatial_scale={self.spatial_scale}"


# Registration with PyTorch


def _fake_roi_align(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
    channels_last: bool,
) -> Tensor:
    return maps_like(input, rois.shape[0], pooled_height, pooled_width, channels_last)


def _fake_roi_align_backward(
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
    return maps_like(grad, batch, height, width, channels_last)


def _fake_roi_pool(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    channels_last: bool,
    with_argmax: bool,
) -> tuple[Tensor, Tensor]:
    pooled = maps_like(input, rois.shape[0], pooled_height, pooled_width, channels_last)
    if with_argmax:
        return pooled, torch.empty_like(pooled, dtype=torch.int32)
    return pooled, pooled.new_empty(0, dtype=torch.int32)


def _fake_roi_pool_backward(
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
    return maps_like(grad, batch, height, width, channels_last)


def maps_like(maps: Tensor, count: int, height: int, width: int, channels_last: bool) -> Tensor:
    shape = (count, maps.shape[1], height, width)
    return torch.empty(shape, dtype=maps.dtype, device=maps.device, memory_format=layout(channels_last))


def _save_roi_align(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    features, rois, scale, _, _, sampling_ratio, aligned, _ = inputs
    batch, _, height, width = features.shape
    ctx.save_for_backward(rois)
    ctx.options = (batch, height, width, scale, sampling_ratio, aligned, is_channels_last(features))


def _roi_align_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    backward = backward_kernel(roi_align_backward_op, roi_align_backward)
    deterministic = torch.are_deterministic_algorithms_enabled()
    return backward(grad, *ctx.saved_tensors, *ctx.options, deterministic), *[None] * 7


def _save_roi_pool(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    features, rois, scale, _, _, _, with_argmax = inputs
    batch, _, height, width = features.shape
    # A graph that was recorded for inference did not ask for argmax, yet may be trained later.
    _, argmax = output if with_argmax else roi_pool_op(*inputs[:-1], True)
    ctx.save_for_backward(rois, argmax)
    ctx.options = (batch, height, width, scale, is_channels_last(features))
    ctx.set_materialize_grads(False)  # or autograd fills a tensor of zeros as the gradient of argmax


def _roi_pool_backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    if grad is None:
        return (None,) * 7
    backward = backward_kernel(roi_pool_backward_op, roi_pool_backward)
    deterministic = torch.are_deterministic_algorithms_enabled()
    return backward(grad, *ctx.saved_tensors, *ctx.options, deterministic), None, None, None, None, None, None


def roi_align_in_onnx(
    input: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    sampling_ratio: int,
    aligned: bool,
    *_: object,
) -> Tensor:
    features = as_float(input)
    rois, good = _good_rois(rois.to(features.dtype), input)
    low, high = rois[:, 1:3] * spatial_scale, rois[:, 3:] * spatial_scale
    if aligned and sampling_ratio <= 0:  # an inverted region has no samples, not a negative number of them
        high = high.maximum(low)
    pooled = _onnx.node(
        "RoiAlign",
        [features, torch.cat([low, high], dim=1), rois[:, 0].long()],
        features.new_zeros(rois.shape[0], input.shape[1], pooled_height, pooled_width),
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=pooled_height,
        output_width=pooled_width,
        sampling_ratio=max(sampling_ratio, 0),
    )
    return pooled.where(good, math.nan).to(input.dtype)


def _roi_pool_in_onnx(
    input: Tensor, rois: Tensor, spatial_scale: float, pooled_height: int, pooled_width: int, *_: object
) -> tuple[Tensor, Tensor]:
    features, (rois, good) = input.float(), _good_rois(rois.float(), input)
    lowest = torch.finfo(torch.float32).min  # where the search for a maximum starts
    pooled = _onnx.node(
        "MaxRoiPool",
        [features.where(features > lowest, lowest), rois],
        features.new_zeros(rois.shape[0], input.shape[1], pooled_height, pooled_width),
        pooled_shape=[pooled_height, pooled_width],
        spatial_scale=spatial_scale,
    )
    pooled = pooled.where(pooled > lowest, -math.inf).where(good, math.nan)
    return pooled.to(input.dtype), input.new_zeros(0, dtype=torch.int32)  # only the backward op reads argmax


def _good_rois(rois: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
    """The rows [K, 5] with zeros in place of the bad ones, and which are good, as [K, 1, 1, 1].

    A graph cannot raise an error, so a bad RoI gives NaN, as it does on CUDA.
    """
    image = rois[:, :1]
    good = ((rois - rois).sum(1, keepdim=True) == 0) & (image >= 0) & (image < features.shape[0])
    return rois.where(good, 0), good[:, :, None, None]


roi_align_op = declare(
    "roi_align",
    fake=_fake_roi_align,
    gradient=Gradient(_save_roi_align, _roi_align_backward),
    onnx=roi_align_in_onnx,
)
roi_align_backward_op = declare("roi_align_backward", fake=_fake_roi_align_backward)
roi_pool_op = declare(
    "roi_pool",
    fake=_fake_roi_pool,
    gradient=Gradient(_save_roi_pool, _roi_pool_backward),
    onnx=_roi_pool_in_onnx,
)
roi_pool_backward_op = declare("roi_pool_backward", fake=_fake_roi_pool_backward)
