"""Boxes that the caller hands to `predict`, as proposals or as objects to put landmarks on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pydet.errors import InputError
from pydet.media.images import each_source
from pydet.media.sources import Picture, Source
from pydet.structures import Detections
from pydet.structures.boxes import in_corner_format


def with_boxes(images: Source, given: Any, name: str) -> Source:
    """The pictures, each with its boxes or None. `given` is one set of boxes, or a list of sets."""
    if given is None:
        return images
    sources = list(each_source(images))  # type: ignore[arg-type]
    is_one_set = isinstance(given, Detections) or not (_is_set(given[0]) if len(given) else not sources)
    sets = [given] if is_one_set else list(given)
    if len(sets) != len(sources):
        raise InputError(f"there are {len(sources)} images, but {name} for {len(sets)}")
    return [Picture(source, boxes=boxes) for source, boxes in zip(sources, sets, strict=True)]


def as_boxes(given: Any, name: str) -> Tensor:
    """float32 [N,4] on the CPU."""
    boxes = torch.as_tensor(given.boxes if isinstance(given, Detections) else in_corner_format(given))
    boxes = boxes.float().cpu()
    boxes = boxes.view(0, 4) if boxes.shape == (0,) else boxes
    if boxes.ndim != 2 or boxes.shape[1] != 4:
        raise InputError(f"{name} must have shape [N, 4], got {list(boxes.shape)}")
    if not (boxes.isfinite().all() and (boxes[:, 2:] >= boxes[:, :2]).all()):
        raise InputError(f"{name} must be finite, as x1, y1, x2, y2, with no box that ends before it starts")
    return boxes


def _is_set(entry: Any) -> bool:
    """Tells a set of boxes from a single box."""
    if isinstance(entry, Tensor | np.ndarray):
        return entry.ndim > 1 or entry.shape == (0,)
    if isinstance(entry, Sequence):
        return len(entry) == 0 or np.ndim(entry[0]) > 0
    return entry is None or isinstance(entry, Detections)
