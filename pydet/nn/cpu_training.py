"""Steers convolutions to PyTorch's fast CPU kernels while a network trains. The results stay the same."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.grad import conv2d_weight

_WIDEST_FAST_KERNEL = 3  # in oneDNN's gradient of depthwise weights


@contextmanager
def fast_convolutions(model: nn.Module) -> Iterator[None]:
    """For a forward pass on the CPU. It changes no module for longer, so exports and copies stay plain."""
    changed = []
    for conv in model.modules() if torch.backends.mkldnn.is_available() else ():
        if type(conv) is not nn.Conv2d or conv.padding_mode != "zeros" or "forward" in vars(conv):
            continue
        if conv.kernel_size == (1, 1) and conv.padding == (0, 0):
            vars(conv)["forward"] = partial(_pointwise, conv)
        elif _is_wide_depthwise(conv):
            vars(conv)["forward"] = partial(_wide_depthwise, conv)
        else:
            continue
        changed.append(conv)
    try:
        yield
    finally:
        for conv in changed:
            del vars(conv)["forward"]


def _pointwise(conv: nn.Conv2d, maps: Tensor) -> Tensor:
    """On one thread PyTorch leaves oneDNN out for these, unless they are dilated, which changes nothing."""
    dilation = 2 if maps.shape[-2] * maps.shape[-1] > 1 else 1
    return F.conv2d(maps, conv.weight, conv.bias, conv.stride, 0, dilation, conv.groups)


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
        padded, span = F.pad(maps, (beside, beside)), (grad.shape[3] - 1) * conv.stride[1]
        strips = []
        for first in range(0, width, _WIDEST_FAST_KERNEL):
            columns = min(_WIDEST_FAST_KERNEL, width - first)
            seen, shape = padded[..., first : first + span + columns], (conv.groups, 1, height, columns)
            strips.append(conv2d_weight(seen, shape, grad, conv.stride, (above, 0), 1, conv.groups))
        return grad, torch.cat(strips, dim=3), None, None
