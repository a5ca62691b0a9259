"""Which pictures are the same photo. Only their pixels, or Roboflow's mark, are evidence of that."""

import re
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

_ROBOFLOW_MARK = re.compile(r"(?:\.rf\.\w{16,}|[_-]rf[_-][0-9a-f]{32}).*")


class Identity(NamedTuple):
    """What is known of a picture without opening it again.

    Attributes:
        fingerprint, look: Of its pixels. None if a user's dataset gives other pixels each time.
        name: Its file, or else its place in the user's sequence.
    """

    fingerprint: bytes | None
    name: Path | int
    look: bytes | None = None


def photos(identities: Sequence[Identity]) -> list[int]:
    """For each picture, the first one that is a copy of it, or a version of the same photo."""
    first: dict[Hashable, int] = {}
    links = [
        (index, first.setdefault(evidence, index))
        for index, (fingerprint, name, _) in enumerate(identities)
        for evidence in filter(None, [fingerprint, _roboflows_original(name)])
    ]
    return connected(len(identities), links)


def connected(count: int, links: Iterable[tuple[int, int]]) -> list[int]:
    """For each number below `count`, the lowest that the links lead to."""
    parents = list(range(count))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for link in links:
        lower, higher = sorted(map(root, link))
        parents[higher] = lower
    return list(map(root, range(count)))


def _roboflows_original(name: Path | int) -> str | None:
    """Roboflow names each version that it makes of dog.jpg as dog_jpg.rf.<hash>.jpg."""
    mark = _ROBOFLOW_MARK.search(name.stem) if isinstance(name, Path) else None
    return mark and mark.string[: mark.start()]
