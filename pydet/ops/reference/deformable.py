"""Multi-scale deformable attention (Zhu et al., 2021), corner by corner."""

import torch
from torch import Tensor

from pydet.ops._arguments import arithmetic_dtype
from pydet.ops._level_shapes import LevelShapes, by_point


def deformable_attention(
    value: Tensor,
    level_shapes: LevelShapes,
    locations: Tensor,
    weights: Tensor,
    level_points: list[int] | None = None,
) -> Tensor:
    return attend(value, *by_point(level_shapes, locations, weights, level_points))


def attend(
    value: Tensor,
    locations: Tensor,
    weights: Tensor,
    heights: list[int],
    widths: list[int],
    level_points: list[int],
) -> Tensor:
    """[B, Q, heads * D] from locations [B, Q, heads, K, 2] and weights [B, Q, heads, K]."""
    dtype = arithmetic_dtype(value)
    maps = value.to(dtype).split([height * width for height, width in zip(heights, widths, strict=True)], 1)
    points = locations.to(dtype).split(level_points, 3), weights.to(dtype).split(level_points, 3)
    levels = [_on_one_level(*level) for level in zip(maps, heights, widths, *points, strict=True)]
    return torch.stack(levels).sum(0).flatten(2).to(value.dtype)


def positions_on_map(locations: Tensor, height: int, width: int) -> tuple[Tensor, Tensor, Tensor]:
    """x and y, in which pixel i has its centre at i, and whether the point can touch the map."""
    x, y = ((2 * locations - 1) + 1).unbind(-1)  # rounded as in grid_sample
    x, y = x * (width / 2) - 0.5, y * (height / 2) - 0.5
    return x, y, (x >= -1) & (x < width) & (y >= -1) & (y < height)


def _on_one_level(maps: Tensor, height: int, width: int, locations: Tensor, weights: Tensor) -> Tensor:
    x, y, on_map = positions_on_map(locations, height, width)
    image = torch.arange(maps.shape[0], device=maps.device).view(-1, 1, 1, 1)
    head = torch.arange(maps.shape[2], device=maps.device).view(-1, 1)
    corners = [
        (down * across).unsqueeze(4) * maps[image, row * width + column, head].where(on_map.unsqueeze(4), 0)
        for row, down in _neighbours(y.where(on_map, 0), height)
        for column, across in _neighbours(x.where(on_map, 0), width)
    ]
    return (weights.where(on_map, 0).unsqueeze(4) * torch.stack(corners).sum(0)).sum(3)


def _neighbours(position: Tensor, extent: int) -> list[tuple[Tensor, Tensor]]:
    """The two pixels beside each position, and their weights. One that is off the map has no weight."""
    low = position.detach().floor()
    return [
        (pixel.clamp(0, extent - 1).long(), weight * ((pixel >= 0) & (pixel < extent)))
        for pixel, weight in [(low, 1 - (position - low)), (low + 1, position - low)]
    ]
