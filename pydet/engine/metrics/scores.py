"""The metrics of a whole dataset."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from pydet.data.dataset import Dataset
from pydet.engine.metrics.figures import AVERAGE_PRECISIONS, FIGURES, class_figures
from pydet.engine.metrics.intervals import Bootstrap, Estimate, estimate
from pydet.engine.metrics.matching import Matching
from pydet.engine.metrics.precision import Curve


@dataclass(frozen=True, eq=False)
class Scores(Mapping[str, float]):
    """The result of `evaluate`. You can read it like a dict of metrics, as in `scores["ap50"]`.

    AP and AR range from 0 to 1. An undefined metric, such as `ap_small` for a dataset without small objects,
    is missing from the dict. It is never NaN.

    Attributes:
        figures: The metrics by name. These are AP and AR as means over the classes, and then any metrics that
            are specific to the detector.
        images: The number of pictures that were evaluated.
        objects: The number of objects in each class that has any, without crowds and difficult objects.
        by_class: The metrics of each of these classes, by class name.
        curves: The precision-recall curve at IoU 0.5 of each of these classes, by class name.
        bootstrap: What `estimate` computes the intervals from.
        split: The name of the split that was evaluated, or None if it was not a named split.
        left_out: The number of pictures that were not evaluated because the model was trained on them.
        report: The path of the HTML report, if one was written.
    """

    figures: dict[str, float]
    images: int
    objects: dict[str, int] = field(repr=False)
    by_class: dict[str, dict[str, float]] = field(repr=False)
    curves: dict[str, Curve] = field(repr=False)
    bootstrap: Bootstrap = field(repr=False)
    split: str | None = None
    left_out: int = 0
    report: Path | None = None

    def __getitem__(self, name: str) -> float:
        return self.figures[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.figures)

    def __len__(self) -> int:
        return len(self.figures)

    def estimate(self, name: str = "ap", class_name: str | None = None) -> Estimate:
        """Returns an average precision with its 95% interval. The first call computes all the intervals.

        Args:
            name: A metric such as "ap", "ap50", "ap_small" or "voc_ap".
            class_name: One class, in place of the mean over the classes.

        Raises:
            KeyError: If the metric is undefined, or is not an average precision.
        """
        value = self[name] if class_name is None else self.by_class[class_name][name]
        images = self.bootstrap.images_with(name, class_name)
        return estimate(value, self.bootstrap.deviations(name, class_name), images, lowest=0.0)

    def as_json(self) -> dict[str, Any]:
        """Returns everything except the curves as a dict for JSON. An undefined AP or AR is None."""

        def described(figures: Mapping[str, float], class_name: str | None) -> dict[str, Any]:
            defined = [name for name in AVERAGE_PRECISIONS if name in figures]
            intervals = {name: list(self.estimate(name, class_name).interval) for name in defined}
            return {**dict.fromkeys(FIGURES), **figures, "intervals": intervals}

        by_class = {
            name: described(row, name)
            | {"objects": self.objects[name], "images": self.estimate("ap", name).images}
            for name, row in self.by_class.items()
        }
        scored = {"images": self.images, "split": self.split, "left_out": self.left_out}
        scored |= {"report": str(self.report)} if self.report else {}
        return {**described(self.figures, None), **scored, "by_class": by_class}


def score(
    matching: Matching, names: Mapping[int, str], images: int, measured: Iterable[tuple[str, float]] = ()
) -> Scores:
    """`names` has the labels that were matched. `measured` holds a detector's own values, by name."""
    judged = {names[label]: own for label, own in matching.verdicts.items() if len(own["all"].wanted)}
    counts, by_class, curves = {}, {}, {}
    for name, verdicts in judged.items():
        counts[name] = len(verdicts["all"].wanted)
        by_class[name], curves[name] = class_figures(verdicts, images)
    of_classes = ((name, row[name]) for name in FIGURES for row in by_class.values() if name in row)
    figures = _means(of_classes) | _means(measured)
    return Scores(figures, images, counts, by_class, curves, Bootstrap(judged, images))


def _means(values: Iterable[tuple[str, float]]) -> dict[str, float]:
    by_name = defaultdict(list)
    for name, value in values:
        if np.isfinite(value):
            by_name[name].append(value)
    return {name: fmean(numbers) for name, numbers in by_name.items()}


class Evaluation(NamedTuple):
    """Scores with all that they were made from, so that a report need not run the model again.

    Attributes:
        matching: The images of its rows index `dataset`.
        names: Of the labels that were scored.
        conf: The detections are those above it.
    """

    scores: Scores
    dataset: Dataset
    matching: Matching
    names: dict[int, str]
    conf: float
