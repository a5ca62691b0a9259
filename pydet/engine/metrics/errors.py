"""Why detections are wrong, as TIDE (Bolya et al., 2020) defines it, and which classes are confused."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from pydet.engine.metrics.matching import FOREGROUND_IOU, UNMATCHED, assign, by_preference
from pydet.engine.metrics.overlaps import coco_iou, overlapping
from pydet.engine.metrics.records import is_ignored

BACKGROUND_IOU = 0.1
NO_CLASS = -1

DETECTION_ERRORS = ("class", "position", "both", "duplicate", "background")
ERRORS = (*DETECTION_ERRORS, "missed")


class Diagnosis(NamedTuple):
    """What became of the detections above one threshold, and of the objects.

    Attributes:
        detections: For each "correct", "ignored", or one of DETECTION_ERRORS.
        objects: For each "found", "ignored", "missed", or "class" or "position" if that error stands for it.
        confusion: Counts by (true label, predicted label). Each object and each detection is there once.
    """

    detections: np.ndarray
    objects: np.ndarray
    confusion: Counter[tuple[int, int]]


def diagnose(objects: np.ndarray, detections: np.ndarray, matches: np.ndarray) -> Diagnosis:
    """`matches` has the row of each detection's object, or UNMATCHED."""
    ignored, is_matched = is_ignored(objects), matches != UNMATCHED
    verdicts = np.full(len(detections), "background")
    verdicts[is_matched] = np.where(ignored[matches[is_matched]], "ignored", "correct")
    fates = np.full(len(objects), "missed", verdicts.dtype)
    fates[matches[is_matched]] = "found"
    fates[ignored] = "ignored"

    unmatched = np.flatnonzero(~is_matched)
    (pairs,) = overlapping(objects, detections[unmatched], BACKGROUND_IOU, coco_iou)
    pairs = pairs._replace(detection=unmatched[pairs.detection]).select(~objects["crowd"][pairs.object])
    same_class = detections["label"][pairs.detection] == objects["label"][pairs.object]
    own, other = pairs.select(same_class).nearest(), pairs.select(~same_class).nearest()
    causes = {  # In TIDE's order: the first that fits a detection counts.
        "position": own.select(own.iou < FOREGROUND_IOU),
        "class": other.select(other.iou >= FOREGROUND_IOU),
        "duplicate": own,
        "both": other,
    }
    for kind, cause in causes.items():
        cause = cause.select(verdicts[cause.detection] == "background")
        verdicts[cause.detection] = kind
        if kind in ("position", "class"):
            fates[cause.object[fates[cause.object] == "missed"]] = kind

    is_free = (fates != "found") & ~ignored
    pairs = by_preference(pairs.select(is_free[pairs.object]), detections["score"])
    mistaken = pairs.select(assign(pairs, objects["crowd"], [FOREGROUND_IOU])[0])
    partners, counted = matches.copy(), verdicts != "ignored"
    partners[mistaken.detection] = mistaken.object
    return Diagnosis(verdicts, fates, _confusion(objects, detections["label"][counted], partners[counted]))


def _confusion(objects: np.ndarray, predicted: np.ndarray, partners: np.ndarray) -> Counter[tuple[int, int]]:
    true = np.append(objects["label"], NO_CLASS)[partners]  # UNMATCHED is the last place.
    is_alone = ~is_ignored(objects) & ~np.isin(np.arange(len(objects)), partners)
    counts = Counter(zip(true.tolist(), predicted.tolist(), strict=True))
    counts.update((label, NO_CLASS) for label in objects["label"][is_alone].tolist())
    return counts
