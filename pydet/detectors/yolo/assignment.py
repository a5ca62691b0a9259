"""Which slot learns which object. Each rule works on a whole batch, in memory linear in its objects."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pydet import ops
from pydet.detectors.yolo.anchors import shape_iou
from pydet.detectors.yolo.decoding import Head
from pydet.nn.constants import constant
from pydet.nn.sampling import take
from pydet.structures import Targets

NO_OBJECT = -1
MOST_SLOTS = 9

_IOU_POWER = 4
_IGNORED_FROM_IOU = 0.3


class Grid(NamedTuple):
    """One output of the network: its head, its (rows, columns), and the (height, width) that they span."""

    head: Head
    shape: tuple[int, int]
    input_size: tuple[int, int]

    @property
    def slot_count(self) -> int:
        return self.shape[0] * self.shape[1] * len(self.head.anchors)

    def centres_in_cells(self, boxes: Tensor) -> Tensor:
        """(x, y) of the centres of boxes [...,4], with a cell as the unit."""
        cells = constant(self.shape[::-1], boxes)
        centres = (boxes[..., :2] + boxes[..., 2:]) / 2 * cells / constant(self.input_size[::-1], boxes)
        return centres.clamp(min=0).minimum(cells - 1e-3)

    def slot(self, cells: Tensor, anchors: Tensor) -> Tensor:
        """The number of the slot in cells [...,2] as (x, y)."""
        return (cells[..., 1] * self.shape[1] + cells[..., 0]) * len(self.head.anchors) + anchors


def assign_by_anchor(grid: Grid, targets: Targets) -> Tensor:
    """The papers' rule: the cell that holds an object's centre predicts it, with its anchor of highest IoU.

    Returns:
        [B,N], the object of each slot or NO_OBJECT.
    """
    sizes = targets.boxes[..., 2:] - targets.boxes[..., :2]
    anchors = grid.head.anchors_like(sizes)
    iou, anchor = shape_iou(sizes, anchors).max(dim=-1)
    slots = grid.slot(grid.centres_in_cells(targets.boxes).long(), anchor)
    return _best_claims(slots[..., None], iou[..., None], targets.present[..., None], grid.slot_count)


def assign_by_prediction(grids: Sequence[Grid], boxes: Tensor, scores: Tensor, targets: Targets) -> Tensor:
    """An object goes to the slots near its centre that already predict it best, on whichever grids.

    Slots rank by sqrt(score) IoU^4. An object takes as many as the sum of its best IoUs, so a well-found
    one teaches many slots and a doubtful one a single slot (Ge et al., 2021).

    Args:
        boxes: [B,N,4] and scores: [B,N,C], of all the grids' slots in turn.

    Returns:
        [B,N], the object of each slot or NO_OBJECT.
    """
    slots, reachable = _slots_around(grids, targets.boxes)  # [B,G,K]
    images = torch.arange(len(boxes), device=boxes.device).view(-1, 1, 1)
    iou = ops.box_iou(targets.boxes.unsqueeze(2), boxes[images, slots]).squeeze(2) * reachable
    score = scores[images, slots, targets.labels.clamp(min=0).unsqueeze(2)]
    fitness = torch.where(reachable, score.sqrt() * iou**_IOU_POWER, -1)

    most = min(MOST_SLOTS, slots.shape[2])
    wanted = iou.topk(most).values.sum(dim=2, keepdim=True).floor().clamp(min=1)
    best = fitness.topk(most).indices
    claimed = (torch.arange(most, device=boxes.device) < wanted) & reachable.gather(2, best)
    claimed &= targets.present.unsqueeze(2)
    return _best_claims(slots.gather(2, best), iou.gather(2, best), claimed, boxes.shape[1])


class Matches(NamedTuple):
    """The slots [B,S] that have objects, with those objects' boxes [B,S,4] and labels [B,S].

    S follows from shapes alone, so the host never waits to learn it. `real` [B,S] is false for spares.
    """

    slots: Tensor
    boxes: Tensor
    labels: Tensor
    real: Tensor

    @classmethod
    def of(cls, objects: Tensor, targets: Targets, slots_for_an_object: int) -> "Matches":
        own, slots = objects.topk(
            min(objects.shape[1], slots_for_an_object * targets.boxes.shape[1]), sorted=False
        )
        index = own.clamp(min=0)
        return cls(
            slots, take(targets.boxes, index), take(targets.labels, index).clamp(min=0), own != NO_OBJECT
        )

    def total(self, losses: Tensor) -> Tensor:
        """Of losses [B,S,...]."""
        return losses.reshape(*self.real.shape, -1).sum(dim=2).where(self.real, 0).sum()


def is_background(boxes: Tensor, objects: Tensor, targets: Targets) -> Tensor:
    """[B,N], true for the slots that have no object and do not point at a crowd or a difficult one."""
    on_ignored = ops.match_anchors(targets.ignored, boxes, _IGNORED_FROM_IOU, _IGNORED_FROM_IOU) >= 0
    return (objects == NO_OBJECT) & ~on_ignored


def _slots_around(grids: Sequence[Grid], boxes: Tensor) -> tuple[Tensor, Tensor]:
    """The slots of the 3 x 3 cells around each box's centre, and whether each can move its own there."""
    step = torch.arange(-1, 2, device=boxes.device)
    neighbours = torch.cartesian_prod(step, step)
    slots, reachable, first = [], [], 0
    for grid in grids:
        centres = grid.centres_in_cells(boxes).unsqueeze(2)
        cells = centres.long() + neighbours  # [B,G,9,2]
        on_grid = (cells >= 0) & (cells < constant(grid.shape[::-1], cells))
        near = (cells + 0.5 - centres).abs() <= max(1, grid.head.centre_range) / 2
        anchors = torch.arange(len(grid.head.anchors), device=boxes.device)
        slots.append(first + grid.slot((cells * on_grid).unsqueeze(3), anchors).flatten(2))
        reachable.append((on_grid & near).all(dim=3).repeat_interleave(len(anchors), dim=2))
        first += grid.slot_count
    return torch.cat(slots, dim=2), torch.cat(reachable, dim=2)


def _best_claims(slots: Tensor, iou: Tensor, claimed: Tensor, slot_count: int) -> Tensor:
    """Settles claims [B,G,K]: a slot goes to the object of highest IoU, and on a tie to the later one."""
    objects = torch.arange(slots.shape[1], device=slots.device).view(1, -1, 1).expand_as(slots)
    slots, objects, iou = slots.flatten(1), objects.flatten(1), torch.where(claimed, iou, -1).flatten(1)
    highest = iou.new_zeros(len(slots), slot_count).scatter_reduce(1, slots, iou, "amax")
    winners = torch.where(iou == highest.gather(1, slots), objects, NO_OBJECT)
    return slots.new_full(highest.shape, NO_OBJECT).scatter_reduce(1, slots, winners, "amax")
