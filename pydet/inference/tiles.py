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
from pydet.transforms.resizing import LARGE_IN_A_TILE

SMALLEST_TILE = 32
MOST_TILES = 20_000

_OVERLAP = 0.1  # of a tile's side, at least. It can be small, since cut objects are joined.
_EDGE = 0.01  # A box that comes this near to a tile's edge may go on beyond it.
_SAME_OBJECT_IOU = 0.5
_SAME_OBJECT_SCORE = 0.5  # Two views of one object do not differ in score by more than this factor.
_AT_ONCE = 256
_SCALE_STEP = 2.0
_LEAST_OTHER_SCALE = 1.3  # Training has zoomed in this far.
_PART_OF_AN_OBJECT = 0.5
_LEAST_PART = 0.02  # of an object's area. A smaller box inside it is rather another object.
_LARGE_IN_A_PICTURE = 0.15  # of its longer side. The shrunken picture still shows such an object well.
_DOUBT = 0.1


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


def lay_scales(height: int, width: int, shape: tuple[int, int], picture_size: int) -> list[list[Tile]]:
    """Tiles at each scale that the objects may have, given the size of the training pictures.

    A larger picture may show more ground, or the same view with more pixels, or some of each.
    """
    growth = math.sqrt(height * width) / picture_size if picture_size else 1
    steps = math.ceil(math.log(growth, _SCALE_STEP) - 0.25) if growth > _LEAST_OTHER_SCALE else 0
    scales = [growth ** (step / max(1, steps)) for step in range(steps + 1)]
    return [lay_tiles(height, width, (round(shape[0] * by), round(shape[1] * by))) for by in scales]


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
    tiles: Sequence[Tile],
    in_tiles: Sequence[Detections],
    in_whole: Detections,
    conf: float,
    iou: float,
    knows_tiles: bool = False,
) -> Detections:
    """An object is whole in some tile, or is joined from its pieces, or is large and found in the whole.

    Args:
        knows_tiles: The model was trained on tiles, where it learned all objects that fit well into one.
    """
    layout = torch.tensor(tiles, dtype=torch.float32)
    owner = torch.repeat_interleave(torch.tensor([len(some) for some in in_tiles]))
    window, alone = layout[owner].unbind(1)
    found = Detections.cat(in_tiles)
    found = replace(found, boxes=found.boxes + window[:, :2].repeat(1, 2))
    picture = tiles[0].window[:2] + tiles[-1].window[2:]
    is_whole, is_piece = _sort_out(found.boxes, window, alone, picture)

    well_shown = math.inf if knows_tiles else _LARGE_IN_A_PICTURE * max(picture)
    tile_size = layout[0, 0, 2:] - layout[0, 0, :2]
    large = in_whole[_is_over(in_whole, (LARGE_IN_A_TILE * tile_size).clamp(max=well_shown))]
    uncut = _suppressed(found[is_whole], iou)

    # A piece of an object that is known whole adds nothing.
    known, pieces = Detections.cat([uncut, large]), is_piece.nonzero().flatten()
    piece, other = _touching(found[pieces], known)
    piece = pieces[piece]
    is_piece[piece[_agreement(found[piece], known[other], window[piece]) > 0]] = False
    found = Detections.cat([uncut, _joined(found[is_piece], owner[is_piece], window[is_piece])])

    # In a close-up, a model takes parts and textures for objects. If it sees large objects in the whole
    # picture, it would have seen the true ones there too.
    if len(large):
        found = replace(found, scores=found.scores.where(~_is_over(found, well_shown), _DOUBT * found.scores))
    return _with_large(_suppressed(found[found.scores > conf], iou), large, iou)


def _is_over(found: Detections, sides: Tensor | float) -> Tensor:
    return (found.boxes[:, 2:] - found.boxes[:, :2] > sides).any(dim=1)


def _with_large(found: Detections, large: Detections, iou: float) -> Detections:
    """Of two views of an object, the better stays. A large object also removes its worse parts.

    A box that holds several better ones is a group, and they are no parts of it.
    """
    box, other = _touching(found, large)
    overlap, inside = (
        ops.paired_box_iou(found.boxes[box], large.boxes[other], by) for by in ("iou", "first")
    )
    are_one = overlap > min(iou, _SAME_OBJECT_IOU)
    is_inside, is_worse = inside > _PART_OF_AN_OBJECT, found.scores[box] < large.scores[other]
    is_group = other[is_inside & ~is_worse].bincount(minlength=len(large)) > 1
    is_part = is_inside & (overlap > _LEAST_PART) & ~is_group[other]
    losers = torch.cat([box[is_worse & (are_one | is_part)], len(found) + other[~is_worse & are_one]])
    return _best_first_without(Detections.cat([found, large]), losers)


def _best_first_without(found: Detections, losers: Tensor) -> Detections:
    order = found.scores.argsort(descending=True, stable=True)
    return found[order[~torch.isin(order, losers)]]


