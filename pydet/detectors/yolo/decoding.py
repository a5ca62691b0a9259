"""From a YOLO head's raw output to boxes and scores.

A slot is one anchor of one cell. Slots are numbered by row, then column, then anchor.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pydet.detectors.class_layers import ClassRows
from pydet.nn.constants import constant

LARGEST_LOG_SIZE = 12.0  # Far beyond any picture. Without it, exp could overflow into the gradients.


@dataclass(frozen=True)
class Head:
    """What the channels of one output mean: (tx, ty, tw, th, Pc, classes...) for each anchor.

    Pc is the objectness, (cx, cy) the cell's corner, and (pw, ph) the anchor's size. YOLOv2 and v3 predict

        bx = cx + sigmoid(tx)    bw = pw exp(tw)    score = sigmoid(Pc) P(class | object)
        by = cy + sigmoid(ty)    bh = ph exp(th)
    """

    anchors: tuple[tuple[float, float], ...] | Tensor
    """(width, height) in input pixels."""
    class_count: int
    anchors_in_cells: bool = False
    """YOLOv2 measures its anchors in grid cells."""
    exclusive_classes: bool = False
    """YOLOv2 has a softmax over the classes; later versions have a sigmoid for each."""
    centre_range: float = 1.0
    """YOLOv4 stretches the centre's range about the middle of the cell, so that it can reach the edges.
    YOLOX's is infinite: it has bx = cx + tx."""
    squashed: bool = False
    """Scaled-YOLOv4 ends its network with the sigmoid, and has bw = pw (2 tw)^2."""

    @property
    def box_channels(self) -> int:
        return 4

    @property
    def class_rows(self) -> ClassRows:
        return ClassRows("softmax" if self.exclusive_classes else "sigmoid", before=self.box_channels + 1)

    def anchors_like(self, like: Tensor) -> Tensor:
        """[A,2] in its dtype and on its device."""
        if isinstance(self.anchors, Tensor):
            return self.anchors.to(like)
        return constant([side for anchor in self.anchors for side in anchor], like).view(-1, 2)

    def decode(self, raw: Tensor, input_size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """Turns [B, A * (5 + C), H, W] into xyxy boxes [B, H * W * A, 4] and scores [B, H * W * A, C].

        `input_size` is the (height, width) of the network's input, in whose pixels the boxes are.
        """
        rows, columns = raw.shape[2:]
        raw = self._by_slot(raw)
        unit = raw if self.squashed else raw.sigmoid()

        cell_size = constant([input_size[1] / columns, input_size[0] / rows], raw)
        is_unbounded = self.centre_range == math.inf
        offsets = raw[..., 0:2] if is_unbounded else (unit[..., 0:2] - 0.5) * self.centre_range + 0.5
        centres = (cell_corners(rows, columns, raw.device) + offsets) * cell_size

        growth = (
            (2 * unit[..., 2:4]).square()
            if self.squashed
            else raw[..., 2:4].clamp(max=LARGEST_LOG_SIZE).exp()
        )
        sizes = self.anchors_like(raw) * (cell_size if self.anchors_in_cells else 1) * growth
        boxes = boxes_around(centres, sizes)

        class_given_object = raw[..., 5:].softmax(dim=-1) if self.exclusive_classes else unit[..., 5:]
        scores = unit[..., 4:5] * class_given_object
        return boxes.flatten(1, 3), scores.flatten(1, 3)

    def logits(self, raw: Tensor) -> Tensor:
        """The values of each slot before any sigmoid, as [B, H * W * A, box_channels + 1 + C]."""
        values = self._by_slot(raw).flatten(1, 3)
        return values.logit(eps=1e-6) if self.squashed else values

    def _by_slot(self, raw: Tensor) -> Tensor:
        # Half precision cannot tell neighbouring pixels apart.
        raw = raw.to(torch.promote_types(raw.dtype, torch.float32))
        return raw.permute(0, 2, 3, 1).unflatten(
            3, (len(self.anchors), self.box_channels + 1 + self.class_count)
        )


def cell_corners(rows: int, columns: int, device: torch.device) -> Tensor:
    """(cx, cy) of every cell, as [H, W, 1, 2]."""
    axes = torch.arange(columns, device=device), torch.arange(rows, device=device)
    return torch.stack(torch.meshgrid(*axes, indexing="xy"), dim=-1).unsqueeze(2)


def boxes_around(centres: Tensor, sizes: Tensor) -> Tensor:
    return torch.cat([centres - sizes / 2, centres + sizes / 2], dim=-1)


_FIRST_BIN = -1  # in cells. A cell next to a small object lies beyond one of its edges.
_USUAL_DISTANCE, _PRIOR_SLOPE = 2.0, 0.4


def edge_prior(bins: int) -> Tensor:
    """[4 * bins + 4]: the values that an untrained head starts from."""
    logits = -_PRIOR_SLOPE * (torch.arange(bins) + _FIRST_BIN - _USUAL_DISTANCE).abs()
    return torch.cat([logits.repeat(4), torch.zeros(4)])


@dataclass(frozen=True)
class DistributionHead(Head):
    """The channels are `bins` logits for the left, top, right and bottom edge, a t for each, Pc, and classes.

    Bin i stands for i - 1 cells from the middle of the cell, and an edge lies at the mean of the softmax. The
    last bin stretches, so that no object is too large:

        distance = sum_i place_i softmax(logits)_i    place_i = i - 1    place_last = (bins - 2) exp(t)

    A cell has one slot, whose anchor is not used. The box loss alone trains the bins: the distribution
    focal loss of Li et al. (2020) gave no further gain.
    """

    bins: int = 16

    @property
    def box_channels(self) -> int:
        return 4 * self.bins + 4

    def decode(self, raw: Tensor, input_size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        rows, columns = raw.shape[2:]
        raw = self._by_slot(raw)
        logits, t = raw[..., : 4 * self.bins], raw[..., 4 * self.bins : self.box_channels]
        chances, unit = (
            logits.unflatten(-1, (4, self.bins)).softmax(dim=-1),
            raw[..., self.box_channels :].sigmoid(),
        )
        places = torch.arange(self.bins, device=raw.device) + _FIRST_BIN
        # Not a product of matrices, which autocast rounds.
        distances = (chances * places).sum(dim=-1)
        stretch = (self.bins - 1 + _FIRST_BIN) * (t.clamp(max=LARGEST_LOG_SIZE).exp() - 1)
        distances = distances + chances[..., -1] * stretch
        middles = cell_corners(rows, columns, raw.device) + 0.5
        cells = torch.cat([middles - distances[..., :2], middles + distances[..., 2:]], dim=-1)
        boxes = cells * constant([input_size[1] / columns, input_size[0] / rows] * 2, raw)
        return boxes.flatten(1, 3), (unit[..., :1] * unit[..., 1:]).flatten(1, 3)
