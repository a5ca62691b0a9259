"""The time that `predict` takes for a picture file, split into its phases."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from time import perf_counter
from unittest.mock import patch

from torch.profiler import record_function

from pydet.inference.predictor import Predictor
from pydet.media.images import read_image

PHASES = ("reading", "proposals", "network", "post-processing")
_MARKED = ("proposals", "post-processing")


def seconds_a_picture(model: Predictor, pictures: Sequence[Path], budget: float) -> dict[str, float]:
    """Passes over the pictures for `budget` seconds, at least once, and gives the means of the median pass.

    `predict` keeps no proposals, so each pass searches anew.
    """
    model.predict(pictures)  # An optimized model prepares each shape on first use.
    deadline = perf_counter() + budget
    passes = [_one_pass(model, pictures)]
    while perf_counter() < deadline:
        passes.append(_one_pass(model, pictures))
    median = sorted(passes, key=lambda seconds: seconds["total"])[len(passes) // 2]
    return {phase: seconds / len(pictures) for phase, seconds in median.items()}


def _one_pass(model: Predictor, pictures: Sequence[Path]) -> dict[str, float]:
    """The network's time is what the other phases leave, so it includes resizing and cropping."""
    seconds = dict.fromkeys(PHASES, 0.0)
    with _marks_timed_into(seconds):
        start = perf_counter()
        for path in pictures:
            opened = perf_counter()
            image = read_image(path)
            seconds["reading"] += perf_counter() - opened
            model.predict(image)
        total = perf_counter() - start
    return seconds | {"network": total - sum(seconds.values()), "total": total}


@contextmanager
def _marks_timed_into(seconds: dict[str, float]) -> Iterator[None]:
    """Turns the detectors' profiler marks into stopwatches. The profiler itself would slow every operator."""
    starts: list[float] = []

    def enter(mark: record_function) -> record_function:
        if mark.name in _MARKED:
            starts.append(perf_counter())
        return mark

    def leave(mark: record_function, *_error: object) -> None:
        if mark.name in _MARKED:
            start = starts.pop()
            if not starts:  # A mark inside another belongs to the outer one.
                seconds[mark.name] += perf_counter() - start

    with patch.multiple(record_function, __enter__=enter, __exit__=leave):
        yield
