"""The pairs of a detection and an object that overlap, found without a matrix of all pairs."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from pydet import ops
from pydet.engine.metrics.records import stated_boxes

_Measure = Callable[[np.ndarray, np.ndarray], np.ndarray]

_PAIRS_AT_ONCE = 2**17
_WIDEST_PICTURE = 2**20


class Pairs(NamedTuple):
    """For each pair, the row of its detection, the row of its object, and their IoU."""

    detection: np.ndarray
    object: np.ndarray
    iou: np.ndarray

    def select(self, chosen: np.ndarray) -> "Pairs":
        return Pairs(*(column[chosen] for column in self))

    def nearest(self) -> "Pairs":
        """Each detection's pair with the highest IoU. Of equal objects, the first counts."""
        ordered = self.select(np.lexsort((self.object, -self.iou)))
        return ordered.select(np.unique(ordered.detection, return_index=True)[1])


def coco_iou(objects: np.ndarray, detections: np.ndarray) -> np.ndarray:
    """Row by row. With a crowd, the intersection is divided by the detection's own area."""
    found, truth = torch.from_numpy(stated_boxes(detections)), torch.from_numpy(stated_boxes(objects))
    iou = ops.paired_box_iou(found, truth).numpy()
    if (crowd := objects["crowd"]).any():
        iou[crowd] = ops.paired_box_iou(found[crowd], truth[crowd], "first").numpy()
    return iou


def voc_iou(objects: np.ndarray, detections: np.ndarray) -> np.ndarray:
    """Row by row. The devkit's corners name pixels inside the box, so a side is x2 - x1 + 1 long."""
    found, truth = (torch.from_numpy(rows["box"] + np.array([0, 0, 1, 1])) for rows in (detections, objects))
    return ops.paired_box_iou(found, truth).numpy()


def overlapping(
    objects: np.ndarray, detections: np.ndarray, least: float, *measures: _Measure
) -> list[Pairs]:
    """For each measure, the pairs in one picture with an IoU of `least` or more, whatever their classes."""
    parts: list[list[Pairs]] = [[] for _ in measures]
    for rows, columns in _touching(objects, detections):
        truth, found = objects.take(columns), detections.take(rows)
        for measure, own in zip(measures, parts, strict=True):
            iou = measure(truth, found)
            own.append(Pairs(rows, columns, iou).select(iou >= least))
    return [Pairs(*map(np.concatenate, zip(*own, strict=True))) for own in parts]


def _touching(objects: np.ndarray, detections: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Sweep and prune: two boxes overlap along x if one of them starts within the other."""
    columns, (left, top, right, bottom) = _from_left_to_right(objects, detections["image"])
    rows, (x1, y1, x2, y2) = _from_left_to_right(detections, objects["image"])

    def also_along_y(found: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        touches = np.flatnonzero((y1[found] <= bottom[truth]) & (top[truth] <= y2[found]))
        return rows[found[touches]], columns[truth[touches]]

    for truth, found in _within(left, right, x1):
        yield also_along_y(found, truth)
    for found, truth in _within(np.nextafter(x1, np.inf), x2, left):  # Equal starts are in the first loop.
        yield also_along_y(found, truth)


def _from_left_to_right(rows: np.ndarray, images: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
    """The boxes in these pictures, which lie side by side: their rows, and their edges with VOC's pixel."""
    chosen = np.flatnonzero(np.isin(rows["image"], images))
    x1, y1, x2, y2 = rows["box"][chosen].T
    start = 2.0 * _WIDEST_PICTURE * rows["image"][chosen]
    left, right = (start + x.clip(0, _WIDEST_PICTURE) for x in (x1, x2 + 1))
    order = np.argsort(left)
    return chosen[order], [edge[order] for edge in (left, y1, right, y2 + 1)]


def _within(lows: np.ndarray, highs: np.ndarray, points: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """The index of a range and that of a point in it, for all such pairs, in parts. The points are sorted."""
    first = np.searchsorted(points, lows)
    counts = np.maximum(np.searchsorted(points, highs, "right") - first, 0)
    cuts = np.searchsorted(counts.cumsum(), np.arange(_PAIRS_AT_ONCE, counts.sum(), _PAIRS_AT_ONCE))
    for part in np.split(np.arange(len(counts)), cuts):
        sizes = counts[part]
        starts = np.repeat(first[part] + sizes - sizes.cumsum(), sizes)
        yield np.repeat(part, sizes), starts + np.arange(len(starts))
