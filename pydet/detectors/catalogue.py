"""Finds a detector's class from the name that commands and checkpoints know it by."""

from importlib import import_module

from pydet.detectors.base import Detector
from pydet.errors import InputError

_HOMES = {
    "darknet": ("yolo.darknet.model", "DarknetYOLO"),
    "yolo": ("yolo.model", "YOLO"),
    "faster-rcnn": ("rcnn.faster", "FasterRCNN"),
    "fast-rcnn": ("rcnn.fast", "FastRCNN"),
    "rcnn": ("rcnn.rcnn", "RCNN"),
    "sliding-window": ("sliding_window.model", "SlidingWindow"),
    "localizer": ("localizer", "Localizer"),
    "landmarks": ("landmarks.model", "Landmarks"),
}


def detector_class(kind: str) -> type[Detector]:
    if kind not in _HOMES:
        raise InputError(f"there is no detector named {kind!r}")
    module, name = _HOMES[kind]
    return getattr(import_module(f"pydet.detectors.{module}"), name)
