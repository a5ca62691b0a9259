"""torch.compile over torchvision's Python functions, for fixed shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torchvision.ops as tv
from torch import Tensor

from benchmarks.problems import Entry, Iou, Match, Problem


def entries(problem: Problem, threads: int) -> Iterator[Entry]:
    if isinstance(problem, Iou):
        # Buffers donated to the backward pass would allow it to run only once.
        with torch._functorch.config.patch(donated_buffer=False):
            entry = problem.entry(_compiled(getattr(tv, problem.op)))
            entry.call()
        yield entry
    elif type(problem) is Match and problem.promote_best:
        yield Entry(partial(_compiled(_match), problem.truth, problem.anchors, problem.high, problem.low))


def _compiled(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    torch.compiler.reset()  # after a few recompilations it would fall back to eager mode
    return torch.compile(function, dynamic=False, fullgraph=True, options={"compile_threads": 1})


def _match(truth: Tensor, anchors: Tensor, high: float, low: float) -> Tensor:
    """Matching with masks where torchvision indexes, so that it compiles as one graph."""
    iou = tv.box_iou(truth, anchors)
    best, index = iou.max(0)
    promoted = (iou == iou.amax(1, keepdim=True)).any(0)
    return torch.where(promoted | (best >= high), index, torch.where(best < low, -1, -2))
