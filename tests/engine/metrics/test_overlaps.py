import numpy as np
import pytest

from pydet.engine.metrics import overlaps
from pydet.engine.metrics.records import DETECTION, OBJECT


@pytest.mark.parametrize("measure", [overlaps.coco_iou, overlaps.voc_iou])
def test_the_sweep_finds_each_pair_that_a_matrix_finds_once(measure, monkeypatch):
    monkeypatch.setattr(overlaps, "_PAIRS_AT_ONCE", 50)
    rng, objects, detections = np.random.default_rng(0), np.zeros(60, OBJECT), np.zeros(90, DETECTION)
    for rows in objects, detections:
        corners = rng.integers(-12, 12, (len(rows), 2)) / 2
        rows["box"] = np.hstack([corners, corners + rng.integers(-1, 12, corners.shape) / 2])
        rows["image"] = rng.choice([0, 1, 10**6], len(rows))
        rows["box"][:10] += 2e6
    objects["crowd"][::5], detections["box"][-3:, 2] = True, [np.nan, np.inf, -np.inf]
    rows, columns = np.nonzero(detections["image"][:, None] == objects["image"])
    wanted = measure(objects[columns], detections[rows]) >= 0.01
    (pairs,) = overlaps.overlapping(objects, detections, 0.01, measure)
    assert wanted.sum() > 50
    assert sorted(zip(*pairs[:2], strict=True)) == list(zip(rows[wanted], columns[wanted], strict=True))


def test_the_work_in_a_crowded_picture_follows_the_boxes_that_touch():
    corners = 20 * np.indices((70, 70)).reshape(2, -1).T
    objects, detections, measured = np.zeros(4901, OBJECT), np.zeros(4900, DETECTION), []
    objects["box"][1:] = detections["box"] = np.hstack([corners, corners + 10])
    objects["box"][0] = 0, 0, 1400, 1400

    def measure(truth, found):
        measured.append(len(truth))
        return overlaps.coco_iou(truth, found)

    assert len(overlaps.overlapping(objects, detections, 0.5, measure)[0].iou) == 4900
    assert sum(measured) == 2 * 4900
