"""Fast detection operators for PyTorch, and the detectors built on them.

Names load on first use, so `import pydet` is instant and `pydet.ops` needs only torch and NumPy.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydet import ops
    from pydet.checkpoints import load
    from pydet.drawing import draw
    from pydet.errors import InputError
    from pydet.patch import patch_torchvision
    from pydet.structures import Detections

__version__ = "0.1.0"
__all__ = ["Detections", "InputError", "draw", "load", "ops", "patch_torchvision"]

_HOMES = {
    "Detections": "pydet.structures",
    "InputError": "pydet.errors",
    "draw": "pydet.drawing",
    "load": "pydet.checkpoints",
    "patch_torchvision": "pydet.patch",
}


def __getattr__(name: str) -> object:
    if name == "ops":
        return import_module("pydet.ops")
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    raise AttributeError(f"module 'pydet' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
