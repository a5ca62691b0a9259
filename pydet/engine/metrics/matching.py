"""Which detection found which object. The figures, their intervals and the report all start from here."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from pydet.engine.metrics.overlaps import Pairs, coco_iou, overlapping, voc_iou
from pydet.engine.metrics.records import box_areas, group_by, is_ignored, stable_order

FOREGROUND_IOU = 0.5
IOUS = np.linspace(FOREGROUND_IOU, 0.95, 10).tolist()
SIZES = {"all": (0, np.inf), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}
"""The least and the greatest area."""
MOST_DETECTIONS = 100

UNMATCHED = -1
IGNORED, WRONG, CORRECT = np.arange(3, dtype=np.int8)


class Verdicts(NamedTuple):
    """What one set of rules makes of one class: all that its average precision depends on.

    Attributes:
        outcomes: IGNORED, WRONG or CORRECT for each IoU threshold and detection, best first: [T,D].
        images, ranks: The picture of each detection, and how many of this class are better there, [D].
        wanted: The picture of each object that counts.
    """

    outcomes: np.ndarray
    images: np.ndarray
    ranks: np.ndarray
    wanted: np.ndarray


class Matching(NamedTuple):
    """Better scores choose first, so the matches above any threshold do not depend on those below it.

    Attributes:
        objects, detections: Their rows.
        partners: For each detection the row of its object at IoU 0.5 by COCO's rules, or UNMATCHED.
        verdicts: For each label: COCO's at IOUS under each name in SIZES, and the devkit's under "voc".
    """

    objects: np.ndarray
    detections: np.ndarray
    partners: np.ndarray
    verdicts: dict[int, dict[str, Verdicts]]


def match(objects: np.ndarray, detections: np.ndarray, labels: Iterable[int]) -> Matching:
    """Detections of other labels stay unmatched. Among equal scores, the earlier row is the better."""
    partners, verdicts = np.full(len(detections), UNMATCHED), {}
    objects_of, detections_of = group_by(objects, "label"), group_by(detections, "label")
    is_crowded = np.bincount(objects["image"], minlength=1).max() > MOST_DETECTIONS
    for label in labels:
        columns, rows = objects_of[label], detections_of[label]
        rows = rows[np.argsort(-detections["score"][rows], kind="stable")]
        truth, ranked = objects.take(columns), detections.take(rows)
        coco_pairs, voc_pairs = overlapping(truth, ranked, FOREGROUND_IOU, coco_iou, voc_iou)
        coco, found = _by_coco(truth, ranked, coco_pairs, len(ranked) if is_crowded else MOST_DETECTIONS)
        voc = coco["all"]._replace(outcomes=_voc_outcomes(truth, ranked, voc_pairs)[None])
        verdicts[label] = coco | {"voc": voc}
        partners[rows[found.detection]] = columns[found.object]
    return Matching(objects, detections, partners, verdicts)


def assign(pairs: Pairs, crowd: np.ndarray, ious: Sequence[float]) -> np.ndarray:
    """Goes through the pairs in order, and joins those whose detection and object are still free.

    A detection's pairs must follow each other. A crowd is always free. All thresholds go at once, each as a
    bit of an integer.

    Returns:
        Whether each pair was joined at each of the rising thresholds `ious`, [T,pairs].
    """
    reached = (1 << np.searchsorted(ious, pairs.iou, "right")) - 1
    joined = np.zeros(len(reached), np.int16)
    taken, is_crowd, results = [0] * len(crowd), crowd.tolist(), joined.data
    current = busy = 0
    columns = pairs.detection.data, pairs.object.data, reached.data
    for place, (row, column, bits) in enumerate(zip(*columns, strict=True)):
        if row != current:
            current, busy = row, 0
        if bits := bits & ~(busy | taken[column]):
            results[place] = bits
            busy |= bits
            taken[column] |= 0 if is_crowd[column] else bits
    return (joined & (1 << np.arange(len(ious), dtype=np.int16))[:, None]) > 0


def by_preference(pairs: Pairs, scores: np.ndarray) -> Pairs:
    """COCO's order for `assign`: the best detection first, and for each the object that it overlaps most."""
    return pairs.select(np.lexsort((-pairs.object, -pairs.iou, pairs.detection, -scores[pairs.detection])))


def _by_coco(
    objects: np.ndarray, ranked: np.ndarray, candidates: Pairs, limit: int
) -> tuple[dict[str, Verdicts], Pairs]:
    """The verdicts by size, and the pairs that are joined at IoU 0.5, without the `limit` for a picture."""
    candidates = by_preference(candidates, ranked["score"])
    images, areas = ranked["image"].copy(), box_areas(ranked)
    verdicts, found, ranks = {}, {}, _earlier_alike(images)
    for size, (least, most) in SIZES.items():
        counts = ~is_ignored(objects) & (least <= objects["area"]) & (objects["area"] <= most)
        # An object that does not count is a detection's last choice.
        pairs = candidates.select(np.lexsort((~counts[candidates.object], candidates.detection)))
        joined = assign(pairs, objects["crowd"], IOUS)
        thresholds, places = np.divmod(np.flatnonzero(joined), len(pairs.iou))
        if_joined = np.where(counts[pairs.object], CORRECT, IGNORED)
        outcomes = np.tile(np.where((least <= areas) & (areas <= most), WRONG, IGNORED), (len(IOUS), 1))
        outcomes[thresholds, pairs.detection[places]] = if_joined[places]
        outcomes[:, ranks >= limit] = IGNORED
        verdicts[size] = Verdicts(outcomes, images, ranks, objects["image"][counts])
        found[size] = pairs.select(joined[0])
    return verdicts, found["all"]


def _voc_outcomes(objects: np.ndarray, ranked: np.ndarray, candidates: Pairs) -> np.ndarray:
    """A detection claims the object that it overlaps most, free or not. Only the first claim is correct."""
    claims = candidates.nearest()
    outcomes = np.full(len(ranked), WRONG)
    outcomes[claims.detection[_earlier_alike(claims.object) == 0]] = CORRECT
    outcomes[claims.detection[is_ignored(objects)[claims.object]]] = IGNORED
    return outcomes


def _earlier_alike(values: np.ndarray) -> np.ndarray:
    """For each value, how often it has come before."""
    order = stable_order(values)
    counts = np.empty_like(order)
    counts[order] = np.arange(len(order)) - np.searchsorted(values[order], values[order])
    return counts
