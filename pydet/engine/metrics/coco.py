"""COCO's twelve metrics for one class, computed by faster-coco-eval."""

from typing import Any, NamedTuple

import numpy as np

from pydet.engine.metrics.records import box_areas, stated_boxes

FIGURES = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)
"""In the order in which pycocotools prints them."""

MOST_DETECTIONS = 100

# COCO ignores an object whose area is out of range, yet matches it by plain IoU, unlike a crowd.
_AREA_IN_NO_RANGE = -1.0
_CATEGORY = 1
_AT_IOU_75 = 5


class Curve(NamedTuple):
    """The interpolated precision-recall curve of one class at IoU 0.5.

    Attributes:
        recall: The recall values 0, 0.01, ..., 1, as an array `[101]`.
        precision: The highest precision at each of these recall values or above, as an array `[101]`.
    """

    recall: np.ndarray
    precision: np.ndarray


def coco_figures(
    objects: np.ndarray, detections: np.ndarray, count_all: bool
) -> tuple[dict[str, float], Curve]:
    """Scores one class's rows. The figures of a size that no object has are left out.

    Args:
        count_all: Whether to count more than COCO's 100 detections in a picture, in all figures but `ar100`.
    """
    from faster_coco_eval import COCO, COCOeval_faster  # Here, as scripts/check_gpu.py does without it.

    ranks = _ranks_in_picture(detections)
    limits = [
        1,
        10,
        MOST_DETECTIONS,
        *([int(ranks.max(initial=0)) + 1 + MOST_DETECTIONS] if count_all else []),
    ]
    detections = detections[ranks < limits[-1]]
    images = np.union1d(objects["image"], detections["image"]).tolist()
    areas = np.where(objects["difficult"], _AREA_IN_NO_RANGE, objects["area"])
    truth = _as_coco(images, objects, area=areas, iscrowd=objects["crowd"].astype(int))
    found = _as_coco(images, detections, area=box_areas(detections), score=detections["score"])

    scorer = COCOeval_faster(COCO(truth), COCO(found), "bbox")
    scorer.params.maxDets = limits
    scorer.evaluate()
    scorer.accumulate()
    # The axes are IoU threshold, recall, class, size (all, small, medium, large), and most detections.
    precision, recall = scorer.eval["precision"][:, :, 0, :, -1], scorer.eval["recall"][:, 0]
    values = (
        *(precision[..., 0], precision[0, :, 0], precision[_AT_IOU_75, :, 0]),
        *(precision[..., size] for size in (1, 2, 3)),
        *(recall[:, 0, limit] for limit in (0, 1, 2)),
        *(recall[:, size, -1] for size in (1, 2, 3)),
    )
    figures = {
        name: float(some.mean()) for name, some in zip(FIGURES, values, strict=True) if some.min() >= 0
    }
    return figures, Curve(scorer.params.recThrs, precision[0, :, 0].copy())


def _ranks_in_picture(detections: np.ndarray) -> np.ndarray:
    order = np.lexsort((-detections["score"], detections["image"]))
    images = detections["image"][order]
    ranks = np.empty(len(order), int)
    ranks[order] = np.arange(len(order)) - np.searchsorted(images, images)
    return ranks


def _as_coco(images: list[int], rows: np.ndarray, **more: np.ndarray) -> dict[str, Any]:
    columns = {
        "id": np.arange(len(rows)) + 1,  # 0 would mean "unmatched"
        "image_id": rows["image"],
        "category_id": np.full(len(rows), _CATEGORY),
        "bbox": stated_boxes(rows),
        **more,
    }
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    return {
        "images": [{"id": image} for image in images],
        "categories": [{"id": _CATEGORY}],
        "annotations": [dict(zip(columns, row, strict=True)) for row in values],
    }
