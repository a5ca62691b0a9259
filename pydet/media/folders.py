"""Lists the pictures and videos of a folder, and says what it leaves out."""

import os
import warnings
from collections.abc import Callable
from pathlib import Path

from pydet.errors import InputError
from pydet.media.images import IMAGE_SUFFIXES
from pydet.media.video import VIDEO_SUFFIXES
from pydet.structures.classes import listed

_READABLE = IMAGE_SUFFIXES | VIDEO_SUFFIXES
# Labels, notes and models lie beside pictures, and nobody expects them to be searched.
_COMPANIONS = frozenset(
    {".aae", ".csv", ".db", ".html", ".ini", ".json", ".jsonl", ".md", ".txt", ".xml", ".xmp", ".yaml"}
    | {".yml", ".cfg", ".names", ".onnx", ".pth", ".safetensors", ".weights"}
)
_NEED_RECURSIVE = "subfolders are searched only with --recursive or recursive=True"


def files_in(folder: Path, recursive: bool, is_output: Callable[[Path], bool] | None = None) -> list[Path]:
    """The pictures and videos, by name. One warning tells what else there is, unless that is hidden.

    Args:
        is_output: Whether a file or a subfolder holds results. It gets a path whose folder is resolved.
    """
    files, unknown, outputs = [], [], []
    subfolders: list[str] = []
    seen = set()  # A link may lead to a folder that is searched already.
    for parent, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        visible = sorted(name for name in folders + names if not name.startswith("."))
        inner, folders[:] = set(folders), []
        for name in visible:
            path = Path(parent, name)
            if name not in inner and path.suffix.lower() not in _READABLE:
                unknown += [] if path.suffix.lower() in _COMPANIONS else [name]
            elif is_output and is_output(real / name):
                outputs.append(name)
            elif name in inner:
                (folders if recursive else subfolders).append(name)
            else:
                files.append(path)

    reasons = {_NEED_RECURSIVE: subfolders, "not a supported format": unknown, "results in --out": outputs}
    skipped = "; ".join(f"{listed(names)} ({reason})" for reason, names in reasons.items() if names)
    if not files:
        raise InputError(f"{folder}: there are no pictures in this folder{skipped and '; skipped '}{skipped}")
    if skipped:
        warnings.warn(f"{folder}: skipped {skipped}", stacklevel=2)
    return sorted(files)


def _raise(error: OSError) -> None:
    raise error
