"""lsnms: NMS over an R-tree."""

from __future__ import annotations

from collections.abc import Iterator

import lsnms

from benchmarks.problems import Entry, Nms, Problem


def entries(problem: Problem, threads: int) -> Iterator[Entry]:
    if type(problem) is Nms:
        threshold = problem.threshold
        # It refuses negative coordinates, and a shift is exact only in float64.
        apart = [(image.apart().double(), image.scores.double()) for image in problem.candidates()]
        images = [((boxes - boxes.min()).numpy(), scores.numpy()) for boxes, scores in apart]
        yield Entry(lambda: [lsnms.nms(*image, threshold) for image in images], problem.restore)
