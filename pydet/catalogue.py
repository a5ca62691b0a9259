"""The one list of detectors. It imports none until asked, so that `import pydet` and --help are instant."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, TypeVar

from pydet.errors import InputError

if TYPE_CHECKING:
    from pydet.detectors import Detector

Kind = TypeVar("Kind", bound="type[Detector]")

# By the name in commands and checkpoints. Each class is also an attribute of `pydet`.
DETECTORS = {
    "yolo": "pydet.detectors.yolo.model:YOLO",
    "detr": "pydet.detectors.detr.model:DETR",
    "faster-rcnn": "pydet.detectors.rcnn.faster:FasterRCNN",
    "fast-rcnn": "pydet.detectors.rcnn.fast:FastRCNN",
    "rcnn": "pydet.detectors.rcnn.rcnn:RCNN",
    "sliding-window": "pydet.detectors.sliding_window.model:SlidingWindow",
    "localizer": "pydet.detectors.localizer:Localizer",
    "landmarks": "pydet.detectors.landmarks.model:Landmarks",
}

# These have no presets, and come only from files.
_LOADED = {
    "darknet": "pydet.detectors.yolo.darknet.model:DarknetYOLO",
    "yolox": "pydet.detectors.yolo.yolox.model:YOLOX",
}

REGISTERED: "dict[str, type[Detector]]" = {}


def register(detector: Kind) -> Kind:
    """Makes a detector of your own known by its `kind`, so that `load` can read its checkpoints.

    Call it, or use it as a decorator, in each program that loads them. No code is stored in a checkpoint.

    Raises:
        InputError: If it is no subclass of `Detector`, or has no `kind` of its own.
    """
    if not (isinstance(detector, type) and issubclass(detector, resolve_name("pydet:Detector"))):
        raise InputError(f"register takes a subclass of pydet.Detector, got {detector!r:.60}")
    kind = getattr(detector, "kind", None)
    if not isinstance(kind, str) or kind in DETECTORS | _LOADED:
        raise InputError(f'{detector.__name__} needs a kind of its own, as in kind = "my-detector"')
    REGISTERED[kind] = detector
    return detector


def detector_class(kind: str) -> "type[Detector]":
    if path := (DETECTORS | _LOADED).get(kind):
        return resolve_name(path)
    if kind not in REGISTERED:
        raise InputError(f"there is no detector named {kind!r}; if it is your own, call pydet.register first")
    return REGISTERED[kind]
