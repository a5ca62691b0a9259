"""The metrics of a whole dataset."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from pydet.data.dataset import Dataset
from pydet.engine.metrics import coco, voc
from pydet.engine.metrics.records import group_by, is_ignored

FIGURES = (*coco.FIGURES, *voc.FIGURES)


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
        split: The name of the split that was evaluated, or None if it was not a named split.
        left_out: The number of pictures that were not evaluated because the model was trained on them.
        report: The path of the HTML report, if one was written.
    """

    figures: dict[str, float]
    images: int
    objects: dict[str, int] = field(repr=False)
    by_class: dict[str, dict[str, float]] = field(repr=False)
    curves: dict[str, coco.Curve] = field(repr=False)
    split: str | None = None
    left_out: int = 0
    report: Path | None = None

    def __getitem__(self, name: str) -> float:
        return self.figures[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.figures)

    def __len__(self) -> int:
        return len(self.figures)

    def as_json(self) -> dict[str, Any]:
        """Returns everything except the curves as a dict for JSON. An undefined AP or AR is None."""
        undefined = dict.fromkeys(FIGURES)
        by_class = {
            name: {**undefined, **figures, "objects": self.objects[name]}
            for name, figures in self.by_class.items()
        }
        scored = {"images": self.images, "split": self.split, "left_out": self.left_out}
        scored |= {"report": str(self.report)} if self.report else {}
        return {**undefined, **self.figures, **scored, "by_class": by_class}


def score(
    objects: np.ndarray,
    detections: np.ndarray,
    names: Mapping[int, str],
    images: int,
    measured: Iterable[tuple[str, float]] = (),
) -> Scores:
    """Scores the rows of each label in `names`. `measured` holds a detector's own values, by name."""
    objects_of, detections_of = group_by(objects, "label"), group_by(detections, "label")
    counts, by_class, curves = {}, {}, {}
    is_crowded = np.bincount(objects["image"], minlength=1).max() > coco.MOST_DETECTIONS
    for label, name in names.items():
        truth, found = objects[objects_of.get(label, [])], detections[detections_of.get(label, [])]
        if count := int(np.count_nonzero(~is_ignored(truth))):
            figures, curves[name] = coco.coco_figures(truth, found, bool(is_crowded))
            counts[name], by_class[name] = count, figures | voc.voc_figures(truth, found)
    of_classes = ((name, row[name]) for name in FIGURES for row in by_class.values() if name in row)
    return Scores(_means(of_classes) | _means(measured), images, counts, by_class, curves)


def _means(values: Iterable[tuple[str, float]]) -> dict[str, float]:
    by_name = defaultdict(list)
    for name, value in values:
        if np.isfinite(value):
            by_name[name].append(value)
    return {name: fmean(numbers) for name, numbers in by_name.items()}


class Evaluation(NamedTuple):
    """Scores with all that they were made from, so that a report need not run the model again.

    Attributes:
        objects, detections: Rows, whose images index `dataset`.
        names: Of the labels that were scored.
        conf: The detections are those above it.
    """

    scores: Scores
    dataset: Dataset
    objects: np.ndarray
    detections: np.ndarray
    names: dict[int, str]
    conf: float
