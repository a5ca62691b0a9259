"""The figures of a whole dataset."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from pydet.engine.metrics import coco, voc
from pydet.engine.metrics.records import group_by, is_ignored

FIGURES = (*coco.FIGURES, *voc.FIGURES)


@dataclass(frozen=True, eq=False)
class Scores(Mapping[str, float]):
    """Reads as a dict of figures: `scores["ap50"]`. A figure that no object defines is absent, never NaN.

    Attributes:
        figures: The means over the classes, and then the detector's own figures.
        images: How many pictures were scored.
        objects: How many objects count, for each class that has any.
        by_class: The figures of each of those classes.
        curves: Recall and precision at IoU 0.5 for each of them.
        split: The name of what was scored, if it is a part of a dataset.
        left_out: How many more pictures it has, which were not scored because the model was trained on them.
        report: The page of the report, if one was written.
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
        """All but the curves, with None for each figure that no object defines."""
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
