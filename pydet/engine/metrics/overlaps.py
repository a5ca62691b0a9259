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
    iou = ops.paired_box_iou(found, truth, fmt="xywh").numpy()
    if (crowd := objects["crowd"]).any():
        iou[crowd] = ops.paired_box_iou(found[crowd], truth[crowd], "first", fmt="xywh").numpy()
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
    (left, top, right, bottom), (x1, y1, x2, y2) = _side_by_side(objects), _side_by_side(detections)

    def also_along_y(rows: np.ndarray, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        touches = (y1[rows] <= bottom[columns]) & (top[columns] <= y2[rows])
        return rows[touches], columns[touches]

    for columns, rows in _within(left, right, x1):
        yield also_along_y(rows, columns)
    for rows, columns in _within(np.nextafter(x1, np.inf), x2, left):  # Equal starts are in the first loop.
        yield also_along_y(rows, columns)


def _side_by_side(rows: np.ndarray) -> tuple[np.ndarray, ...]:
    """The boxes' edges, with all pictures in a row and with VOC's extra pixel."""
    x1, y1, x2, y2 = rows["box"].T
    start = 2.0 * _WIDEST_PICTURE * rows["image"]
    return start + x1.clip(0, _WIDEST_PICTURE), y1, start + (x2 + 1).clip(0, _WIDEST_PICTURE), y2 + 1


def _within(lows: np.ndarray, highs: np.ndarray, points: np.ndarray) -> Iterator[tuple[np.ndarray, ...]]:
    """The index of a range and that of a point in it, for all such pairs, a part at a time."""
    order = np.argsort(points)
    first = np.searchsorted(points[order], lows)
    counts = (np.searchsorted(points[order], highs, "right") - first).clip(min=0)
    cuts = np.searchsorted(counts.cumsum(), np.arange(_PAIRS_AT_ONCE, counts.sum(), _PAIRS_AT_ONCE))
    for part in np.split(np.arange(len(counts)), cuts):
        sizes = counts[part]
        places = np.arange(sizes.sum()) + np.repeat(first[part] + sizes - sizes.cumsum(), sizes)
        yield np.repeat(part, sizes), order[places]
