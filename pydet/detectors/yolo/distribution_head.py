"""An anchor-free head that predicts a distribution for each edge of a box (Li et al., 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pydet.detectors.yolo.decoding import LARGEST_LOG_SIZE, Head, cell_corners
from pydet.nn.constants import constant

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

    A cell has one slot, whose anchor is not used. The box loss alone trains the bins: the paper's
    distribution focal loss gave no further gain.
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
