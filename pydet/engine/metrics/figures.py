"""COCO's twelve figures and Pascal VOC's two, for one class."""

from collections.abc import Mapping

import numpy as np

from pydet.engine.metrics.matching import CORRECT, IOUS, MOST_DETECTIONS, Verdicts
from pydet.engine.metrics.precision import Curve, envelopes

COCO_FIGURES = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)
"""In the order in which pycocotools prints them."""
FIGURES = (*COCO_FIGURES, "voc_ap", "voc_ap11")

_SIZES = "small", "medium", "large"
AVERAGE_PRECISIONS = {
    **dict.fromkeys(["ap", "ap50", "ap75"], "all"),
    **{f"ap_{size}": size for size in _SIZES},
    **dict.fromkeys(["voc_ap", "voc_ap11"], "voc"),
}
"""Each with the name of the verdicts that it comes from."""

_COCO_RECALLS = np.linspace(0, 1, 101)
_VOC_RECALLS = np.arange(11) / 10


def class_figures(verdicts: Mapping[str, Verdicts], images: int) -> tuple[dict[str, float], Curve]:
    """The class must have an object that counts. The figures of a size that no object has are left out."""
    each_once, everything = np.ones((images, 1)), verdicts["all"]
    figures = {name: float(values[0]) for name, values in average_precisions(verdicts, each_once).items()}
    figures |= {f"ar{limit}": _average_recall(everything, limit) for limit in (1, 10, MOST_DETECTIONS)}
    figures |= {f"ar_{size}": _average_recall(verdicts[size]) for size in _SIZES if f"ap_{size}" in figures}
    curve = next(envelopes(everything, each_once)).curve(_COCO_RECALLS)
    return {name: figures[name] for name in FIGURES if name in figures}, curve


def average_precisions(verdicts: Mapping[str, Verdicts], draws: np.ndarray) -> dict[str, np.ndarray]:
    """Each as [R] for the resamples `draws` [pictures,R]. It is NaN for a resample without such objects."""

    def by_iou(size: str) -> list[np.ndarray]:
        return [one.mean_at(_COCO_RECALLS) for one in envelopes(verdicts[size], draws)]

    coco, (voc,) = by_iou("all"), envelopes(verdicts["voc"], draws)
    return {
        "ap": np.mean(coco, axis=0),
        "ap50": coco[0],
        "ap75": coco[IOUS.index(0.75)],
        **{f"ap_{size}": np.mean(by_iou(size), axis=0) for size in _SIZES if len(verdicts[size].wanted)},
        "voc_ap": voc.area(),
        "voc_ap11": voc.mean_at(_VOC_RECALLS),
    }


def _average_recall(verdicts: Verdicts, limit: float = np.inf) -> float:
    found = np.count_nonzero((verdicts.outcomes == CORRECT) & (verdicts.ranks < limit))
    return int(found) / len(IOUS) / len(verdicts.wanted)
