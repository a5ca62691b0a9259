"""Why detections are wrong, as TIDE (Bolya et al., 2020) defines it, and which classes are confused."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from pydet.engine.metrics.matching import FOREGROUND_IOU, UNMATCHED, assign, overlapping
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


def diagnose(objects: np.ndarray, detections: np.ndarray) -> Diagnosis:
    pairs, ignored = overlapping(objects, detections, BACKGROUND_IOU, any_class=True), is_ignored(objects)
    matches = assign(pairs[pairs["same_class"] & (pairs["iou"] >= FOREGROUND_IOU)], objects, detections)
    is_matched = matches != UNMATCHED
    verdicts = np.full(len(detections), "background")
    verdicts[is_matched] = np.where(ignored[matches[is_matched]], "ignored", "correct")
    fates = np.full(len(objects), "missed", verdicts.dtype)
    fates[matches[is_matched]] = "found"
    fates[ignored] = "ignored"

    pairs = pairs[~is_matched[pairs["detection"]] & ~objects["crowd"][pairs["object"]]]
    own, other = _nearest(pairs[pairs["same_class"]]), _nearest(pairs[~pairs["same_class"]])
    causes = {  # In TIDE's order: the first that fits a detection counts.
        "position": own[own["iou"] < FOREGROUND_IOU],
        "class": other[other["iou"] >= FOREGROUND_IOU],
        "duplicate": own,
        "both": other,
    }
    for kind, cause in causes.items():
        cause = cause[verdicts[cause["detection"]] == "background"]
        verdicts[cause["detection"]] = kind
        if kind in ("position", "class"):
            fates[cause["object"][fates[cause["object"]] == "missed"]] = kind

    is_free = (fates != "found") & ~ignored
    mistaken = assign(pairs[(pairs["iou"] >= FOREGROUND_IOU) & is_free[pairs["object"]]], objects, detections)
    partners = np.where(is_matched, matches, mistaken)[verdicts != "ignored"]
    return Diagnosis(
        verdicts, fates, _confusion(objects, detections["label"][verdicts != "ignored"], partners)
    )


def _nearest(pairs: np.ndarray) -> np.ndarray:
    """Each detection's pair with the highest IoU."""
    pairs = pairs[np.argsort(-pairs["iou"], kind="stable")]
    return pairs[np.unique(pairs["detection"], return_index=True)[1]]


def _confusion(objects: np.ndarray, predicted: np.ndarray, partners: np.ndarray) -> Counter[tuple[int, int]]:
    true = np.append(objects["label"], NO_CLASS)[partners]  # UNMATCHED is the last place.
    is_alone = ~is_ignored(objects) & ~np.isin(np.arange(len(objects)), partners)
    counts = Counter(zip(true.tolist(), predicted.tolist(), strict=True))
    counts.update((label, NO_CLASS) for label in objects["label"][is_alone].tolist())
    return counts
