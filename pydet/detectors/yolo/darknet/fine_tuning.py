"""Gives a darknet model other classes."""

from collections.abc import Sequence
from copy import deepcopy

import torch
from torch import Tensor

from pydet.data.classes import find_classes
from pydet.detectors.yolo.darknet.architecture import Architecture
from pydet.detectors.yolo.darknet.cfg import Section
from pydet.nn import ConvBlock


def sections_with_classes(architecture: Architecture, count: int) -> list[Section]:
    """The cfg with the two edits that darknet's users make by hand: `classes`, and `filters` before it."""
    sections = deepcopy(architecture.sections)
    layers = sections[1:]
    for index, head in architecture.heads.items():
        predictor = architecture.layers[index - 1].module
        if not (isinstance(predictor, ConvBlock) and predictor.conv.groups == 1):
            raise layers[index].error("must follow a plain convolution for its classes to be changed")
        layers[index].put("classes", count)
        layers[index - 1].put("filters", len(head.anchors) * (5 + count))
    return sections


def rows_for_classes(rows: Tensor, old: Sequence[str], new: Sequence[str]) -> Tensor:
    """Turns a predictor's [A * (5 + old), ...] into [A * (5 + new), ...].

    The box, Pc and each class that stays keep their rows. A new class starts as the mean of the old ones.
    """
    by_anchor = rows.unflatten(0, (-1, 5 + len(old)))
    with_mean = torch.cat([by_anchor, by_anchor[:, 5:].mean(dim=1, keepdim=True)], dim=1)
    class_rows = [-1 if label is None else 5 + label for label in find_classes(old, new)]
    return with_mean[:, [*range(5), *class_rows]].flatten(0, 1)
