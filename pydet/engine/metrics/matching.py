"""Which detection found which object, by COCO's rules at IoU 0.5."""

import numpy as np
import torch

from pydet import ops
from pydet.engine.metrics.records import group_by, is_ignored, stated_boxes

FOREGROUND_IOU = 0.5
UNMATCHED = -1

PAIR = np.dtype([("detection", np.int64), ("object", np.int64), ("iou", np.float64), ("same_class", bool)])

_PAIRS_AT_ONCE = 2**20


def match(objects: np.ndarray, detections: np.ndarray) -> np.ndarray:
    """For each detection the row of its object, or UNMATCHED. An ignored object is the last choice.

    Better scores choose first, so the matches above any threshold do not depend on those below it.
    """
    pairs = overlapping(objects, detections, FOREGROUND_IOU, any_class=False)
    return assign(pairs, objects, detections)


def overlapping(objects: np.ndarray, detections: np.ndarray, least: float, any_class: bool) -> np.ndarray:
    """The PAIRs in one picture with an IoU of `least` or more."""
    parts, objects_in = [np.zeros(0, PAIR)], group_by(objects, "image")
    for image, all_rows in group_by(detections, "image").items():
        if (columns := objects_in.get(image)) is None:
            continue
        truth = objects[columns]
        for rows in np.array_split(all_rows, 1 + len(all_rows) * len(columns) // _PAIRS_AT_ONCE):
            found = detections[rows]
            iou, same_class = _coco_iou(found, truth), found["label"][:, None] == truth["label"]
            row, column = np.nonzero((iou >= least) & (same_class | any_class))
            pairs = np.zeros(len(row), PAIR)
            pairs["detection"], pairs["object"] = rows[row], columns[column]
            pairs["iou"], pairs["same_class"] = iou[row, column], same_class[row, column]
            parts.append(pairs)
    return np.concatenate(parts)


def assign(pairs: np.ndarray, objects: np.ndarray, detections: np.ndarray) -> np.ndarray:
    """Each detection, best first, takes the free object that it overlaps most. A crowd is always free."""
    rows, columns = pairs["detection"], pairs["object"]
    order = np.lexsort(
        (-columns, -pairs["iou"], is_ignored(objects)[columns], rows, -detections["score"][rows])
    )
    matches: dict[int, int] = {}
    taken, crowds = set[int](), objects["crowd"].tolist()
    for row, column in zip(rows[order].tolist(), columns[order].tolist(), strict=True):
        if row not in matches and (column not in taken or crowds[column]):
            matches[row] = column
            taken.add(column)
    result = np.full(len(detections), UNMATCHED)
    result[list(matches)] = list(matches.values())
    return result


def _coco_iou(found: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """With a crowd, the intersection is divided by the detection's own area."""
    boxes, objects = torch.from_numpy(stated_boxes(found)), torch.from_numpy(stated_boxes(truth))
    iou = ops.box_iou(boxes, objects, "xywh").numpy()
    if (crowd := truth["crowd"]).any():
        own, crowds = (ops.box_convert(each, "xywh", "xyxy") for each in (boxes, objects[crowd]))
        iou[:, crowd] = ops.paired_box_iou(own.unsqueeze(1), crowds, "first").numpy()
    return iou
