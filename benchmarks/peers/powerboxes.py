"""powerboxes: Rust over NumPy arrays."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import numpy as np
import powerboxes
import torch
from torch import Tensor

from benchmarks.machine import cores
from benchmarks.problems import Entry, Iou, Nms, Problem, RotatedIou, RotatedNms

_DISTANCES = {"box_iou": "iou_distance", "generalized_box_iou": "giou_distance"}


def entries(problem: Problem, threads: int) -> Iterator[Entry]:
    if type(problem) is Iou and problem.op in _DISTANCES:
        yield from _iou(_DISTANCES[problem.op], problem.boxes1.numpy(), problem.boxes2.numpy(), threads)
    elif type(problem) is RotatedIou:
        yield from _iou(
            "rotated_iou_distance", _clockwise(problem.boxes1), _clockwise(problem.boxes2), threads
        )
    elif type(problem) is Nms:
        yield from (_nms(problem, name) for name in ("nms", "rtree_nms"))
    elif type(problem) is RotatedNms:
        arguments = _clockwise(problem.boxes), problem.scores.double().numpy(), problem.threshold, 0.0
        for name in ("rotated_nms", "rtree_rotated_nms"):
            call = partial(getattr(powerboxes, name), *arguments)
            yield Entry(call, lambda kept: torch.as_tensor(kept).long(), name)


def _clockwise(boxes: Tensor) -> np.ndarray:
    return boxes.numpy() * np.array([1.0, 1, 1, 1, -1])


def _iou(serial: str, boxes1: np.ndarray, boxes2: np.ndarray, threads: int) -> Iterator[Entry]:
    # The parallel functions always take every core.
    for name in [serial, f"parallel_{serial}"] if threads >= cores() else [serial]:
        call = partial(getattr(powerboxes, name), boxes1, boxes2)
        yield Entry(call, lambda distance: 1 - torch.as_tensor(distance), name)


def _nms(problem: Nms, name: str) -> Entry:
    suppress, threshold = getattr(powerboxes, name), problem.threshold
    images = [(image.apart().numpy(), image.scores.double().numpy()) for image in problem.candidates()]
    return Entry(lambda: [suppress(*image, threshold, 0.0) for image in images], problem.restore, name)
