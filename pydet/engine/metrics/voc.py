"""Pascal VOC's average precision for one class, by the devkit's rules."""

import numpy as np
import torch

from pydet import ops
from pydet.engine.metrics.records import group_by, is_ignored

FIGURES = ("voc_ap", "voc_ap11")

_MIN_IOU = 0.5
_ELEVEN_RECALLS = np.arange(11) / 10
_NO_OBJECT = -1


def voc_figures(objects: np.ndarray, detections: np.ndarray) -> dict[str, float]:
    """Scores one class's rows, of which at least one object must count.

    With p(r) the best precision at recall r or above, `voc_ap` is the area under p, as from 2010 on, and
    `voc_ap11` is the mean of p(0), p(0.1), ..., p(1), as in 2007.
    """
    ranked = detections[np.argsort(-detections["score"], kind="stable")]
    hits = np.cumsum(_is_hit(_claims(objects, ranked), is_ignored(objects)))
    recall = hits / np.count_nonzero(~is_ignored(objects))
    precision = hits / np.arange(1, len(hits) + 1)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return {
        "voc_ap": float(np.diff(recall, prepend=0) @ envelope),
        "voc_ap11": float(np.append(envelope, 0)[np.searchsorted(recall, _ELEVEN_RECALLS)].mean()),
    }


def _claims(objects: np.ndarray, detections: np.ndarray) -> np.ndarray:
    """For each detection, the row of the object that it overlaps most, if by enough."""
    claims = np.full(len(detections), _NO_OBJECT)
    objects_in = group_by(objects, "image")
    for image, rows in group_by(detections, "image").items():
        if image in objects_in:
            overlaps = ops.box_iou(_whole_pixels(detections[rows]), _whole_pixels(objects[objects_in[image]]))
            best, nearest = (values.numpy() for values in overlaps.max(dim=1))
            claims[rows] = np.where(best >= _MIN_IOU, objects_in[image][nearest], _NO_OBJECT)
    return claims


def _whole_pixels(rows: np.ndarray) -> torch.Tensor:
    """The devkit's corners name pixels that are inside the box, so a side is x2 - x1 + 1 long."""
    return torch.from_numpy(rows["box"] + np.array([0, 0, 1, 1]))


def _is_hit(claims: np.ndarray, ignored: np.ndarray) -> np.ndarray:
    """Only the first claim to an object is a hit. Claims to ignored objects are left out."""
    claims = claims[~np.isin(claims, np.flatnonzero(ignored))]
    first = np.zeros(len(claims), bool)
    first[np.unique(claims, return_index=True)[1]] = True
    return first & (claims != _NO_OBJECT)
