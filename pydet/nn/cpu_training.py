"""Steers layers to PyTorch's fast CPU kernels while a network trains. The results stay the same."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

from pydet._private_torch import has_hooks
from pydet.nn.blocks import ConvBlock

_IDLE_DILATION = 2  # On one thread, PyTorch gives oneDNN a 1 x 1 convolution only if it is dilated.
_WIDEST_FAST_KERNEL = 3  # in oneDNN's gradient of depthwise weights
_SQUEEZE_EXCITE = "timm.models._efficientnet_blocks.SqueezeExcite"  # By name, as timm is slow to import.


class FastKernels:
    """A context for forward passes on the CPU. Outside it the modules are plain, for exports and copies."""

    def __init__(self, model: nn.Module) -> None:
        faster = ((module, _faster_forward(module)) for module in model.modules())
        self._forwards = {module: partial(forward, module) for module, forward in faster if forward}

    def __enter__(self) -> None:
        for module, forward in self._forwards.items():
            vars(module)["forward"] = forward

    def __exit__(self, *_: object) -> None:
        for module in self._forwards:
            del vars(module)["forward"]


def _faster_forward(module: nn.Module) -> Callable[[Any, Tensor], Tensor] | None:
    if "forward" in vars(module) or not torch.backends.mkldnn.is_available():
        return None
    if f"{type(module).__module__}.{type(module).__name__}" == _SQUEEZE_EXCITE:
        return _squeeze_excite
    if type(module) is ConvBlock and _may_fold(module):
        return _folded
    if type(module) is not nn.Conv2d or module.padding_mode != "zeros":
        return None
    if module.kernel_size == (1, 1) and module.padding == (0, 0):
        return _pointwise
    return _wide_depthwise if _is_wide_depthwise(module) else None


def _squeeze_excite(block: Any, maps: Tensor) -> Tensor:
    """The gradient of `mean` would be a whole new map, in the wrong layout. That of `sum` is only a view."""
    means = maps.sum((2, 3), keepdim=True) / (maps.shape[2] * maps.shape[3])
    return maps * block.gate(block.conv_expand(block.act1(block.conv_reduce(means))))


def _may_fold(block: ConvBlock) -> bool:
    """Its two layers are then not called, so they must be as the block made them."""
    is_plain = type(block.conv) is nn.Conv2d and type(block.norm) is nn.BatchNorm2d
    return is_plain and not any(map(has_hooks, block.children())) and not _is_wide_depthwise(block.conv)


def _folded(block: Any, maps: Tensor) -> Tensor:
    """A norm that keeps its statistics is applied to the kernel, which is far smaller than the maps."""
    conv, norm = block.conv, block.norm
    if norm.training:
        return ConvBlock.forward(block, maps)
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    weight, bias = conv.weight * scale.view(-1, 1, 1, 1), norm.bias - norm.running_mean * scale
    dilation = _IDLE_DILATION if conv.kernel_size == (1, 1) else conv.dilation
    return block.activation(F.conv2d(maps, weight, bias, conv.stride, conv.padding, dilation, conv.groups))


def _pointwise(conv: nn.Conv2d, maps: Tensor) -> Tensor:
    if maps.shape[-2:] == (1, 1) and conv.groups == 1:  # as in squeeze-and-excitation
        return F.linear(maps.flatten(-3), conv.weight.flatten(1), conv.bias)[..., None, None]
    return F.conv2d(maps, conv.weight, conv.bias, conv.stride, 0, _IDLE_DILATION, conv.groups)


def _is_wide_depthwise(conv: nn.Conv2d) -> bool:
    is_plain = conv.dilation == (1, 1) and not isinstance(conv.padding, str)
    is_depthwise = 1 < conv.groups == conv.in_channels == conv.out_channels
    return is_plain and is_depthwise and conv.kernel_size[1] > _WIDEST_FAST_KERNEL


def _wide_depthwise(conv: nn.Conv2d, maps: Tensor) -> Tensor:
    result = F.conv2d(maps, conv.weight.detach(), conv.bias, conv.stride, conv.padding, 1, conv.groups)
    return _WeightGradientInStrips.apply(result, conv.weight, maps.detach(), conv)


class _WeightGradientInStrips(torch.autograd.Function):
    """Gives a depthwise convolution's weights their gradient, a few of the kernel's columns at a time."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, weight: Tensor, maps: Tensor, conv: nn.Conv2d) -> Tensor:
        ctx.save_for_backward(maps)
        ctx.mark_dirty(result)  # Not a view, so that an activation may overwrite it.
        ctx.conv = conv
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if not ctx.needs_input_grad[1]:
            return grad, None, None, None
        conv, (maps,) = ctx.conv, ctx.saved_tensors
        (height, width), (above, beside) = conv.kernel_size, conv.padding
        span = (grad.shape[3] - 1) * conv.stride[1]
        strips = []
        for first in range(0, width, _WIDEST_FAST_KERNEL):
            columns = min(_WIDEST_FAST_KERNEL, width - first)
            left = beside - first  # Negative padding cuts columns off.
            seen = F.pad(maps, (left, span + columns - maps.shape[3] - left))
            shape = conv.groups, 1, height, columns
            strips.append(conv2d_weight(seen, shape, grad, conv.stride, (above, 0), 1, conv.groups))
        return grad, torch.cat(strips, dim=3), None, None
