"""supervision's non-maximum merging. It only lists the groups, so taking their means is not timed."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

import supervision as sv
import torch
from torch import Tensor

from benchmarks.problems import Entry, Merge, Problem


def entries(problem: Problem, threads: int) -> Iterator[Entry]:
    if type(problem) is Merge:
        rows = torch.cat([problem.boxes, problem.scores[:, None]], 1).numpy()
        yield Entry(lambda: sv.box_non_max_merge(rows, problem.threshold), partial(_means, problem))


def _means(problem: Merge, groups: list[list[int]]) -> Tensor:
    owners = torch.empty(len(problem.boxes), dtype=torch.int64)
    for place, group in enumerate(groups):
        owners[group] = place
    return problem.weighted_means(owners, len(groups))
