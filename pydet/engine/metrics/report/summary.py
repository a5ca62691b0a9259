"""All that a report says, as values that JSON can hold. docs/evaluation.md describes them."""

import math
import os
from collections import Counter
from typing import Any

import numpy as np

from pydet import __version__, defaults
from pydet.data.dataset import Dataset
from pydet.engine.metrics.errors import DETECTION_ERRORS, ERRORS, Diagnosis, diagnose
from pydet.engine.metrics.scores import Evaluation
from pydet.engine.metrics.thresholds import Counts, count, thresholds_from, thresholds_passed

Summary = dict[str, Any]

_WORST_PICTURES = 12
_FIGURES = ("precision", "recall", "f1")


def summarise(evaluation: Evaluation) -> Summary:
    """The contents of a report. As in the scores, detections of classes not in the dataset are left out."""
    names, (objects, detections, matches, _) = evaluation.names, evaluation.matching
    thresholds = thresholds_from(evaluation.conf)
    total, of_label = count(evaluation.matching, thresholds)

    place = int(np.abs(thresholds - defaults.CONF).argmin()) if total.best is None else total.best
    kept = np.isin(detections["label"], list(names)) & (thresholds_passed(detections, thresholds) > place)
    detections = detections[kept]
    diagnosis = diagnose(objects, detections, matches[kept])
    is_wrong, is_missed = np.isin(diagnosis.detections, DETECTION_ERRORS), diagnosis.objects == "missed"
    errors = Counter(zip(detections["label"].tolist(), diagnosis.detections.tolist(), strict=True))
    errors.update((label, "missed") for label in objects["label"][is_missed].tolist())

    by_class = {
        name: _described(of_label[label], thresholds, place, {kind: errors[label, kind] for kind in ERRORS})
        for label, name in names.items()
    }
    by_kind = {kind: sum(errors[label, kind] for label in names) for kind in ERRORS}
    own_places = {name: of_label[label].own_place(place) for label, name in names.items()}
    return {
        "version": __version__,
        "scores": evaluation.scores.as_json(),
        "conf": float(thresholds[place]),
        "class_conf": {name: float(thresholds[own]) for name, own in own_places.items() if own is not None},
        "thresholds": thresholds.tolist(),
        "all": _described(total, thresholds, place, by_kind),
        "by_class": by_class,
        "confusion": [
            {"truth": names.get(true), "predicted": names.get(predicted), "count": number}
            for (true, predicted), number in diagnosis.confusion.most_common()
        ],
        "worst": [
            _picture(evaluation, detections, diagnosis, image, number)
            for image, number in _worst(detections[is_wrong], objects[is_missed])
        ],
    }


def _described(counts: Counts, thresholds: np.ndarray, place: int, errors: dict[str, int]) -> Summary:
    curves = {name: _numbers(getattr(counts, name)) for name in _FIGURES}

    def at(place: int) -> Summary:
        return {
            "conf": float(thresholds[place]),
            "correct": int(counts.correct[place]),
            "wrong": int(counts.wrong[place]),
            **{name: curve[place] for name, curve in curves.items()},
        }

    best = None if counts.best is None else at(counts.best)
    return {"objects": counts.objects, **at(place), "errors": errors, "best": best, "curves": curves}


def _numbers(values: np.ndarray) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.round(4).tolist()]


def _worst(wrong: np.ndarray, missed: np.ndarray) -> list[tuple[int, int]]:
    """Pictures and their numbers of errors. Among equals, sure errors lead: they hint at bad labels."""
    numbers = np.bincount(np.concatenate([wrong["image"], missed["image"]]))
    confidence = np.bincount(wrong["image"], wrong["score"], len(numbers))
    images = np.lexsort((-confidence, -numbers))[:_WORST_PICTURES].tolist()
    return [(image, int(numbers[image])) for image in images if numbers[image]]


def _picture(
    evaluation: Evaluation, detections: np.ndarray, diagnosis: Diagnosis, image: int, errors: int
) -> Summary:
    def listed(rows: np.ndarray, outcomes: np.ndarray) -> list[Summary]:
        here = rows["image"] == image
        return [
            {
                "class": evaluation.names[int(row["label"])],
                "box": row["box"].round(1).tolist(),
                **({"score": round(float(row["score"]), 4)} if "score" in row.dtype.names else {}),
                "outcome": outcome,
            }
            for row, outcome in zip(rows[here], outcomes[here].tolist(), strict=True)
        ]

    return {
        "image": _name(evaluation.dataset, image),
        "index": image,
        "errors": errors,
        "objects": listed(evaluation.matching.objects, diagnosis.objects),
        "detections": listed(detections, diagnosis.detections),
    }


def _name(dataset: Dataset, index: int) -> str:
    """Its file, or else its place in the user's own sequence."""
    if isinstance(source := dataset[index].image, str | os.PathLike):
        return os.fsdecode(source)
    return f"sample {dataset.known_identities[index].name if dataset.known_identities else index}"
