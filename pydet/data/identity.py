"""Which pictures are the same: copies by their pixels, and augmented versions of one photo by their names."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pydet.media.images import digest

_EXTENSION = r"(?:[._-](?:jpe?g|png|bmp|webp|tiff?))"
_AUGMENTATION = (
    r"aug(?:ment(?:ed|ation)?)?|[hv]?flip(?:ped)?(?:[_-]?(?:[hv]|lr|ud))?|mirror(?:ed)?|rot(?:ated?)?"
    r"|blur(?:red)?|noise|noisy|bright(?:ness)?|contrast|shear(?:ed)?|jitter|copy"
)
_VERSION_MARKS = (
    re.compile(rf"{_EXTENSION}?(?:\.rf\.\w+|[_-]rf[_-][0-9a-f]{{32}}).*"),  # Roboflow
    re.compile(rf"^.*_original_|{_EXTENSION}_[0-9a-f-]{{36}}$"),  # Augmentor
    re.compile(rf"[ _-]{{1,3}}(?:{_AUGMENTATION})(?![a-z])[ _-]?\d{{0,3}}(?=$|[ _-][a-z])"),
    re.compile(r"^aug(?:mented)?[_-]?(?:\d{1,2}[_-](?=.))?(?<=[_-])"),
)


class Identity(NamedTuple):
    """What is known of a picture without opening it again.

    Attributes:
        fingerprint: Of its pixels. None if a user's dataset gives other pixels each time.
        name: Its file, or else its place in the user's sequence.
    """

    fingerprint: bytes | None
    name: Path | int


def photos(identities: Sequence[Identity]) -> list[bytes]:
    """For each picture a hash that its copies and versions share, and that other pictures do not change."""
    keys = [fingerprint or digest(str(name).encode(errors="replace")) for fingerprint, name in identities]
    paths = [(key, name) for key, (_, name) in zip(keys, identities, strict=True) if isinstance(name, Path)]
    versions = [
        (key, path, origin) for key, path in paths if (origin := _origin(path)) != path.stem.casefold()
    ]
    if not versions:
        return keys
    beside = {(path.parent, path.stem.casefold()): key for key, path in paths}
    anywhere = {stem: key for (_, stem), key in sorted(beside.items(), key=lambda item: item[1])}

    # A group's key is never a version's, so that a new version leaves it as it is.
    of_versions = {key for key, _, _ in versions}
    sources = [
        beside.get((path.parent, origin)) or anywhere.get(origin) or digest(origin.encode(errors="replace"))
        for _, path, origin in versions
    ]
    of_versions.difference_update(sources)
    leader: dict[bytes, bytes] = {}

    def find(key: bytes) -> bytes:
        while key in leader:
            key = leader[key]
        return key

    for (key, _, _), source in zip(versions, sources, strict=True):
        first, *others = sorted({find(key), find(source)}, key=lambda root: (root in of_versions, root))
        leader |= dict.fromkeys(others, first)
    return list(map(find, keys))


def _origin(path: Path) -> str:
    """The name of the photo that a picture was made from."""
    stem = path.stem.casefold()
    for mark in _VERSION_MARKS:
        stem = mark.sub("", stem) or stem
    return stem
