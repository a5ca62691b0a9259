"""The files in a dataset's folder."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from pydet.data.problems import Problem
from pydet.errors import InputError
from pydet.media.images import IMAGE_SUFFIXES

MAX_FILES = 20_000_000
MAX_DEPTH = 12

_NOT_DATA = ("__MACOSX", "__pycache__", "node_modules", "site-packages")
_RUN_FILES = frozenset({"run.json", "last.safetensors"})


def files_under(folder: Path, problems: list[Problem]) -> list[Path]:
    """In order of name, without hidden files and pydet's runs. A link is followed unless it loops."""
    files = []
    for path in _walk(folder, (), problems):
        files.append(path)
        if len(files) > MAX_FILES:
            raise InputError(f"{folder}: the folder has more than the limit of {MAX_FILES:,} files")
    return files


def _walk(folder: Path, above: tuple[Path, ...], problems: list[Problem]) -> Iterator[Path]:
    real = folder.resolve()
    if any(parent.is_relative_to(real) for parent in above):
        return
    if len(above) > MAX_DEPTH:
        raise InputError(f"{folder}: the folder is nested deeper than the limit of {MAX_DEPTH} levels")
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    if above and _RUN_FILES.issubset(entry.name for entry in entries):
        return
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _NOT_DATA:
            continue
        if entry.is_file():
            yield folder / entry.name
        elif entry.is_dir() and os.access(entry, os.R_OK):
            yield from _walk(folder / entry.name, (*above, real), problems)
        elif entry.is_dir():
            problems.append(Problem(f"{folder / entry.name}: no permission to read it, so it is left out"))


def pictures_among(files: Iterable[Path]) -> list[Path]:
    return [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]


def as_path(written: str) -> PurePosixPath:
    """A path from a label file, which may have been written on Windows."""
    return PurePosixPath(written.strip().replace("\\", "/"))


def names_a_picture(written: str) -> bool:
    return as_path(written).suffix.lower() in IMAGE_SUFFIXES


def absolute(path: Path) -> Path:
    """The absolute path. Symbolic links are not resolved, because a picture's labels are next to its link."""
    return Path(os.path.normpath(path.absolute()))
