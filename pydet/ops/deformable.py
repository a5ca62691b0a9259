"""Multi-scale deformable attention, as in Deformable DETR and the detectors that follow it."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from pydet._private_torch import is_transformed, with_transforms
from pydet.ops._arguments import arithmetic_dtype
from pydet.ops._level_shapes import LevelShapes, by_point
from pydet.ops._registry import Gradient, backward_kernel, declare, saving_tensors
from pydet.ops.reference.deformable import attend, positions_on_map


def deformable_attention(
    value: Tensor,
    level_shapes: LevelShapes,
    locations: Tensor,
    weights: Tensor,
    level_points: list[int] | None = None,
) -> Tensor:
    """Multi-scale deformable attention (Zhu et al., 2021): a weighted sum of bilinear samples of a pyramid.

    The maps are padded with zeros. A point that is too far outside to touch its map, or is not finite, adds
    nothing and has no gradient.

    Args:
        value: `[B, S, heads, D]`, with the pixels of all L levels along S, row by row.
        level_shapes: The `(height, width)` of each level, as a list or as a tensor `[L, 2]`. A CUDA tensor
            makes the call synchronize.
        locations: `[B, Q, heads, L, P, 2]`: the x and y of P points on each level, for each query and head.
            0 and 1 are the outer edges of a map.
        weights: The attention weight of each point, `[B, Q, heads, L, P]`.
        level_points: The number of points on each level, if those differ. `locations` and `weights` then have
            one axis for all points, level by level, in place of L and P.

    Returns:
        `[B, Q, heads * D]` in the dtype of `value`, differentiable with respect to `value`, `locations` and
        `weights`.
    """
    if not value.is_floating_point():
        raise ValueError(f"value must be float32, float64, float16 or bfloat16, got {value.dtype}")
    locations, weights, heights, widths, counts = by_point(level_shapes, locations, weights, level_points)
    if not torch.jit.is_scripting() and is_transformed([value, locations, weights]):
        return attend(value, locations, weights, heights, widths, counts)
    dtype = arithmetic_dtype(value)
    return _op(value, locations.to(dtype), weights.to(dtype), heights, widths, counts)


# Registration with PyTorch


def _fake(value: Tensor, locations: Tensor, weights: Tensor, *_: object) -> Tensor:
    return value.new_empty((value.shape[0], weights.shape[1], value.shape[2] * value.shape[3]))


def _fake_backward(
    grad: Tensor, value: Tensor, locations: Tensor, weights: Tensor, *_: object
) -> tuple[Tensor, Tensor, Tensor]:
    by_locations = weights.new_empty((*weights.shape[:3], 2 * weights.shape[3]))
    return weights.new_empty(value.shape), by_locations, weights.new_empty(weights.shape)


def _backward_twin(
    grad: Tensor, value: Tensor, locations: Tensor, weights: Tensor, *options: Any
) -> tuple[Tensor, Tensor, Tensor]:
    inputs = value.to(weights.dtype), locations, weights
    pull_back = torch.func.vjp(lambda *tensors: attend(*tensors, *options[:3]), *inputs)[1]
    by_value, by_locations, by_weights = pull_back(grad.to(weights.dtype))
    return by_value.contiguous(), by_locations.flatten(3).contiguous(), by_weights.contiguous()


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (value, locations, weights), backward = ctx.saved_tensors, backward_kernel(_backward_op, _backward_twin)
    by_value, by_locations, by_weights = backward(
        grad, value, locations, weights, *ctx.options, torch.are_deterministic_algorithms_enabled()
    )
    return by_value, by_locations.view(locations.shape), by_weights, None, None, None


def _in_onnx(
    value: Tensor,
    locations: Tensor,
    weights: Tensor,
    heights: list[int],
    widths: list[int],
    level_points: list[int],
) -> Tensor:
    """One GridSample for each level, in which every head is an image."""
    batch, _, heads, channels = value.shape
    maps = value.to(weights.dtype).permute(0, 2, 3, 1).flatten(0, 1)
    locations, weights = locations.transpose(1, 2).flatten(0, 1), weights.transpose(1, 2).flatten(0, 1)
    sums, pixel, point = [], 0, 0
    for height, width, count in zip(heights, widths, level_points, strict=True):
        level = maps[:, :, pixel : pixel + height * width].reshape(-1, channels, height, width)
        own, attention = locations[:, :, point : point + count], weights[:, :, point : point + count]
        on_map = positions_on_map(own, height, width)[2]
        samples = F.grid_sample(level, 2 * own.where(on_map.unsqueeze(3), -1) - 1, align_corners=False)
        sums.append((samples * attention.where(on_map, 0).unsqueeze(1)).sum(3))
        pixel, point = pixel + height * width, point + count
    return sum(sums[1:], sums[0]).reshape(batch, heads * channels, -1).transpose(1, 2).to(value.dtype)


_op = declare(
    "deformable_attention",
    fake=_fake,
    twin=attend,
    gradient=Gradient(saving_tensors(3), _backward),
    onnx=_in_onnx,
)
_backward_op = declare(
    "deformable_attention_backward", fake=_fake_backward, twin=with_transforms(_backward_twin)
)
