"""How far a score could move on other pictures of the same kind: a bootstrap over the pictures."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from pydet.engine.metrics.figures import AVERAGE_PRECISIONS, average_precisions, envelopes
from pydet.engine.metrics.matching import Verdicts

_SEED = 0
_RESAMPLES = 100  # A standard error needs far fewer than percentiles do.
_POINTS = 32  # A coarse curve moves from one resample to the next as the whole curve does.


class Estimate(NamedTuple):
    """A figure, and how sure it is.

    Attributes:
        value: The figure on the pictures that were scored.
        interval: The lower and the upper end of its 95% confidence interval.
        images: The number of pictures that have objects which count for this figure.
    """

    value: float
    interval: tuple[float, float]
    images: int

    def __str__(self) -> str:
        return "{:.3f} ({:.3f}-{:.3f})".format(self.value, *self.interval)


def estimate(value: float, deviations: np.ndarray, images: int, lowest: float) -> Estimate:
    """Student's interval from the bootstrap's standard error, for a figure from `lowest` to 1.

    The resamples' percentiles would be too narrow for few pictures, and too high for few objects.
    """
    if images < 2:
        return Estimate(value, (lowest, 1.0), images)
    error = math.sqrt(np.nanmean(deviations**2) * images / (images - 1))
    # Pictures that all happen to agree prove little: one of them might have scored quite otherwise.
    margin = _students_t(images - 1) * max(error, 1 / images)
    return Estimate(value, (max(lowest, value - margin), min(1.0, value + margin)), images)


def _students_t(degrees: int) -> float:
    """Its 97.5% quantile, by the first terms of Fisher's series. SciPy takes long to import."""
    return 1.96 + 2.37 / degrees + 2.82 / degrees**2 + 2.56 / degrees**3


@dataclass(frozen=True)
class Bootstrap:
    """The resamples depend only on the dataset, so those of two models are in pairs.

    Attributes:
        verdicts: Of each class that has objects, by its name.
    """

    verdicts: Mapping[str, Mapping[str, Verdicts]]
    images: int

    def deviations(self, name: str, class_name: str | None) -> np.ndarray:
        """How far an AP moves in each resample: of one class, or of the mean of those that it holds."""
        rows = (self._by_class[one] for one in self._classes(class_name))
        values = np.array([row[name] for row in rows if name in row])
        with np.errstate(invalid="ignore"):
            means = np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0)
        return means[1:] - means[0]

    def images_with(self, name: str, class_name: str | None) -> int:
        wanted = [self.verdicts[one][AVERAGE_PRECISIONS[name]].wanted for one in self._classes(class_name)]
        return int(np.count_nonzero(np.bincount(np.concatenate(wanted))))

    def _classes(self, class_name: str | None) -> list[str]:
        return list(self.verdicts) if class_name is None else [class_name]

    @cached_property
    def _by_class(self) -> dict[str, dict[str, np.ndarray]]:
        """The first resample is the dataset itself."""
        random, draws = np.random.default_rng(_SEED), np.ones((self.images, 1 + _RESAMPLES), np.float32)
        for resample in draws.T[1:]:
            resample[:] = np.bincount(random.integers(self.images, size=self.images), minlength=self.images)
        return {
            name: average_precisions(envelopes(own, draws, _POINTS)) for name, own in self.verdicts.items()
        }
