"""Pooling each region of interest of a feature map to a fixed size."""

import torch
from torch import Tensor, nn

from pydet.ops import _native, reference
from pydet.ops._arguments import MemoryFormat, OutputSize, as_height_and_width, as_rois, wants_channels_last
from pydet.ops._modes import call_lightly, is_transformed


def roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: OutputSize,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    memory_format: MemoryFormat = torch.contiguous_format,
) -> Tensor:
    """The mean of bilinear samples in each bin of each region (He et al., 2017).

    Args:
        input: features [B, C, H, W].
        boxes: [K, 5] rows of (image index, x1, y1, x2, y2), or one [L, 4] tensor of corners for each image.
        output_size: the bins of a region: one number, or (height, width).
        spatial_scale: feature pixels for each unit of `boxes`, such as 1 / 16.
        sampling_ratio: samples along each side of a bin. If 0 or less, the side's length rounded up.
        aligned: take pixel i to cover [i, i + 1], as boxes do. The default takes it to lie at i, half a pixel
            off, and grows regions to at least one pixel.
        memory_format: the result's layout. `torch.preserve_format` follows `input`.

    Returns:
        [K, C, height, width] in the dtype of `input`, differentiable with respect to `input`.
    """
    if not torch.jit.is_scripting() and is_transformed():
        return reference.roi_align(
            input, boxes, output_size, spatial_scale, sampling_ratio, aligned, memory_format
        )
    rois, size = as_rois(boxes, input), as_height_and_width(output_size)
    channels_last = wants_channels_last(memory_format, input)
    arguments = (input, rois, spatial_scale, size[0], size[1], sampling_ratio, aligned, channels_last)
    if torch.jit.is_scripting():
        return _native.roi_align(*arguments)
    return call_lightly(_native.roi_align, input.requires_grad, *arguments)


def roi_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: OutputSize,
    spatial_scale: float = 1.0,
    memory_format: MemoryFormat = torch.contiguous_format,
) -> Tensor:
    """The maximum in each bin of each region, with corners rounded to whole pixels (Girshick, 2015).

    Arguments and result are those of `roi_align`. A bin that lies off the map gives 0.
    """
    if not torch.jit.is_scripting() and is_transformed():
        return reference.roi_pool(input, boxes, output_size, spatial_scale, memory_format)
    rois, size = as_rois(boxes, input), as_height_and_width(output_size)
    channels_last = wants_channels_last(memory_format, input)
    with_argmax = input.requires_grad and torch.is_grad_enabled()
    arguments = (input, rois, spatial_scale, size[0], size[1], channels_last, with_argmax)
    if torch.jit.is_scripting():
        return _native.roi_pool(*arguments)[0]
    return call_lightly(_native.roi_pool, with_argmax, *arguments)[0]


class RoIAlign(nn.Module):
    """`roi_align` as a layer."""

    memory_format: MemoryFormat  # TorchScript cannot tell its type from the value

    def __init__(
        self,
        output_size: OutputSize,
        spatial_scale: float,
        sampling_ratio: int,
        aligned: bool = False,
        memory_format: MemoryFormat = torch.contiguous_format,
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned
        self.memory_format = memory_format

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        sampling = (float(self.spatial_scale), self.sampling_ratio, self.aligned)
        return roi_align(input, rois, self.output_size, *sampling, self.memory_format)

    def extra_repr(self) -> str:
        return (
            f"output_size={self.output_size}, spatial_scale={self.spatial_scale}, "
            f"sampling_ratio={self.sampling_ratio}, aligned={self.aligned}"
        )


class RoIPool(nn.Module):
    """`roi_pool` as a layer."""

    memory_format: MemoryFormat  # TorchScript cannot tell its type from the value

    def __init__(
        self,
        output_size: OutputSize,
        spatial_scale: float,
        memory_format: MemoryFormat = torch.contiguous_format,
    ) -> None:
        super().__init__()
        self.output_size = output_size
        self.spatial_scale = spatial_scale
        self.memory_format = memory_format

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_pool(input, rois, self.output_size, float(self.spatial_scale), self.memory_format)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, spatial_scale={self.spatial_scale}"
