"""Faster stand-ins for layers during inference on the CPU. They hold copies: see `Snapshot`."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from pydet.nn.convolution import Activation, ConvBlock, identity

Step = Callable[..., Tensor]

_NARROWEST_FAST_PRODUCT = 16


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
    conv, activation = block.conv, block.activation
    kernel, bias = _kernel_and_bias(conv, block.norm)
    stride, padding, dilation, groups = conv.stride, conv.padding, conv.dilation, conv.groups
    if kernel.shape[2:] == stride == (1, 1) and padding == (0, 0) and groups == 1:
        return _pointwise(kernel.flatten(1).T.contiguous(), bias, activation)
    kernel = kernel.contiguous(memory_format=torch.channels_last)
    return lambda features: activation(
        torch.conv2d(features, kernel, bias, stride, padding, dilation, groups)
    )


def _kernel_and_bias(conv: nn.Conv2d, norm: nn.BatchNorm2d | None) -> tuple[Tensor, Tensor]:
    """With fixed statistics batch norm is a scale and a shift, which the convolution can apply itself."""
    bias = conv.weight.new_zeros(conv.out_channels) if conv.bias is None else conv.bias
    if norm is None:
        return conv.weight, bias
    assert norm.running_mean is not None
    assert norm.running_var is not None
    scale = norm.weight * torch.rsqrt(norm.running_var + norm.eps)
    return conv.weight * scale.view(-1, 1, 1, 1), (bias - norm.running_mean) * scale + norm.bias


def _pointwise(matrix: Tensor, bias: Tensor, activation: Activation) -> Step:
    """A 1 x 1 convolution as one matrix product over pixels, which spares a convolution's set-up time."""
    inputs, outputs = matrix.shape
    # With few output channels the vector lanes would idle, so several pixels share a row.
    pack = max(1, _NARROWEST_FAST_PRODUCT // outputs)
    operands = {1: (matrix, bias), pack: (torch.block_diag(*[matrix] * pack), bias.repeat(pack))}

    def convolve(features: Tensor) -> Tensor:
        batch, _, height, width = features.shape
        pixels_in_row = 1 if height * width % pack else pack
        weights, shift = operands[pixels_in_row]
        pixels, row = batch * height * width, pixels_in_row * inputs
        # One as_strided each way, where permute and reshape would be two calls.
        dense = features.contiguous(memory_format=torch.channels_last)
        rows = dense.as_strided((pixels // pixels_in_row, row), (row, 1))
        product = activation(torch.addmm(shift, rows, weights))
        strides = (height * width * outputs, 1, width * outputs, outputs)
        return product.as_strided((batch, outputs, height, width), strides)

    return convolve
