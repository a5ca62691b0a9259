"""Fast detection operators for PyTorch, and the detectors built on them.

Names load on first use, so `import pydet` is instant and `pydet.ops` needs only torch and NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from pydet.errors import detectors_extra

if TYPE_CHECKING:
    from pydet import ops
    from pydet.checkpoints import load, save
    from pydet.data.reading import read_dataset
    from pydet.data.writing import write_dataset
    from pydet.detectors.landmarks.model import Landmarks
    from pydet.detectors.localizer import Localizer
    from pydet.detectors.rcnn.fast import FastRCNN
    from pydet.detectors.rcnn.faster import FasterRCNN
    from pydet.detectors.rcnn.rcnn import RCNN
    from pydet.detectors.sliding_window.model import SlidingWindow
    from pydet.detectors.yolo.model import YOLO
    from pydet.drawing import draw
    from pydet.engine.callbacks import Callback, TrainingState
    from pydet.engine.evaluation import evaluate
    from pydet.engine.export import export
    from pydet.engine.training import train
    from pydet.errors import InputError
    from pydet.nn.convolutionalize import convolutionalize
    from pydet.patch import patch_torchvision, patch_transformers
    from pydet.proposals.selective_search import selective_search
    from pydet.structures import Detections, Sample

__version__ = "0.1.0"
__all__ = [
    "RCNN",
    "YOLO",
    "Callback",
    "Detections",
    "FastRCNN",
    "FasterRCNN",
    "InputError",
    "Landmarks",
    "Localizer",
    "Sample",
    "SlidingWindow",
    "TrainingState",
    "convolutionalize",
    "draw",
    "evaluate",
    "export",
    "load",
    "ops",
    "patch_torchvision",
    "patch_transformers",
    "read_dataset",
    "save",
    "selective_search",
    "train",
    "write_dataset",
]

_HOMES = {
    "Callback": "pydet.engine.callbacks",
    "Detections": "pydet.structures",
    "FastRCNN": "pydet.detectors.rcnn.fast",
    "FasterRCNN": "pydet.detectors.rcnn.faster",
    "InputError": "pydet.errors",
    "Landmarks": "pydet.detectors.landmarks.model",
    "Localizer": "pydet.detectors.localizer",
    "RCNN": "pydet.detectors.rcnn.rcnn",
    "Sample": "pydet.structures",
    "SlidingWindow": "pydet.detectors.sliding_window.model",
    "TrainingState": "pydet.engine.callbacks",
    "YOLO": "pydet.detectors.yolo.model",
    "convolutionalize": "pydet.nn.convolutionalize",
    "draw": "pydet.drawing",
    "evaluate": "pydet.engine.evaluation",
    "export": "pydet.engine.export",
    "load": "pydet.checkpoints",
    "read_dataset": "pydet.data.reading",
    "save": "pydet.checkpoints",
    "selective_search": "pydet.proposals.selective_search",
    "train": "pydet.engine.training",
    "write_dataset": "pydet.data.writing",
}


def __getattr__(name: str) -> object:
    if name == "ops":
        return import_module("pydet.ops")
    if name in ("patch_torchvision", "patch_transformers"):
        return getattr(import_module("pydet.patch"), name)
    if name in _HOMES:
        with detectors_extra():
            return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'pydet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
