"""Small blocks of layers that several detectors are made of."""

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


_HIDDEN_UNITS = 256


class DenseHead(nn.Sequential):
    """Pools a feature map to `side` x `side` cells, and maps them to [B, outputs] with two dense layers."""

    def __init__(self, channels: int, side: int, outputs: int) -> None:
        super().__init__(
            nn.AdaptiveAvgPool2d(side),
            nn.Flatten(),
            nn.Linear(channels * side**2, _HIDDEN_UNITS),
            nn.ReLU(),
            nn.Linear(_HIDDEN_UNITS, outputs),
        )
