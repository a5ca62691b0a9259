"""The files in a dataset's folder, and which picture a label means."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from pydet.data.images import IMAGE_SUFFIXES
from pydet.data.splits import role, split_in
from pydet.errors import InputError

MAX_FILES = 20_000_000
MAX_DEPTH = 12

_NOT_DATA = ("__MACOSX", "__pycache__", "node_modules", "site-packages")


def files_under(folder: Path) -> list[Path]:
    """In order of name. Hidden files are left out, and a link to a folder is followed unless it loops."""
    files = []
    for path in _walk(folder, ()):
        files.append(path)
        if len(files) > MAX_FILES:
            raise InputError(f"{folder}: holds more than the limit of {MAX_FILES:,} files")
    return files


def _walk(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    real = folder.resolve()
    if any(parent.is_relative_to(real) for parent in above):
        return
    if len(above) > MAX_DEPTH:
        raise InputError(f"{folder}: lies deeper than the limit of {MAX_DEPTH} folders")
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _NOT_DATA:
            continue
        if entry.is_file():
            yield folder / entry.name
        elif entry.is_dir() and os.access(entry, os.R_OK):
            yield from _walk(folder / entry.name, (*above, real))


def pictures_among(files: Iterable[Path]) -> list[Path]:
    return [path for path in files if path.suffix.lower() in IMAGE_SUFFIXES]


def as_path(written: str) -> PurePosixPath:
    """A path from a label file, which may have been written on Windows."""
    return PurePosixPath(written.strip().replace("\\", "/"))


def absolute(path: Path) -> Path:
    """Links stay, since a linked picture's labels lie beside the link."""
    return Path(os.path.normpath(path.absolute()))


class Finder:
    """Looks files up by name, whatever its case and wherever they have been moved among `files`."""

    def __init__(self, files: Sequence[Path], root: Path) -> None:
        self.files, self.root = files, root
        self._by_stem = defaultdict(list)
        for path in files:
            self._by_stem[_key(path.stem)].append(path)
        one_in_each_folder = {path.parent: path for path in files}.values()
        self._roles = {role(split) for path in one_in_each_folder if (split := self.split_of(path))}

    def with_stem(self, stem: str, near: Path, written: str = "") -> Path | None:
        """Among namesakes, the one whose path is most like the `written` one, and then like `near`."""
        split = self.split_of(near) or (None if stem == near.stem else split_in(near.stem)) or ""
        found = [
            path for path in self._by_stem.get(_key(stem), []) if not self._is_foreign(path, split, written)
        ]
        if len(found) < 2:
            return found[0] if found else None
        likeness = {path: self._likeness(path, near, split, written) for path in found}
        best, second, *_ = sorted(found, key=likeness.__getitem__, reverse=True)
        if likeness[best] == likeness[second]:
            raise InputError(
                f"{near}: could mean {best} or {second}; name the pictures' folder with --images"
            )
        return best

    def named(self, written: str, near: Path) -> Path | None:
        """The file that a label file at `near` calls `written`, with or without an extension."""
        path = as_path(written)
        stem = path.stem if path.suffix.lower() in IMAGE_SUFFIXES else path.name
        if found := self.with_stem(stem, near, written):
            return found
        outside = absolute(near.parent / path)
        return outside if path.suffix.lower() in IMAGE_SUFFIXES and outside.is_file() else None

    def _is_foreign(self, path: Path, split: str, written: str) -> bool:
        """A file that is missing from its split's folder must not be taken from another split's."""
        if role(split) not in self._roles:
            return False
        own = self.split_of(path)
        return own is not None and role(own) != role(split) and own not in str(as_path(written).parent)

    def _likeness(self, path: Path, near: Path, split: str, written: str) -> tuple[int, ...]:
        wanted = as_path(written)
        wanted = wanted if wanted.suffix or not wanted.name else wanted.with_suffix(path.suffix)
        own, theirs = self._folders(path), self._folders(near)
        return (
            path.stem == near.stem,
            _shared_start(path.parts[::-1], wanted.parts[::-1]),
            bool(split) and split == self.split_of(path),
            bool(split) and role(split) == role(self.split_of(path) or ""),
            _shared_start(own, theirs),
            _shared_start(own[::-1], theirs[::-1]),
            path.parent.name.lower() in ("images", "jpegimages"),
        )

    def _folders(self, path: Path) -> tuple[str, ...]:
        return path.parent.parts[_shared_start(path.parent.parts, self.root.parts) :]

    def split_of(self, path: Path) -> str | None:
        """The split that a folder between the root and the file is named after."""
        return next(filter(None, map(split_in, self._folders(path))), None)


def _key(name: str) -> str:
    """macOS stores accents as characters of their own, and spreadsheets have other spaces."""
    return unicodedata.normalize("NFKC", name).casefold()


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = list(zip(first, second, strict=False))
    return next((count for count, (a, b) in enumerate(pairs) if a != b), len(pairs))
