"""The arguments of deformable attention, as its kernel and its reference take them."""

import torch
from torch import Tensor

LevelShapes = Tensor | list[tuple[int, int]]


def by_point(
    level_shapes: LevelShapes, locations: Tensor, weights: Tensor, level_points: list[int] | None
) -> tuple[Tensor, Tensor, list[int], list[int], list[int]]:
    """Locations and weights with one axis of points, and each level's height, width and number of points."""
    heights, widths = _sides(level_shapes)
    if level_points is not None:
        return locations, weights, heights, widths, list(level_points)
    if locations.dim() != 6 or locations.shape[3] != len(heights) or locations.shape[5] != 2:
        raise ValueError(
            f"locations must have shape [B, Q, heads, {len(heights)}, P, 2], got {list(locations.shape)}"
        )
    if weights.shape != locations.shape[:5]:
        raise ValueError(f"weights must have shape {list(locations.shape[:5])}, got {list(weights.shape)}")
    points = locations.shape[4]
    return locations.flatten(3, 4), weights.flatten(3), heights, widths, [points for _ in heights]


def _sides(level_shapes: LevelShapes) -> tuple[list[int], list[int]]:
    if not isinstance(level_shapes, Tensor):
        return [height for height, _ in level_shapes], [width for _, width in level_shapes]
    if level_shapes.dim() != 2 or level_shapes.shape[1] != 2 or level_shapes.is_floating_point():
        raise ValueError(f"level_shapes must be integers of shape [L, 2], got {list(level_shapes.shape)}")
    sides = torch.jit.annotate(list[list[int]], level_shapes.long().t().tolist())
    return sides[0], sides[1]
