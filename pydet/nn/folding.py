"""Faster stand-ins for layers during inference on the CPU. They hold copies: see `Snapshot`."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pydet.nn.convolution import ConvBlock, identity
from pydet.nn.cpu_convolutions import pointwise, winograd

Step = Callable[..., Tensor]

FOLDED_ATTRIBUTES = (
    "training",
    "activation",
    "eps",
    "stride",
    "padding",
    "padding_mode",
    "dilation",
    "groups",
)
"""The settings that `fold` reads once and builds in."""

# With fewer channels Winograd's transforms cost more than they save.
_WINOGRAD_CHANNELS = 128


def can_fold_for(features: Tensor) -> bool:
    """Whether this is plain float32 inference on the CPU, with no gradient or graph being recorded."""
    return (
        not (torch.compiler.is_compiling() or torch.jit.is_tracing())
        and not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
        and features.is_cpu
        and features.dtype == torch.float32
    )


def fold(layer: nn.Module) -> Step:
    """A function that gives what the layer gives now."""
    if any(part.training or part._forward_hooks or part._forward_pre_hooks for part in layer.modules()):
        return layer
    if type(layer) is nn.Dropout:
        return identity
    if type(layer) is ConvBlock and _is_ordinary(layer):
        return _fold_block(layer)
    return layer.forward


def _is_ordinary(block: ConvBlock) -> bool:
    conv, norm = block.conv, block.norm
    plain_norm = norm is None or (type(norm) is nn.BatchNorm2d and norm.affine and norm.track_running_stats)
    return plain_norm and type(conv) is nn.Conv2d and conv.padding_mode == "zeros"


def _fold_block(block: ConvBlock) -> Step:
    convolve = fold_convolution(block.conv, block.norm)
    activation = block.activation
    return convolve if activation is identity else lambda features: activation(convolve(features))


def fold_convolution(conv: nn.Conv2d, norm: nn.BatchNorm2d | None) -> Step:
    """A function that gives what the convolution and then the norm give now."""
    kernel, bias = _kernel_and_bias(conv, norm)
    size = kernel.shape[2:]
    stride, padding, dilation, groups = conv.stride, conv.padding, conv.dilation, conv.groups
    if stride == dilation == (1, 1) and groups == 1:
        if size == (1, 1) and padding == (0, 0):
            return pointwise(kernel, bias)
        if size == (3, 3) and padding == (1, 1) and min(kernel.shape[:2]) >= _WINOGRAD_CHANNELS:
            return winograd(kernel, bias)
    kernel = kernel.contiguous(memory_format=torch.channels_last)
    return lambda features: torch.conv2d(features, kernel, bias, stride, padding, dilation, groups)


def _kernel_and_bias(conv: nn.Conv2d, norm: nn.BatchNorm2d | None) -> tuple[Tensor, Tensor]:
    """With fixed statistics batch norm is a scale and a shift, which the convolution can apply itself."""
    bias = conv.weight.new_zeros(conv.out_channels) if conv.bias is None else conv.bias
    if norm is None:
        return conv.weight, bias
    assert norm.running_mean is not None
    assert norm.running_var is not None
    scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    return conv.weight * scale.view(-1, 1, 1, 1), (bias - norm.running_mean) * scale + norm.bias
