"""COCO's twelve figures and Pascal VOC's two, for one class."""

from collections.abc import Mapping

import numpy as np

from pydet.engine.metrics.matching import CORRECT, IOUS, MOST_DETECTIONS, SIZES, Verdicts
from pydet.engine.metrics.precision import Curve, Envelope, envelope

COCO_FIGURES = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)
"""In the order in which pycocotools prints them."""
FIGURES = (*COCO_FIGURES, "voc_ap", "voc_ap11")

OBJECT_SIZES = "small", "medium", "large"
AVERAGE_PRECISIONS = {
    **dict.fromkeys(["ap", "ap50", "ap75"], "all"),
    **{f"ap_{size}": size for size in OBJECT_SIZES},
    **dict.fromkeys(["voc_ap", "voc_ap11"], "voc"),
}
"""Each with the name of the verdicts that it comes from."""

_COCO_RECALLS = np.linspace(0, 1, 101)
_VOC_RECALLS = np.arange(11) / 10


def class_figures(verdicts: Mapping[str, Verdicts], images: int) -> tuple[dict[str, float], Curve]:
    """The class must have an object that counts. The figures of a size that no object has are left out."""
    curves = envelopes(verdicts, np.ones((images, 1)))
    figures = {name: float(values[0]) for name, values in average_precisions(curves).items()}
    figures |= {f"ar{limit}": _average_recall(verdicts["all"], limit) for limit in (1, 10, MOST_DETECTIONS)}
    figures |= {f"ar_{size}": _average_recall(verdicts[size]) for size in OBJECT_SIZES if size in curves}
    return {name: figures[name] for name in FIGURES if name in figures}, curves["all"].curve(_COCO_RECALLS)


def envelopes(
    verdicts: Mapping[str, Verdicts], draws: np.ndarray, most_points: int | None = None
) -> dict[str, Envelope]:
    return {name: envelope(own, draws, most_points) for name, own in verdicts.items() if len(own.wanted)}


def average_precisions(curves: Mapping[str, Envelope]) -> dict[str, np.ndarray]:
    """Each as [R], with one value for each resample."""
    by_iou = {size: curves[size].mean_at(_COCO_RECALLS) for size in SIZES if size in curves}
    return {
        "ap": by_iou["all"].mean(axis=0),
        "ap50": by_iou["all"][0],
        "ap75": by_iou["all"][IOUS.index(0.75)],
        **{f"ap_{size}": by_iou[size].mean(axis=0) for size in OBJECT_SIZES if size in curves},
        "voc_ap": curves["voc"].area()[0],
        "voc_ap11": curves["voc"].mean_at(_VOC_RECALLS)[0],
    }


def _average_recall(verdicts: Verdicts, limit: float = np.inf) -> float:
    found = np.count_nonzero((verdicts.outcomes == CORRECT) & (verdicts.ranks < limit))
    return int(found) / len(IOUS) / len(verdicts.wanted)
