"""YOLOX's layers: CSPDarknet, a PAN neck, and a decoupled head on each of three maps."""

from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pydet.nn import ConvBlock

STRIDES = (8, 16, 32)

_NORM_EPS = 1e-3
_POOLINGS = 3


@dataclass(frozen=True)
class Scale:
    """What tells the variants apart.

    Attributes:
        width: The stem's channels, which double with each stride. The paper's factor of 1 is 64.
        depth: The bottlenecks of the shortest stages. The paper's factor of 1 is 3.
        depthwise: Each 3 x 3 convolution is split in two, as in MobileNet.
    """

    width: int
    depth: int
    depthwise: bool

    def spatial(self, in_channels: int, out_channels: int, stride: int = 1) -> nn.Module:
        """A 3 x 3 convolution."""
        if not self.depthwise:
            return _block(in_channels, out_channels, 3, stride)
        return nn.Sequential(
            _block(in_channels, in_channels, 3, stride, groups=in_channels), _block(in_channels, out_channels)
        )


def _block(in_channels: int, out_channels: int, size: int = 1, stride: int = 1, groups: int = 1) -> ConvBlock:
    return ConvBlock(
        in_channels,
        out_channels,
        size,
        stride=stride,
        padding=(size - 1) // 2,
        groups=groups,
        norm_eps=_NORM_EPS,
        activation=partial(F.silu, inplace=True),
    )


class Bottleneck(nn.Module):
    def __init__(self, channels: int, scale: Scale, residual: bool) -> None:
        super().__init__()
        self.mix, self.spatial = _block(channels, channels), scale.spatial(channels, channels)
        self.residual = residual

    def forward(self, maps: Tensor) -> Tensor:
        result = self.spatial(self.mix(maps))
        return result + maps if self.residual else result


class CrossStagePartial(nn.Module):
    """Half of the channels go through the bottlenecks, and half around them (Wang et al., 2020)."""

    def __init__(
        self, in_channels: int, out_channels: int, scale: Scale, times: int = 1, residual: bool = False
    ) -> None:
        super().__init__()
        half = out_channels // 2
        self.through, self.around = _block(in_channels, half), _block(in_channels, half)
        self.bottlenecks = nn.Sequential(
            *(Bottleneck(half, scale, residual) for _ in range(times * scale.depth))
        )
        self.join = _block(2 * half, out_channels)

    def forward(self, maps: Tensor) -> Tensor:
        return self.join(torch.cat([self.bottlenecks(self.through(maps)), self.around(maps)], dim=1))


class SpatialPyramidPooling(nn.Module):
    """The maxima over 5, 9 and 13 cells. Each is the maximum over 5 of the one before, which costs less."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.narrow = _block(channels, channels // 2)
        self.join = _block((1 + _POOLINGS) * (channels // 2), channels)

    def forward(self, maps: Tensor) -> Tensor:
        pooled = [self.narrow(maps)]
        for _ in range(_POOLINGS):
            pooled.append(F.max_pool2d(pooled[-1], 5, stride=1, padding=2))
        return self.join(torch.cat(pooled, dim=1))


def _csp_darknet(scale: Scale) -> nn.ModuleList:
    """A stage for each stride from 2 to 32.

    The paper's stem moves each 2 x 2 pixels into the channels, and then has a 3 x 3 convolution. That is one
    6 x 6 convolution with stride 2.
    """
    stages, channels = nn.ModuleList([_block(3, scale.width, 6, stride=2)]), scale.width
    for times, is_last in (1, False), (3, False), (3, False), (1, True):
        shrink, channels = scale.spatial(channels, 2 * channels, stride=2), 2 * channels
        pooling = [SpatialPyramidPooling(channels)] if is_last else []
        stages.append(
            nn.Sequential(shrink, *pooling, CrossStagePartial(channels, channels, scale, times, not is_last))
        )
    return stages


class PathAggregation(nn.Module):
    """From the coarsest map to the finest, and back (Liu et al., 2018)."""

    def __init__(self, channels: int, scale: Scale) -> None:
        super().__init__()
        fine, middle, coarse = channels, 2 * channels, 4 * channels
        self.narrow32, self.down16 = _block(coarse, middle), CrossStagePartial(coarse, middle, scale)
        self.narrow16, self.down8 = _block(middle, fine), CrossStagePartial(middle, fine, scale)
        self.shrink8, self.up16 = scale.spatial(fine, fine, 2), CrossStagePartial(middle, middle, scale)
        self.shrink16, self.up32 = scale.spatial(middle, middle, 2), CrossStagePartial(coarse, coarse, scale)

    def forward(self, fine: Tensor, middle: Tensor, coarse: Tensor) -> list[Tensor]:
        coarse = self.narrow32(coarse)
        middle = self.narrow16(self.down16(torch.cat([F.interpolate(coarse, scale_factor=2), middle], dim=1)))
        fine = self.down8(torch.cat([F.interpolate(middle, scale_factor=2), fine], dim=1))
        middle = self.up16(torch.cat([self.shrink8(fine), middle], dim=1))
        return [fine, middle, self.up32(torch.cat([self.shrink16(middle), coarse], dim=1))]


class DecoupledHead(nn.Module):
    """One branch gives the box and its objectness, and another the classes."""

    def __init__(self, in_channels: int, channels: int, class_count: int, scale: Scale) -> None:
        super().__init__()
        self.narrow = _block(in_channels, channels)
        self.box_branch, self.class_branch = (
            nn.Sequential(scale.spatial(channels, channels), scale.spatial(channels, channels))
            for _ in range(2)
        )
        self.box, self.objectness = nn.Conv2d(channels, 4, 1), nn.Conv2d(channels, 1, 1)
        self.classes = nn.Conv2d(channels, class_count, 1)

    def forward(self, maps: Tensor) -> Tensor:
        maps = self.narrow(maps)
        located = self.box_branch(maps)
        classified = self.classes(self.class_branch(maps))
        return torch.cat([self.box(located), self.objectness(located), classified], dim=1)


class Network(nn.Module):
    """From RGB in 0 to 1 to [B, 5 + C, H, W] for each of `STRIDES`."""

    def __init__(self, scale: Scale, class_count: int) -> None:
        super().__init__()
        finest = 4 * scale.width
        self.backbone = _csp_darknet(scale)
        self.neck = PathAggregation(finest, scale)
        self.heads = nn.ModuleList(
            DecoupledHead(finest * stride // STRIDES[0], finest, class_count, scale) for stride in STRIDES
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [images]
        for stage in self.backbone:
            maps.append(stage(maps[-1]))
        return [head(level) for head, level in zip(self.heads, self.neck(*maps[-3:]), strict=True)]
