"""cython_bbox: the IoU loop of the original Fast R-CNN."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import torch
from cython_bbox import bbox_overlaps

from benchmarks.problems import Entry, Iou, Problem


def entries(problem: Problem, threads: int) -> Iterator[Entry]:
    if type(problem) is Iou and problem.op == "box_iou":
        inclusive = torch.tensor([0, 0, 1, 1])  # it adds 1 to every side
        first, second = ((boxes.double() - inclusive).numpy() for boxes in (problem.boxes1, problem.boxes2))
        yield Entry(partial(bbox_overlaps, first, second))
        yield Entry(partial(bbox_overlaps, second, first), lambda iou: torch.as_tensor(iou).T, "transposed")
