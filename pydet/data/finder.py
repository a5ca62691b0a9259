"""Finds the picture file that a label refers to."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import unquote

from pydet.data.split_names import SplitTree, is_only_a_split, role, split_in
from pydet.data.tree import absolute, as_path
from pydet.errors import InputError
from pydet.media.images import IMAGE_SUFFIXES

_MOST_NAMESAKES_COMPARED = 32
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}(-|__)")  # Label Studio's
_KIND_OF_FILE = re.compile(r"annot|label|xml|json|txt|csv|^(\.\.|/|ann[os]?|data|(jpeg)?images?|imgs?)$")


class Finder:
    """Looks pictures up by name, whatever its case and wherever they have been moved among `files`.

    Args:
        others: The dataset's other files, whose names help to tell the splits.
    """

    def __init__(self, files: Sequence[Path], root: Path, others: Iterable[Path] = ()) -> None:
        self.files, self.root = files, root
        self._exact = set(files)
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._by_stem_and_folder: dict[tuple[str, str], set[Path]] = defaultdict(set)
        for path in files:
            self._by_stem[_key(path.stem)].append(path)
        folders = {path.parent for path in files}
        self._names_of = {folder: _telling(self._below_root(folder)) for folder in folders}
        self._folder_names = frozenset().union(*self._names_of.values())
        for stem, namesakes in self._by_stem.items():
            for path in namesakes if len(namesakes) > 1 else ():
                for name in self._names_of[path.parent]:
                    self._by_stem_and_folder[stem, name].add(path)

        named = {path.parent if _key(path.stem) in self._by_stem else path.with_suffix("") for path in others}
        self._splits = SplitTree(map(self._below_root, folders | named))
        self._roles = {role(split) for folder in folders if (split := self._split_at(folder))}

    def split_of(self, file: Path) -> str | None:
        """The split that a folder between the root and the file is named after."""
        return self._split_at(file.parent)

    def split_of_labels(self, file: Path) -> str | None:
        """For a file that labels many pictures, whose own name counts too."""
        return self._split_at(file.with_suffix("")) or split_in(file.stem)

    def _split_at(self, path: Path) -> str | None:
        return self._splits.split_of(self._below_root(path))

    def folder_names(self, near: Path, written: str = "") -> frozenset[str]:
        """What a file's place, and a path in it, say about a picture's folder: "cam1", but not "images"."""
        return _telling(self._below_root(near.parent)) | _telling(as_path(written).parent.parts)

    def named(self, written: str, near: Path) -> Path | None:
        """The picture that a label file at `near` calls `written`, with or without an extension."""
        path = as_path(written)
        beside = absolute(near.parent / path)
        for exact in (beside, *([absolute(self.root / path)] if len(path.parts) > 1 else [])):
            if exact in self._exact:
                return exact
        is_picture = path.suffix.lower() in IMAGE_SUFFIXES
        if found := self.with_stem(path.stem if is_picture else path.name, near, written):
            return found
        try:
            return beside if is_picture and beside.is_file() else None
        except OSError:  # The name is too long.
            return None

    def knows(self, name: str) -> bool:
        """Whether any picture has this name, with or without an extension."""
        stem, _, suffix = name.rpartition(".")
        return _key(stem if f".{suffix.lower()}" in IMAGE_SUFFIXES else name) in self._by_stem

    def has_namesake(self, file: Path) -> bool:
        return self._known_stem(file.stem) is not None

    def with_stem(self, stem: str, near: Path, written: str = "") -> Path | None:
        """The picture with this stem. Of several, the path most like `written` wins, then `near`."""
        if (key := self._known_stem(stem)) is None:
            return None
        found = self._in_folders(key, self.folder_names(near, written) & self._folder_names)
        split = (self.split_of(near) if near.stem in _spellings(stem) else self.split_of_labels(near)) or ""
        if len(found) <= _MOST_NAMESAKES_COMPARED:
            found = [path for path in found if not self._is_of_another_split(path, split, written)]
        if 1 < len(found) <= _MOST_NAMESAKES_COMPARED:
            likeness = {path: self._likeness(path, near, split, written) for path in found}
            found = [path for path in found if likeness[path] == max(likeness.values())]
        if len(found) > 1:
            raise InputError(
                f"{near}: a label could belong to {found[0]} or {found[1]}; "
                "give the pictures' folder with --images"
            )
        return found[0] if found else None

    def _known_stem(self, stem: str) -> str | None:
        key = next((key for key in map(_key, _spellings(stem)) if key in self._by_stem), None)
        if key is None and _UPLOAD_PREFIX.match(stem):
            return self._uploaded_as.get(_key(_spellings(stem)[-1]))
        return key

    @cached_property
    def _uploaded_as(self) -> dict[str, str | None]:
        """Label Studio makes an upload's spaces underscores, and drops other signs. Twins stay unknown."""
        keys: dict[str, str | None] = {}
        for key in self._by_stem:
            uploaded = re.sub(r"[^-\w.]", "", key.replace(" ", "_"))
            keys[uploaded] = None if uploaded in keys else key
        return keys

    def _in_folders(self, key: str, names: frozenset[str]) -> list[Path]:
        """A picture that is missing from cam1 must not be taken from cam2."""
        namesakes = self._by_stem[key]
        if len(namesakes) == 1:
            return namesakes if names <= self._names_of[namesakes[0].parent] else []
        if not names:
            return namesakes
        fewest, *others = sorted(
            (self._by_stem_and_folder.get((key, name), set()) for name in names), key=len
        )
        return sorted(fewest.intersection(*others))

    def _is_of_another_split(self, path: Path, split: str, written: str) -> bool:
        if role(split) not in self._roles:
            return False
        own = self.split_of(path)
        return own is not None and role(own) != role(split) and own not in str(as_path(written).parent)

    def _likeness(self, path: Path, near: Path, split: str, written: str) -> tuple[int, ...]:
        wanted = as_path(written)
        wanted = wanted if wanted.suffix or not wanted.name else wanted.with_suffix(path.suffix)
        own, theirs = self._below_root(path.parent), self._below_root(near.parent)
        return (
            path.stem == near.stem,
            _shared_start(path.parts[::-1], wanted.parts[::-1]),
            bool(split) and split == self.split_of(path),
            bool(split) and role(split) == role(self.split_of(path) or ""),
            _shared_start(own, theirs),
            _shared_start(own[::-1], theirs[::-1]),
            -len(self._names_of[path.parent]),
            path.parent.name.lower() in ("images", "jpegimages"),
        )

    def _below_root(self, path: Path) -> tuple[str, ...]:
        return path.parts[_shared_start(path.parts, self.root.parts) :]


@lru_cache(maxsize=1024)
def _telling(folders: tuple[str, ...]) -> frozenset[str]:
    """Without the names that only say what kind of file, or which split, a folder holds."""
    return frozenset(
        _key(name) for name in folders if not (_KIND_OF_FILE.search(name.lower()) or is_only_a_split(name))
    )


def _spellings(stem: str) -> tuple[str, ...]:
    return stem, unquote(stem), _UPLOAD_PREFIX.sub("", unquote(stem))


def _key(name: str) -> str:
    """macOS stores accents as characters of their own, and spreadsheets have other spaces."""
    return unicodedata.normalize("NFKC", name).casefold()


def _shared_start(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = list(zip(first, second, strict=False))
    return next((count for count, (a, b) in enumerate(pairs) if a != b), len(pairs))
