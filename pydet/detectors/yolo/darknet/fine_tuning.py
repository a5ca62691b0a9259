"""Gives a darknet model other classes."""

from copy import deepcopy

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
