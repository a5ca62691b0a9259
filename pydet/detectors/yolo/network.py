"""The layers of pydet's own YOLO."""

import math
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pydet.detectors.yolo.decoding import edge_prior
from pydet.nn import ConvBlock
from pydet.nn.backbone import Backbone
from pydet.nn.pyramid import top_down

_PRIOR_OBJECTNESS = 0.01


class Network(nn.Module):
    """A backbone, a PAN neck (Liu et al., 2018), and a head on each feature map.

    PAN is FPN's top-down pathway followed by a bottom-up one. With a single map both are empty, which leaves
    the classic network.
    """

    def __init__(
        self, backbone: Backbone, width: int, depth: int, anchor_count: int, class_count: int, bins: int
    ) -> None:
        super().__init__()
        levels = range(len(backbone.channels))
        self.backbone = backbone
        self.laterals = nn.ModuleList(_block(channels, width, 1) for channels in backbone.channels)
        self.coarse_to_fine = nn.ModuleList(_block(width, width, 3) for _ in levels)
        self.fine_to_coarse = nn.ModuleList(_block(width, width, 3, stride=2) for _ in levels[1:])
        self.heads = nn.ModuleList(
            nn.Sequential(
                *(_block(width, width, 3) for _ in range(depth)),
                _predictor(width, anchor_count, class_count, bins),
            )
            for _ in levels
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = top_down(self.backbone(images), self.laterals, self.coarse_to_fine)
        for level, shrink in enumerate(self.fine_to_coarse):
            coarse, shrunk = maps[level + 1], shrink(maps[level])
            if shrunk.shape[2:] != coarse.shape[2:]:  # Inception's maps lose their borders.
                shrunk = F.interpolate(shrunk, coarse.shape[2:])
            maps[level + 1] = coarse + shrunk
        return [head(features) for head, features in zip(self.heads, maps, strict=True)]


def _block(in_channels: int, out_channels: int, size: int, stride: int = 1) -> ConvBlock:
    activation = partial(F.silu, inplace=True)
    return ConvBlock(in_channels, out_channels, size, stride=stride, padding=size // 2, activation=activation)


def _predictor(width: int, anchor_count: int, class_count: int, bins: int) -> nn.Conv2d:
    """It starts with boxes of a usual size, equal classes, and the low objectness of most cells."""
    box = edge_prior(bins) if bins else torch.zeros(4)
    layer = nn.Conv2d(width, anchor_count * (len(box) + 1 + class_count), 1)
    nn.init.normal_(layer.weight, std=0.01)
    assert layer.bias is not None
    bias = layer.bias.detach().view(anchor_count, -1)
    bias[:, : len(box)] = box
    bias[:, len(box)] = math.log(_PRIOR_OBJECTNESS / (1 - _PRIOR_OBJECTNESS))
    bias[:, len(box) + 1 :] = -math.log(max(class_count - 1, _PRIOR_OBJECTNESS))
    return layer
