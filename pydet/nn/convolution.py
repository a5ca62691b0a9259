"""Convolution, batch norm and activation: the block that detectors' networks are made of."""

from collections.abc import Callable

from torch import Tensor, nn

Activation = Callable[[Tensor], Tensor]
"""An elementwise function that may overwrite its argument."""


def identity(features: Tensor) -> Tensor:
    return features


class ConvBlock(nn.Module):
    """With `norm_eps=None` there is no batch norm, and the convolution has a bias."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        size: int,
        *,
        stride: int = 1,
        padding: int = 0,
        dilation: int = 1,
        groups: int = 1,
        norm_eps: float | None = 1e-5,
        activation: Activation = identity,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            in_channels, out_channels, size, stride, padding, dilation, groups, bias=norm_eps is None
        )
        self.norm = None if norm_eps is None else nn.BatchNorm2d(out_channels, norm_eps)
        self.activation = activation

    def forward(self, features: Tensor) -> Tensor:
        features = self.conv(features)
        if self.norm is not None:
            features = self.norm(features)
        return self.activation(features)
