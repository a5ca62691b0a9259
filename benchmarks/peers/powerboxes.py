"""powerboxes: Rust over NumPy arrays."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import powerboxes
import torch

from benchmarks.machine import cores
from benchmarks.problems import Entry, Iou, Nms, Problem

_DISTANCES = {"box_iou": "iou_distance", "generalized_box_iou": "giou_distance"}


def entries(problem: Problem, threads: int) -> Iterator[Entry]:
    if type(problem) is Iou and problem.op in _DISTANCES:
        serial = _DISTANCES[problem.op]
        # The parallel functions always take every core.
        for name in [serial, f"parallel_{serial}"] if threads >= cores() else [serial]:
            call = partial(getattr(powerboxes, name), problem.boxes1.numpy(), problem.boxes2.numpy())
            yield Entry(call, lambda distance: 1 - torch.as_tensor(distance), name)
    elif type(problem) is Nms:
        yield from (_nms(problem, name) for name in ("nms", "rtree_nms"))


def _nms(problem: Nms, name: str) -> Entry:
    suppress, threshold = getattr(powerboxes, name), problem.threshold
    images = [(image.apart().numpy(), image.scores.double().numpy()) for image in problem.candidates()]
    return Entry(lambda: [suppress(*image, threshold, 0.0) for image in images], problem.restore, name)
