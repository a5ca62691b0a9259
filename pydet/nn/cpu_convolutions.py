"""Convolutions with fixed weights, as matrix products, for the shapes where that beats `conv2d` on a CPU.

Each takes a kernel and a bias, prepares them once, and gives a function from [B,C,H,W] to channels-last.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

_NARROWEST_FAST_ROW = 16

# Winograd's F(3, 3) at the points 0, 1, -1, 2 and infinity: outputs = A ((G taps) * (B inputs)).
_B = [[2, -1, -2, 1, 0], [0, -2, -1, 1, 0], [0, 2, -3, 1, 0], [0, -1, 0, 1, 0], [0, 2, -1, -2, 1]]
_G = [[1 / 2, 0, 0], [-1 / 2, -1 / 2, -1 / 2], [-1 / 6, 1 / 6, -1 / 6], [1 / 6, 1 / 3, 2 / 3], [0, 0, 1]]
_A = [[1, 1, 1, 1, 0], [0, 1, -1, 2, 0], [0, 1, 1, 4, 1]]


def pointwise(kernel: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    """1 x 1 as one product with a pixel in each row, which spares a convolution's set-up time."""
    matrix = kernel.flatten(1).T.contiguous()
    outputs = len(kernel)
    # With few output channels the vector lanes would idle, so several pixels share a row.
    pack = max(1, _NARROWEST_FAST_ROW // outputs)
    operands = {pack: (torch.block_diag(*[matrix] * pack), bias.repeat(pack)), 1: (matrix, bias)}

    def convolve(features: Tensor) -> Tensor:
        batch, channels, height, width = features.shape
        pixels_in_row = 1 if height * width % pack else pack
        weights, shift = operands[pixels_in_row]
        row = pixels_in_row * channels
        # One as_strided each way, where permute and reshape would be two calls.
        dense = features.contiguous(memory_format=torch.channels_last)
        rows = dense.as_strided((batch * height * width // pixels_in_row, row), (row, 1))
        strides = (height * width * outputs, 1, width * outputs, outputs)
        return torch.addmm(shift, rows, weights).as_strided((batch, outputs, height, width), strides)

    return convolve


def winograd(kernel: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    """3 x 3 with stride 1 and padding 1. A 3 x 3 tile of outputs takes 25 multiplications, not 81."""
    outputs, inputs = kernel.shape[:2]
    # The Kronecker square applies a transform along both axes of a flattened tile.
    b, g, a = (torch.kron(matrix, matrix) for matrix in map(kernel.new_tensor, (_B, _G, _A)))
    weights = (g @ kernel.permute(2, 3, 1, 0).reshape(9, -1)).view(25, inputs, outputs)

    def convolve(features: Tensor) -> Tensor:
        batch, channels, height, width = features.shape
        padded = F.pad(features.permute(0, 2, 3, 1), (0, 0, 1, 1 + -width % 3, 1, 1 + -height % 3))
        tiles = padded.unfold(1, 5, 3).unfold(2, 5, 3).permute(4, 5, 0, 1, 2, 3)
        rows, columns = tiles.shape[3:5]
        products = torch.bmm((b @ tiles.reshape(25, -1)).view(25, -1, channels), weights)
        blocks = (a @ products.view(25, -1)).view(3, 3, batch, rows, columns, outputs)
        joined = blocks.permute(2, 3, 0, 4, 1, 5).reshape(batch, 3 * rows, 3 * columns, outputs)
        return (joined[:, :height, :width] + bias).permute(0, 3, 1, 2)

    return convolve
