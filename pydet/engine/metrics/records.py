"""Objects and detections as rows of NumPy tables, which are compact, and easy to join, filter and send."""

from collections import defaultdict

import numpy as np

from pydet.structures import Detections, Sample

_PLACE = [("image", np.int64), ("label", np.int64), ("box", np.float64, (4,))]
OBJECT = np.dtype([*_PLACE, ("area", np.float64), ("difficult", bool), ("crowd", bool)])
DETECTION = np.dtype([*_PLACE, ("score", np.float64)])

# Gives back a file's own decimals, whose float32 form could tip an IoU that lies exactly on a threshold.
_DECIMALS = 3


def object_rows(image: int, sample: Sample) -> np.ndarray:
    rows = _rows(OBJECT, image, sample)
    rows["area"] = box_areas(rows) if sample.areas is None else sample.areas.numpy(force=True)
    rows["difficult"] = sample.difficult.numpy(force=True)
    rows["crowd"] = sample.crowd.numpy(force=True)
    return rows


def detection_rows(image: int, found: Detections) -> np.ndarray:
    rows = _rows(DETECTION, image, found)
    rows["score"] = found.scores.cpu().double().numpy(force=True)
    return rows


def box_areas(rows: np.ndarray) -> np.ndarray:
    return (rows["box"][:, 2:] - rows["box"][:, :2]).prod(axis=1)


def stated_boxes(rows: np.ndarray) -> np.ndarray:
    """[N,4] as a COCO file states them: x, y, width and height."""
    corners, far_corners = np.hsplit(rows["box"], 2)
    return np.hstack([corners, far_corners - corners]).round(_DECIMALS)


def is_ignored(objects: np.ndarray) -> np.ndarray:
    """True for difficult objects and crowds, which do not count whether they are found or missed."""
    return objects["difficult"] | objects["crowd"]


def group_by(rows: np.ndarray, column: str) -> dict[int, np.ndarray]:
    """For any value of a column, the indices of the rows that have it, in their order."""
    order = np.argsort(rows[column], kind="stable")
    values, starts = np.unique(rows[column][order], return_index=True)
    return defaultdict(lambda: order[:0], zip(values.tolist(), np.split(order, starts)[1:], strict=True))


def _rows(dtype: np.dtype, image: int, source: Sample | Detections) -> np.ndarray:
    rows = np.zeros(len(source.boxes), dtype)
    rows["image"] = image
    rows["label"] = source.labels.numpy(force=True)
    rows["box"] = source.boxes.cpu().double().numpy(force=True)
    return rows
