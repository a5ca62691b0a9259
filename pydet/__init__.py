"""Fast detection operators for PyTorch, and the detectors built on them.

Names load on first use, so `import pydet` is instant and `pydet.ops` needs only torch and NumPy.
"""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from pydet.catalogue import DETECTORS
from pydet.catalogue import register as register
from pydet.errors import detectors_extra

if TYPE_CHECKING:  # for editors and type checkers
    from pydet import ops as ops
    from pydet.data.reading import read_dataset as read_dataset
    from pydet.data.writing import write_dataset as write_dataset
    from pydet.detectors.base import Detector as Detector
    from pydet.detectors.detr.model import DETR as DETR
    from pydet.detectors.landmarks.model import Landmarks as Landmarks
    from pydet.detectors.localizer import Localizer as Localizer
    from pydet.detectors.proposals.selective_search import selective_search as selective_search
    from pydet.detectors.rcnn.fast import FastRCNN as FastRCNN
    from pydet.detectors.rcnn.faster import FasterRCNN as FasterRCNN
    from pydet.detectors.rcnn.rcnn import RCNN as RCNN
    from pydet.detectors.sliding_window.model import SlidingWindow as SlidingWindow
    from pydet.detectors.yolo.model import YOLO as YOLO
    from pydet.engine.metrics.comparison import compare as compare
    from pydet.engine.metrics.evaluation import evaluate as evaluate
    from pydet.engine.training import train as train
    from pydet.engine.training.callbacks import Callback as Callback
    from pydet.engine.training.callbacks import TrainingState as TrainingState
    from pydet.errors import InputError as InputError
    from pydet.media.drawing import draw as draw
    from pydet.nn.convolutionalize import convolutionalize as convolutionalize
    from pydet.patch import patch_torchvision as patch_torchvision
    from pydet.patch import patch_transformers as patch_transformers
    from pydet.structures import Detections as Detections
    from pydet.structures import Sample as Sample
    from pydet.zoo.checkpoints import load as load
    from pydet.zoo.checkpoints import save as save
    from pydet.zoo.export import export as export

__version__ = "0.2.0"

_PATHS = [
    *DETECTORS.values(),
    "pydet.detectors.base:Detector",
    "pydet.zoo.checkpoints:load",
    "pydet.zoo.checkpoints:save",
    "pydet.data.reading:read_dataset",
    "pydet.data.writing:write_dataset",
    "pydet.media.drawing:draw",
    "pydet.engine.training.callbacks:Callback",
    "pydet.engine.training.callbacks:TrainingState",
    "pydet.engine.metrics.comparison:compare",
    "pydet.engine.metrics.evaluation:evaluate",
    "pydet.zoo.export:export",
    "pydet.engine.training:train",
    "pydet.errors:InputError",
    "pydet.nn.convolutionalize:convolutionalize",
    "pydet.detectors.proposals.selective_search:selective_search",
    "pydet.structures:Detections",
    "pydet.structures:Sample",
]
_HOMES = {path.partition(":")[2]: path for path in _PATHS}
_PATCHES = "patch_torchvision", "patch_transformers"

__all__ = sorted([*_HOMES, *_PATCHES, "ops", "register"])


def __getattr__(name: str) -> object:
    if name == "ops":
        return resolve_name("pydet.ops:")
    if name in _PATCHES:
        return resolve_name(f"pydet.patch:{name}")
    if name in _HOMES:
        with detectors_extra():
            return resolve_name(_HOMES[name])
    raise AttributeError(f"module 'pydet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
