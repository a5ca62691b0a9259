"""Greedy suppression in NumPy: a second oracle, quick enough for tens of thousands of boxes."""

import numpy as np
import torch


def greedy_nms(boxes, scores, threshold, labels=None):
    """The kept indices, as a list, for finite scores. Boxes are float32, or float64 within 2**60."""
    boxes = boxes.numpy()
    corners = np.where(np.isfinite(boxes).all(1, keepdims=True), boxes, np.float32(0)).clip(
        -(2.0**60), 2.0**60
    )
    order = np.argsort(-scores.numpy(), kind="stable")
    groups = (torch.zeros_like(scores) if labels is None else labels).numpy()[order]
    kept = np.zeros(len(order), bool)
    for group in np.unique(groups):
        members = groups == group
        kept[members] = _survivors(corners[order[members]], boxes.dtype.type(threshold))
    return order[kept].tolist()


def _survivors(ranked, threshold):
    x1, y1, x2, y2 = ranked.T.copy()
    zero, tiny = np.float32(0), np.finfo(ranked.dtype).tiny
    area = np.maximum(x2 - x1, zero) * np.maximum(y2 - y1, zero)
    alive = np.ones(len(ranked), bool)
    for i in range(len(ranked)):
        if alive[i]:
            rest = slice(i + 1, None)
            width = np.maximum(np.minimum(x2[i], x2[rest]) - np.maximum(x1[i], x1[rest]), zero)
            height = np.maximum(np.minimum(y2[i], y2[rest]) - np.maximum(y1[i], y1[rest]), zero)
            shared = width * height
            alive[rest] &= shared / np.maximum(area[i] + area[rest] - shared, tiny) <= threshold
    return alive
