"""Objects and detections as rows of NumPy tables, which are compact, and easy to join, filter and send."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from pydet.structures import Detections, Sample

_PLACE = [("image", np.int64), ("label", np.int64), ("box", np.float64, (4,))]
OBJECT = np.dtype([*_PLACE, ("area", np.float64), ("difficult", bool), ("crowd", bool)])
DETECTION = np.dtype([*_PLACE, ("score", np.float64)])

# Gives back a file's own decimals, whose float32 form could tip an IoU that lies exactly on a threshold.
_DECIMALS = 3


def object_rows(images: Sequence[int], samples: Sequence[Sample]) -> np.ndarray:
    rows = _rows(OBJECT, images, samples)
    rows["difficult"], rows["crowd"] = _joined(samples, "difficult"), _joined(samples, "crowd")
    rows["area"] = box_areas(rows)
    if with_areas := {
        image: one for image, one in zip(images, samples, strict=True) if one.areas is not None
    }:
        rows["area"][np.isin(rows["image"], list(with_areas))] = _joined(with_areas.values(), "areas")
    return rows


def detection_rows(images: Sequence[int], results: Sequence[Detections]) -> np.ndarray:
    rows = _rows(DETECTION, images, results)
    rows["score"] = _joined(results, "scores")
    return rows


def box_areas(rows: np.ndarray) -> np.ndarray:
    x1, y1, x2, y2 = rows["box"].T
    return (x2 - x1) * (y2 - y1)


def stated_boxes(rows: np.ndarray) -> np.ndarray:
    """The corners [N,4] that follow from x, y, width and height as a COCO file states them."""
    x1, y1, x2, y2 = rows["box"].T
    x, y, width, height = np.round([x1, y1, x2 - x1, y2 - y1], _DECIMALS)
    return np.column_stack([x, y, x + width, y + height])


def is_ignored(objects: np.ndarray) -> np.ndarray:
    """True for difficult objects and crowds, which do not count whether they are found or missed."""
    return objects["difficult"] | objects["crowd"]


def stable_order(indices: np.ndarray) -> np.ndarray:
    """A stable `argsort`. NumPy has a radix sort for short integers, which is many times as fast."""
    return np.argsort(indices.astype(np.min_scalar_type(indices.max(initial=0))), kind="stable")


def group_by(rows: np.ndarray, column: str) -> dict[int, np.ndarray]:
    """For any value of a column, the indices of the rows that have it, in their order."""
    order = stable_order(rows[column])
    values, starts = np.unique(rows[column][order], return_index=True)
    return defaultdict(lambda: order[:0], zip(values.tolist(), np.split(order, starts)[1:], strict=True))


def _rows(dtype: np.dtype, images: Sequence[int], sources: Sequence[Sample | Detections]) -> np.ndarray:
    counts = [source.boxes.shape[0] for source in sources]
    rows = np.zeros(sum(counts), dtype)
    rows["image"] = np.repeat(images, counts)
    rows["label"], rows["box"] = _joined(sources, "labels"), _joined(sources, "boxes")
    return rows


def _joined(sources: Iterable[Sample | Detections], field: str) -> np.ndarray:
    return torch.cat([getattr(source, field).cpu() for source in sources]).double().numpy(force=True)
