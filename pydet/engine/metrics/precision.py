"""Precision-recall curves and the area under them, for many resamples of the pictures at once."""

from typing import NamedTuple

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from pydet.engine.metrics.matching import CORRECT, WRONG, Verdicts


class Curve(NamedTuple):
    """The interpolated precision-recall curve of one class at IoU 0.5.

    Attributes:
        recall: The recall values 0, 0.01, ..., 1, as an array `[101]`.
        precision: The highest precision at each of these recall values or above, as an array `[101]`.
    """

    recall: np.ndarray
    precision: np.ndarray


class Envelope(NamedTuple):
    """The recall at K points of a curve, and the best precision from there on.

    Both are [T,K,R], for T thresholds of IoU and R resamples. A resample that lacks objects, as
    `has_objects` [R] tells, has NaN as its average precision.
    """

    recall: np.ndarray
    precision: np.ndarray
    has_objects: np.ndarray

    def area(self) -> np.ndarray:
        """Average precision with all-point interpolation, [T,R]."""
        return self._integral(self.recall)

    def mean_at(self, recalls: np.ndarray) -> np.ndarray:
        """Average precision as the mean at these evenly spaced recalls from 0 to 1, [T,R]."""
        nearest = np.rint(self.recall * (len(recalls) - 1))
        reached = nearest + (self.recall >= recalls.take(nearest.astype(np.intp)))
        return self._integral(reached) / len(recalls)

    def curve(self, recalls: np.ndarray) -> Curve:
        """Of the first threshold and resample."""
        places = np.searchsorted(self.recall[0, :, 0], recalls)
        return Curve(recalls, np.append(self.precision[0, :, 0], 0)[places])

    def _integral(self, progress: np.ndarray) -> np.ndarray:
        steps = progress.copy()
        steps[:, 1:] -= progress[:, :-1]
        return np.where(self.has_objects, np.einsum("tkr,tkr->tr", steps, self.precision), np.nan)


def envelope(verdicts: Verdicts, draws: np.ndarray, most_points: int | None = None) -> Envelope:
    """The curve has a point for each correct detection, unless these are more than `most_points`.

    Args:
        draws: How often each resample holds each picture, [pictures,R].
    """
    is_correct, is_wrong = verdicts.outcomes == CORRECT, verdicts.outcomes == WRONG
    ends = 1 + np.flatnonzero(is_correct.any(axis=0))
    if most_points and len(ends) > most_points:
        ends = ends[np.arange(1, most_points + 1) * len(ends) // most_points - 1]
    weights = torch.from_numpy(draws)

    def up_to_each_point(chosen: np.ndarray) -> np.ndarray:
        """How many of the detections [T,D] each resample holds, [T,K,R]. float32 sums them fastest."""
        places, length = np.flatnonzero(chosen), chosen.shape[1]
        starts = np.searchsorted(places, length * np.arange(len(chosen))[:, None] + np.append(0, ends))
        images, offsets = torch.from_numpy(verdicts.images[places % length]), torch.from_numpy(starts.ravel())
        between = embedding_bag(images, weights.float(), offsets, mode="sum").view(*starts.shape, -1)
        return between[:, :-1].cumsum(dim=1, dtype=weights.dtype).numpy()

    always_wrong = is_wrong.all(axis=0, keepdims=True)  # Most are, and they need only one sum.
    correct = up_to_each_point(is_correct)
    wrong = up_to_each_point(always_wrong) + up_to_each_point(is_wrong & ~always_wrong)
    precision, objects = correct / np.maximum(correct + wrong, 1), draws[verdicts.wanted].sum(axis=0)
    best = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
    return Envelope(correct / np.maximum(objects, 1), best, objects > 0)
