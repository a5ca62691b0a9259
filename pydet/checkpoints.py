"""Models on disk."""

from os import PathLike
from pathlib import Path

from pydet.detectors import Detector
from pydet.detectors.yolo.darknet import load_darknet
from pydet.errors import InputError


def load(
    path: str | PathLike[str],
    *,
    weights: str | PathLike[str] | None = None,
    names: str | PathLike[str] | None = None,
) -> Detector:
    """Reads a model, on the CPU and in evaluation mode.

    Args:
        path: A darknet .cfg.
        weights: Its .weights file, if that is not beside it.
        names: Its class names, one a line, if they are not in a .names file beside it.

    Raises:
        InputError: If a file is malformed or unsupported, or the files do not belong together.
        OSError: If a file cannot be opened.
    """
    path = Path(path)
    if path.suffix.lower() != ".cfg":
        raise InputError(f"{path}: not a model that pydet can load; give the .cfg of a darknet model")
    return load_darknet(path, Path(weights) if weights else None, Path(names) if names else None)
