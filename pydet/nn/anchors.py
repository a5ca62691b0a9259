"""The fixed boxes that a region proposal network starts from."""

from collections.abc import Sequence

import torch
from torch import Tensor


def anchor_shapes(sizes: Sequence[float], ratios: Sequence[float]) -> Tensor:
    """[ratios x sizes, 4]: boxes around the origin with area size^2 and height / width = ratio.

    Their corners are whole pixels, which weights from torchvision rely on.
    """
    tallness = torch.tensor(ratios, dtype=torch.float32).sqrt().unsqueeze(1)
    sides = torch.tensor(sizes, dtype=torch.float32)
    half = (torch.stack([sides / tallness, sides * tallness], dim=2).flatten(0, 1) / 2).round()
    return torch.cat([-half, half], dim=1)


def tile_anchors(shapes: Tensor, grid: Sequence[int], image_size: Sequence[int]) -> Tensor:
    """[rows x columns x A, 4]: `shapes` [A,4] at each cell of a grid that spans the image.

    They sit on a cell's top left corner, where padded convolutions centre its receptive field.
    """
    rows, columns = (
        torch.arange(cells, device=shapes.device) * (side // cells)
        for cells, side in zip(grid, image_size, strict=True)
    )
    y, x = torch.meshgrid(rows, columns, indexing="ij")
    return (torch.stack([x, y, x, y], dim=2).view(-1, 1, 4) + shapes).flatten(0, 1)
