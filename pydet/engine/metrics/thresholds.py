"""Precision, recall and F1 at IoU 0.5, as functions of the confidence threshold."""

from dataclasses import astuple, dataclass

import numpy as np

from pydet.engine.metrics.matching import UNMATCHED, Matching
from pydet.engine.metrics.records import group_by, is_ignored

LEAST_OBJECTS = 50
"""With fewer, the best threshold of a class is mostly chance, and does worse on new pictures."""


@dataclass(frozen=True)
class Counts:
    """Of one class or of all. `correct` and `wrong` count the detections above each threshold.

    A figure with nothing to divide by is NaN.
    """

    objects: int
    correct: np.ndarray
    wrong: np.ndarray

    @property
    def precision(self) -> np.ndarray:
        return _ratio(self.correct, self.correct + self.wrong)

    @property
    def recall(self) -> np.ndarray:
        return _ratio(self.correct, self.objects)

    @property
    def f1(self) -> np.ndarray:
        return _ratio(2 * self.correct, self.correct + self.wrong + self.objects)

    @property
    def best(self) -> int | None:
        """The index of the highest F1. Among ties it is the middle one, which is safest on new pictures."""
        if not self.correct.any():
            return None
        places = np.flatnonzero(self.f1 == self.f1.max())
        return int(places[len(places) // 2])

    def own_place(self, common: int) -> int | None:
        """`best`, if it is better than the index that all classes share, and rests on enough objects."""
        if self.objects < LEAST_OBJECTS or self.best is None:
            return None
        return self.best if self.f1[self.best] > self.f1[common] else None


def thresholds_from(conf: float) -> np.ndarray:
    """The thresholds to test: `conf`, below which there are no detections, and each 0.01 above it."""
    hundredths = np.arange(100) / 100
    return np.append(conf, hundredths[hundredths > conf])


def thresholds_passed(detections: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    """The number of thresholds that each score exceeds. They are compared in float32, as in `predict`."""
    return np.searchsorted(thresholds.astype(np.float32), detections["score"].astype(np.float32))


def count(matching: Matching, thresholds: np.ndarray) -> tuple[Counts, dict[int, Counts]]:
    """For all the labels that were matched together, and for each of them."""
    objects, detections, matches, _ = matching
    passed = thresholds_passed(detections, thresholds)
    is_wrong = matches == UNMATCHED
    is_correct = np.isin(matches, np.flatnonzero(~is_ignored(objects)))

    def above(chosen: np.ndarray) -> np.ndarray:
        histogram = np.bincount(passed[chosen], minlength=1 + len(thresholds))
        return histogram.sum() - histogram.cumsum()[:-1]

    by_label, rows_of = {}, group_by(detections, "label")
    for label, verdicts in matching.verdicts.items():
        rows = rows_of[label]
        wanted = len(verdicts["all"].wanted)
        by_label[label] = Counts(wanted, above(rows[is_correct[rows]]), above(rows[is_wrong[rows]]))
    return Counts(*map(sum, zip(*map(astuple, by_label.values()), strict=True))), by_label


def _ratio(part: np.ndarray, whole: np.ndarray | int) -> np.ndarray:
    with np.errstate(invalid="ignore"):
        return part / whole
