"""Scores two models on the same pictures, and tells whether their difference could be chance."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydet import defaults
from pydet.data.dataset import Dataset
from pydet.data.sequences import as_dataset
from pydet.data.splits import Scoring, Whole, for_scoring, new_photos
from pydet.engine.metrics.evaluation import evaluate_as_given, warn_of_leaks
from pydet.engine.metrics.intervals import estimate
from pydet.engine.metrics.scores import Scores
from pydet.errors import InputError
from pydet.inference.limits import check_limits
from pydet.inference.predictor import Predictor


@dataclass(frozen=True)
class Difference:
    """How much better the second model is than the first.

    Attributes:
        difference: The second model's AP50:95 minus the first model's.
        interval: The lower and the upper end of its 95% confidence interval.
    """

    difference: float
    interval: tuple[float, float]

    @property
    def could_be_chance(self) -> bool:
        """Whether the interval contains 0, so that these pictures do not show which model is better."""
        return self.interval[0] <= 0 <= self.interval[1]

    def as_json(self) -> dict[str, Any]:
        """Returns the difference, the interval and `could_be_chance` as a dict for JSON."""
        return {
            "difference": self.difference,
            "interval": list(self.interval),
            "could_be_chance": self.could_be_chance,
        }


@dataclass(frozen=True)
class Comparison(Difference):
    """The result of `compare`: the `Difference` of the means over the classes, and more.

    Attributes:
        by_class: The difference for each class that has objects, by class name.
        first, second: The scores of the two models.
    """

    by_class: dict[str, Difference] = field(repr=False)
    first: Scores = field(repr=False)
    second: Scores = field(repr=False)

    def as_json(self) -> dict[str, Any]:
        """Returns everything as a dict for JSON."""
        return super().as_json() | {
            "images": self.first.images,
            "split": self.first.split,
            "left_out": self.first.left_out,
            "by_class": {name: own.as_json() for name, own in self.by_class.items()},
            "first": self.first.as_json(),
            "second": self.second.as_json(),
        }


def compare(
    first: Predictor,
    second: Predictor,
    data: Sequence[Any],
    *,
    split: str | None = None,
    conf: float = defaults.VAL_CONF,
    iou: float | None = None,
    max_det: int | None = None,
    size: int | tuple[int, int] | None = None,
    batch: int = 1,
    agnostic: bool = False,
    tile: int | tuple[int, int] | None = None,
    progress: Callable[[float], None] | None = None,
) -> Comparison:
    """Scores two models on the same pictures, and tells whether their difference in AP could be chance.

    The options are those of `evaluate`, and apply to both models.

    Args:
        data: As for `evaluate`, but a picture that either model was trained on is always left out. The labels
            of samples without class names index the first model's classes.

    Raises:
        InputError: If no picture with objects is left, or a model predicts only keypoints.
    """
    check_limits(conf, iou, max_det, batch)
    dataset, left_out = new_to_both(first, second, as_dataset(data, first.classes), split)
    if left_out:
        warnings.warn(f"{left_out} pictures that a model was trained on are not scored", stacklevel=2)
    limits = {"iou": iou, "max_det": max_det, "size": size, "agnostic": agnostic, "tile": tile}
    return compare_as_given(first, second, dataset, left_out, progress, conf=conf, batch=batch, **limits)


def new_to_both(first: Predictor, second: Predictor, data: Whole | Dataset, split: str | None) -> Scoring:
    if not (first.finds_boxes and second.finds_boxes):
        raise InputError("a comparison needs models that predict boxes, but one predicts only keypoints")
    offered = for_scoring(data, split, ()).data
    new = offered.subset(new_photos(offered, {*(first.trained_on or ()), *(second.trained_on or ())}))
    left_out = len(offered) - len(new)
    if not new.has_objects:
        where = f"the {offered.split} split" if offered.split else "the dataset"
        besides = f" but in the {left_out} pictures that a model was trained on" if left_out else ""
        raise InputError(f"{where} has no labelled objects{besides}; choose other pictures or another split")
    for model in first, second:
        warn_of_leaks(model, new, is_chosen=bool(new.split))
    return Scoring(new, left_out)


def compare_as_given(
    first: Predictor,
    second: Predictor,
    dataset: Dataset,
    left_out: int,
    progress: Callable[[float], None] | None,
    **limits: Any,
) -> Comparison:
    def scored(model: Predictor, done: float) -> Scores:
        show = progress and (lambda own: progress(done + own / 2))
        return evaluate_as_given(model, dataset, left_out, progress=show, **limits).scores

    return compared(scored(first, 0), scored(second, 0.5))


def compared(first: Scores, second: Scores) -> Comparison:
    """Both are of the same pictures. What is hard for both models cancels out in each resample."""

    def difference(class_name: str | None) -> tuple[float, tuple[float, float]]:
        before, after = (scores.estimate("ap", class_name) for scores in (first, second))
        moves = second.bootstrap.deviations("ap", class_name) - first.bootstrap.deviations("ap", class_name)
        return estimate(after.value - before.value, moves, before.images, lowest=-1.0)[:2]

    by_class = {name: Difference(*difference(name)) for name in first.by_class if name in second.by_class}
    return Comparison(*difference(None), by_class, first, second)
