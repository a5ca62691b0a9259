"""Darknet's layers, where they differ from torch's, and the network that runs them. Maps are [B,C,H,W]."""

import math
from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pydet.nn import Activation, identity


def leaky_(features: Tensor) -> Tensor:
    return F.leaky_relu_(features, 0.1)


def wide_sigmoid(features: Tensor) -> Tensor:
    """For Scaled-YOLOv4's outputs. In bfloat16 a sigmoid is 1 from about 6 on, and passes no gradient."""
    return features.to(torch.promote_types(features.dtype, torch.float32)).sigmoid()


ACTIVATIONS: dict[str, Activation] = {
    "elu": F.elu_,
    "leaky": leaky_,
    "linear": identity,
    "logistic": torch.sigmoid_,
    "mish": partial(F.mish, inplace=True),
    "relu": torch.relu_,
    "relu6": partial(F.relu6, inplace=True),
    "swish": partial(F.silu, inplace=True),
    "tanh": torch.tanh_,
}


class Route(nn.Module):
    """Joins its inputs along the channels, taking one of `groups` equal slices from each."""

    def __init__(self, groups: int, group: int) -> None:
        super().__init__()
        self.groups, self.group = groups, group

    def forward(self, *inputs: Tensor) -> Tensor:
        if self.groups > 1:
            inputs = tuple(features.chunk(self.groups, dim=1)[self.group] for features in inputs)
        return torch.cat(inputs, dim=1) if len(inputs) > 1 else inputs[0]


class Shortcut(nn.Module):
    """A residual sum with the first input's channels. The others are cut or padded with zeros to fit."""

    def __init__(self, activation: Activation) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, total: Tensor, *others: Tensor) -> Tensor:
        for other in others:
            missing = total.shape[1] - other.shape[1]
            total = total + (F.pad(other, (0, 0, 0, 0, 0, missing)) if missing else other)
        return self.activation(total)


class Gate(nn.Module):
    """Multiplies features by attention weights: [sam] and [scale_channels]."""

    def __init__(self, activation: Activation) -> None:
        super().__init__()
        self.activation = activation

    def forward(self, weights: Tensor, features: Tensor) -> Tensor:
        return self.activation(features * weights)


class MaxPool(nn.Module):
    """Max pooling with `padding` cells in all along an axis, the smaller half at the top and left."""

    def __init__(self, size: int, stride: int, padding: int) -> None:
        super().__init__()
        self.size, self.stride, self.padding = size, stride, padding

    def forward(self, features: Tensor) -> Tensor:
        before, after = self.padding // 2, (self.padding + 1) // 2
        # The usual 2 x 2 pooling of an even grid never reaches its padding, and is spared the copy.
        reached = any((side + 2 * before - self.size + 1) % self.stride == 0 for side in features.shape[2:])
        if before == after or not reached:
            return F.max_pool2d(features, self.size, self.stride, before)
        padded = F.pad(features, (before, after, before, after), value=-math.inf)
        return F.max_pool2d(padded, self.size, self.stride)


class Reorg(nn.Module):
    """YOLOv2's passthrough. It has pixel_unshuffle's shape, but darknet scrambles the values differently."""

    def __init__(self, stride: int) -> None:
        super().__init__()
        self.stride = stride

    def forward(self, features: Tensor) -> Tensor:
        batch, channels, height, width = features.shape
        stride = self.stride
        blocks = features.reshape(batch, channels // stride**2, height, stride, width, stride)
        shape = (batch, channels * stride**2, height // stride, width // stride)
        return blocks.permute(0, 3, 5, 1, 2, 4).reshape(shape)


IMAGE = -1
"""The index under which layers read the network's input."""


class LayerGraph(nn.Module):
    """Layer i is called with the results of the layers `sources[i]`. `outputs` are the layers to return."""

    def __init__(
        self, layers: Sequence[nn.Module], sources: Sequence[Sequence[int]], outputs: Sequence[int]
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.sources = sources
        self.outputs = outputs
        # Dropping a result after its last use lets the next layer reuse memory that is still in the cache.
        last_reader = {source: reader for reader, read in enumerate(sources) for source in read}
        self._spent = [
            {source for source in read if last_reader[source] == reader and source not in outputs}
            for reader, read in enumerate(sources)
        ]

    def forward(self, images: Tensor) -> list[Tensor]:
        results = {IMAGE: images.contiguous(memory_format=torch.channels_last)}
        steps = zip(self.layers, self.sources, self._spent, strict=True)
        for index, (layer, sources, spent) in enumerate(steps):
            results[index] = layer(*[results[source] for source in sources])
            for source in spent:
                del results[source]
        return [results[index] for index in self.outputs]
