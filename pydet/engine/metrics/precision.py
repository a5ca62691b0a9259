"""Precision-recall curves and the area under them, for many resamples of the pictures at once."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from pydet.engine.metrics.matching import CORRECT, IGNORED, WRONG, Verdicts


class Curve(NamedTuple):
    """The interpolated precision-recall curve of one class at IoU 0.5.

    Attributes:
        recall: The recall values 0, 0.01, ..., 1, as an array `[101]`.
        precision: The highest precision at each of these recall values or above, as an array `[101]`.
    """

    recall: np.ndarray
    precision: np.ndarray


class Envelope(NamedTuple):
    """The recall at each of K correct detections, and the best precision from there on, in R resamples.

    Both are [R,K]. `has_objects` [R] is False for a resample whose average precision is NaN.
    """

    recall: np.ndarray
    precision: np.ndarray
    has_objects: np.ndarray

    def area(self) -> np.ndarray:
        """Average precision with all-point interpolation, [R]."""
        return self._integral(self.recall)

    def mean_at(self, recalls: np.ndarray) -> np.ndarray:
        """Average precision as the mean at these recalls, [R]."""
        return self._integral(np.searchsorted(recalls, self.recall, "right")) / len(recalls)

    def curve(self, recalls: np.ndarray) -> Curve:
        """Of the first resample."""
        return Curve(recalls, np.append(self.precision[0], 0)[np.searchsorted(self.recall[0], recalls)])

    def _integral(self, progress: np.ndarray) -> np.ndarray:
        steps = progress.copy()
        steps[:, 1:] -= progress[:, :-1]
        return np.where(self.has_objects, (steps * self.precision).sum(axis=1), np.nan)


def envelopes(verdicts: Verdicts, draws: np.ndarray) -> Iterator[Envelope]:
    """One for each IoU threshold. `draws` [pictures,R] says how often each resample holds each picture."""
    outcomes, images, wanted = verdicts
    # Most detections are wrong at every threshold, so they are summed only once.
    is_wrong = (outcomes == WRONG).all(axis=0)
    wrong, others = np.flatnonzero(is_wrong), np.flatnonzero(~is_wrong & (outcomes != IGNORED).any(axis=0))
    starts = np.append(0, np.searchsorted(wrong, others))
    sums = embedding_bag(*map(torch.from_numpy, (images[wrong], draws, starts)), mode="sum")
    wrong_before, copies = sums.numpy()[:-1].T.copy(), draws[images[others]].T.copy()
    objects = draws[wanted].sum(axis=0)
    for outcome in outcomes[:, others]:
        hits = np.flatnonzero(outcome == CORRECT)
        correct = copies.take(hits, axis=1).cumsum(axis=1)
        judged = (wrong_before + copies * (outcome != IGNORED)).cumsum(axis=1).take(hits, axis=1)
        precision = correct / np.maximum(judged, 1)
        best = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        yield Envelope(correct / np.maximum(objects, 1)[:, None], best, objects > 0)
