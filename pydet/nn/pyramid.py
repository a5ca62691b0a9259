"""A feature pyramid network (FPN; Lin et al., 2017), in which fine maps share what the coarse ones know."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pydet.nn.backbone import Backbone
from pydet.nn.blocks import ConvBlock


class FeaturePyramid(nn.Module):
    """Maps images [B,3,H,W] to `levels` maps, the finest first.

    Each is a 3 x 3 convolution of a map of the top-down pathway.

    Args:
        width: The channels of each map. At 0 there is no pyramid, and the backbone's one map is the result.
        levels: With fewer than the backbone has, the coarse maps only feed the fine ones. Each further level
            takes every second pixel of the one before.
        norm: Whether batch norm follows each convolution.
    """

    def __init__(self, backbone: Backbone, width: int, levels: int, norm: bool = True) -> None:
        super().__init__()
        self.backbone = backbone
        self.levels = levels
        self.channels = width or backbone.channels[0]
        self.strides = backbone.strides[:levels]
        """Of the maps that have a counterpart in the backbone."""
        norm_eps = 1e-5 if norm else None
        inputs = backbone.channels if width else ()
        self.laterals = nn.ModuleList(ConvBlock(channels, width, 1, norm_eps=norm_eps) for channels in inputs)
        self.outputs = nn.ModuleList(
            ConvBlock(width, width, 3, padding=1, norm_eps=norm_eps) for _ in inputs[:levels]
        )
        self.to(memory_format=torch.channels_last)

    def padded(self, images: Tensor) -> Tensor:
        """Adds the mean colour below and to the right, until every stride divides the size."""
        stride, mean = self.backbone.strides[-1], self.backbone.mean.view(-1, 1, 1)
        margins = (0, -images.shape[3] % stride, 0, -images.shape[2] % stride)
        return F.pad(images - mean, margins) + mean if any(margins) else images

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = self.backbone(images)
        if self.laterals:
            merged = top_down(maps, self.laterals)
            maps = [output(features) for output, features in zip(self.outputs, merged, strict=False)]
        while len(maps) < self.levels:
            maps.append(maps[-1][:, :, ::2, ::2])
        return maps


def top_down(
    maps: list[Tensor], laterals: nn.ModuleList, blocks: nn.ModuleList | None = None
) -> list[Tensor]:
    """FPN's top-down pathway: merged_i = block_i(lateral_i(map_i) + upsampled merged_i+1)."""
    merged = [lateral(features) for lateral, features in zip(laterals, maps, strict=True)]
    for level in reversed(range(len(merged))):
        if level + 1 < len(merged):
            merged[level] = merged[level] + F.interpolate(merged[level + 1], merged[level].shape[2:])
        if blocks is not None:
            merged[level] = blocks[level](merged[level])
    return merged


def cell_centres(features: Tensor) -> Tensor:
    """float32 [H x W, 2]: (x, y) of each cell of a map [B,C,H,W], as fractions of it."""
    y, x = ((torch.arange(count, device=features.device) + 0.5) / count for count in features.shape[2:])
    return torch.cartesian_prod(y, x).flip(1)