def merge_scales(by_scale: Sequence[Detections]) -> Detections:
    """At a wrong scale a model finds parts of objects, or groups of them.

    Where scales disagree, the one that scores better over the whole picture wins, unless it is unsure there.
    """
    if len(by_scale) == 1:
        return by_scale[0]
    scale = torch.repeat_interleave(torch.tensor([len(some) for some in by_scale]))
    found = Detections.cat(by_scale)
    box, rival = pairs = torch.stack(_touching(found, found))
    are_one = ops.paired_box_iou(found.boxes[box], found.boxes[rival], "smaller") > _PART_OF_AN_OBJECT
    box, rival = pairs[:, are_one & (scale[box] != scale[rival])]
    own, other = found.scores[box], found.scores[rival]
    lead = torch.zeros(len(by_scale)).index_add(0, scale[box], (own - other) * own.minimum(other))
    weight = found.scores.where(scale == lead.argmax(), _SAME_OBJECT_SCORE * found.scores)
    rank = weight.argsort(stable=True).argsort()
    return _best_first_without(found, box[rank[rival] > rank[box]])


def _sort_out(
    boxes: Tensor, window: Tensor, alone: Tensor, picture: tuple[int, ...]
) -> tuple[Tensor, Tensor]:
    """Masks of the whole objects, and of those pieces of which no neighbour shows more. All are [N,4]."""
    margin = _EDGE * (window[:, 2:] - window[:, :2]).repeat(1, 2)
    is_cut = ((boxes - window).abs() < margin) & (window != torch.tensor(picture))
    # Cut on the left, and ending where the left neighbour still sees it; and so on.
    in_overlap = torch.cat([alone[:, :2] - boxes[:, 2:], boxes[:, :2] - alone[:, 2:]], dim=1) > margin
    return ~is_cut.any(dim=1), is_cut.any(dim=1) & ~(is_cut & in_overlap).any(dim=1)


def _touching(first: Detections, second: Detections) -> tuple[Tensor, ...]:
    """The indices of the pairs that overlap and have one class. Neighbours in `first` lie near each other."""
    pairs = [torch.empty(0, 2, dtype=torch.int64)]
    for start in range(0, len(first), _AT_ONCE):
        boxes = first.boxes[start : start + _AT_ONCE]
        bounds = torch.cat([boxes[:, :2].amin(dim=0), boxes[:, 2:].amax(dim=0)]).unsqueeze(0)
        near = ops.box_iou(bounds, second.boxes).nonzero()[:, 1]
        rows, columns = ops.box_iou(boxes, second.boxes[near]).nonzero().unbind(1)
        pairs.append(torch.stack([start + rows, near[columns]], dim=1))
    both = torch.cat(pairs)
    return both[first.labels[both[:, 0]] == second.labels[both[:, 1]]].unbind(1)


def _agreement(first: Detections, second: Detections, area: Tensor) -> Tensor:
    """Row by row: the IoU within `area` [N,4] if `second` can show `first`'s object, and otherwise 0."""
    low, high = area[:, :2].repeat(1, 2), area[:, 2:].repeat(1, 2)
    overlap = ops.paired_box_iou(first.boxes.clamp(low, high), second.boxes.clamp(low, high))
    return overlap.where(
        (overlap > _SAME_OBJECT_IOU) & (second.scores > _SAME_OBJECT_SCORE * first.scores), 0
    )


def _joined(pieces: Detections, owner: Tensor, window: Tensor) -> Detections:
    """Pieces that match each other best where two tiles overlap become their union, with the best score."""
    a, b = _touching(pieces, pieces)
    a, b = torch.stack([a, b])[
        :, (owner[a] < owner[b]) & (pieces.scores[a] > _SAME_OBJECT_SCORE * pieces.scores[b])
    ]
    shared = torch.cat([window[a, :2].maximum(window[b, :2]), window[a, 2:].minimum(window[b, 2:])], dim=1)
    match = _agreement(pieces[a], pieces[b], shared)
    is_best = match > 0
    for piece, other in (a, b), (b, a):
        rivals = (piece * MOST_TILES + owner[other]).unique(return_inverse=True)[1]
        is_best &= match == torch.zeros_like(match).scatter_reduce(0, rivals, match, "amax")[rivals]

    group = _components(len(pieces), torch.stack([a, b], dim=1)[is_best])
    corners = group.unsqueeze(1).expand(-1, 2)
    low = pieces.boxes[:, :2].scatter_reduce(0, corners, pieces.boxes[:, :2], "amin")
    high = pieces.boxes[:, 2:].scatter_reduce(0, corners, pieces.boxes[:, 2:], "amax")
    scores = pieces.scores.scatter_reduce(0, group, pieces.scores, "amax")
    return replace(pieces, boxes=torch.cat([low, high], dim=1), scores=scores)[group.unique()]


def _components(count: int, links: Tensor) -> Tensor:
    """For each node, the lowest one that the links [L,2] connect it to."""
    group = torch.arange(count)
    while not torch.equal(*group[links].unbind(1)):
        group = group.scatter_reduce(0, links.flatten(), group[links.flip(1)].flatten(), "amin")
    return group


def _suppressed(found: Detections, iou: float) -> Detections:
    """Whatever `iou` is, two tiles' views of one object must not both stay."""
    return found[ops.batched_nms(found.boxes, found.scores, found.labels, min(iou, _SAME_OBJECT_IOU))]
