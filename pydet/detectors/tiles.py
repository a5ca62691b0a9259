"""Large pictures: a detector sees overlapping tiles and the whole, and each object comes out once."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from pydet import ops
from pydet.errors import InputError
from pydet.structures import Detections

SMALLEST_TILE = 32
MOST_TILES = 20_000

_OVERLAP = 0.25  # of a tile's side, at least
_LARGE = 2 / 3  # of a tile's side. Tiles show most of a smaller object, and a shrunken picture misjudges it.
_EDGE = 0.01  # A box that comes this near to a tile's edge may go on beyond it.
_SAME_OBJECT_IOU = 0.5
_SAME_OBJECT_SCORE = 0.5  # Two views of one object do not differ in score by more than this factor.


class Tile(NamedTuple):
    """Each is x1, y1, x2, y2 in the picture's pixels.

    Attributes:
        alone: The part that no other tile shows.
    """

    window: tuple[int, int, int, int]
    alone: tuple[int, int, int, int]

    def of(self, pixels: Tensor) -> Tensor:
        x1, y1, x2, y2 = self.window
        return pixels[:, y1:y2, x1:x2]


def tile_shape(tile: int | tuple[int, int]) -> tuple[int, int]:
    sides = tuple(tile) if isinstance(tile, tuple | list) else (tile, tile)
    if len(sides) != 2 or not all(isinstance(side, int) and side >= SMALLEST_TILE for side in sides):
        raise InputError(
            f"tile must be a side, or (height, width), of {SMALLEST_TILE} pixels or more, got {tile}"
        )
    return sides[0], sides[1]


def lay_tiles(height: int, width: int, shape: tuple[int, int]) -> list[Tile]:
    rows, columns = _spans(height, shape[0]), _spans(width, shape[1])
    if len(rows) * len(columns) > MOST_TILES:
        raise InputError(
            f"a picture of {width} x {height} would need over {MOST_TILES:,} tiles; use larger ones"
        )
    return [Tile((x[0], y[0], x[1], y[1]), (x[2], y[2], x[3], y[3])) for y in rows for x in columns]


def _spans(length: int, side: int) -> list[tuple[int, int, int, int]]:
    """Evenly spread along an axis: each tile's start and end, the last one's end and the next one's start."""
    if length <= side:
        return [(0, length, 0, length)]
    gaps = math.ceil((length - side) / (side * (1 - _OVERLAP)))
    starts = [round(gap * (length - side) / gaps) for gap in range(gaps + 1)]
    ends = [start + side for start in starts]
    return list(zip(starts, ends, [0, *ends[:-1]], [*starts[1:], length], strict=True))


def merge_tiles(
    tiles: Sequence[Tile], in_tiles: Sequence[Detections], in_whole: Detections, iou: float
) -> Detections:
    """An object is whole in some tile, or is joined from its pieces, or is large and found in the whole."""
    picture = tiles[0].window[:2] + tiles[-1].window[2:]
    whole, pieces = zip(
        *(_sort_out(*view, picture) for view in zip(tiles, in_tiles, strict=True)), strict=True
    )
    x1, y1, x2, y2 = tiles[0].window
    least = _LARGE * torch.tensor([x2 - x1, y2 - y1])
    large = in_whole[(in_whole.boxes[:, 2:] - in_whole.boxes[:, :2] > least).any(dim=1)]
    known = _suppressed(Detections.cat([*whole, large]), iou)

    windows = torch.tensor([tile.window for tile in tiles], dtype=torch.float32)
    unknown = [
        some[~_agreement(some, known, window, either_may_lead=False).any(dim=1)] if len(some) else some
        for some, window in zip(pieces, windows, strict=True)
    ]
    return _suppressed(Detections.cat([known, _joined(unknown, windows)]), iou)


def _sort_out(tile: Tile, found: Detections, picture: tuple[int, ...]) -> tuple[Detections, Detections]:
    """In the picture's pixels: the whole objects, and those pieces of which no neighbour shows more."""
    window, alone, outline = torch.tensor([tile.window, tile.alone, picture], dtype=torch.float32)
    boxes = found.boxes + window[:2].repeat(2)
    margin = _EDGE * (window[2:] - window[:2]).repeat(2)
    is_cut = ((boxes - window).abs() < margin) & (window != outline)
    # Cut on the left, and ending where the left neighbour still sees it; and so on.
    in_overlap = torch.cat([alone[:2] - boxes[:, 2:], boxes[:, :2] - alone[2:]], dim=1) > margin
    found = replace(found, boxes=boxes)
    return found[~is_cut.any(dim=1)], found[is_cut.any(dim=1) & ~(is_cut & in_overlap).any(dim=1)]


def _agreement(first: Detections, second: Detections, area: Tensor, either_may_lead: bool) -> Tensor:
    """[N,M]: the IoU within `area` of pairs that can be one object, and otherwise 0."""
    low, high = area[:2].repeat(2), area[2:].repeat(2)
    overlap = ops.box_iou(first.boxes.clamp(low, high), second.boxes.clamp(low, high))
    ratio = second.scores / first.scores.unsqueeze(1)
    is_alike = (first.labels.unsqueeze(1) == second.labels) & (ratio > _SAME_OBJECT_SCORE)
    if either_may_lead:
        is_alike &= ratio < 1 / _SAME_OBJECT_SCORE
    return overlap.where(is_alike & (overlap > _SAME_OBJECT_IOU), 0)


def _joined(pieces: Sequence[Detections], windows: Tensor) -> Detections:
    """Pieces that match each other best where two tiles overlap become their union, with the best score."""
    every = Detections.cat(pieces)
    counts = torch.tensor([len(some) for some in pieces])
    starts, used = counts.cumsum(0) - counts, counts.nonzero().flatten()
    links = [torch.empty(0, 2, dtype=torch.int64)]
    for a, b in used[ops.box_iou(windows[used], windows[used]).triu(1).nonzero()].tolist():
        shared = torch.cat([windows[[a, b], :2].amax(dim=0), windows[[a, b], 2:].amin(dim=0)])
        match = _agreement(pieces[a], pieces[b], shared, either_may_lead=True)
        is_best = (match > 0) & (match == match.amax(dim=0)) & (match == match.amax(dim=1, keepdim=True))
        links.append(is_best.nonzero() + starts[[a, b]])

    group = _components(len(every), torch.cat(links))
    corners = group.unsqueeze(1).expand(-1, 2)
    low = every.boxes[:, :2].scatter_reduce(0, corners, every.boxes[:, :2], "amin")
    high = every.boxes[:, 2:].scatter_reduce(0, corners, every.boxes[:, 2:], "amax")
    scores = every.scores.scatter_reduce(0, group, every.scores, "amax")
    return replace(every, boxes=torch.cat([low, high], dim=1), scores=scores)[group.unique()]


def _components(count: int, links: Tensor) -> Tensor:
    """For each node, the lowest one that the links [L,2] connect it to."""
    group = torch.arange(count)
    while not torch.equal(*group[links].unbind(1)):
        group = group.scatter_reduce(0, links.flatten(), group[links.flip(1)].flatten(), "amin")
    return group


def _suppressed(found: Detections, iou: float) -> Detections:
    """Whatever `iou` is, two tiles' views of one object must not both stay."""
    return found[ops.batched_nms(found.boxes, found.scores, found.labels, min(iou, _SAME_OBJECT_IOU))]
