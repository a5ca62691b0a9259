"""The names of a dataset's parts, and keeping validation apart from training."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path

import numpy as np

from pydet.data.dataset import Dataset
from pydet.data.images import ImageSource, read_image

_SPLIT_WORD = re.compile(
    r"(?<![a-z])(?:(?P<trainval>train[_-]?val)|(?P<train>train(?:ing)?)"
    r"|(?P<val>val(?:id(?:ation)?)?)|(?P<test>test(?:ing)?))\d*(?![a-z])",
    re.IGNORECASE,
)
_MOST_HELD_OUT = 1000


def role(split: str) -> str | None:
    """One of "train", "trainval", "val" and "test" for a name such as training or val2017, or None."""
    match = _SPLIT_WORD.search(split)
    return match.lastgroup if match else None


def split_in(name: str) -> str | None:
    """The split that a file's or a folder's name mentions."""
    match = _SPLIT_WORD.search(name)
    return match[0] if match else None


def splits_meant(wanted: str, splits: Iterable[str]) -> list[str]:
    """The split of that name, or else all those that a plain word such as "val" or "training" stands for."""
    splits = list(splits)
    if exact := [split for split in splits if split.casefold() == wanted.casefold()]:
        return exact
    is_plain = wanted.isalpha() and split_in(wanted) == wanted
    return [split for split in splits if is_plain and role(split) == role(wanted)]


def hold_out(data: Dataset, fraction: float, seed: int) -> tuple[Dataset, Dataset]:
    """The rest and a seeded part, which may be empty. Copies of one picture stay together."""
    copies = defaultdict(list)
    for index, identity in enumerate(_identities([data])[0]):
        copies[identity].append(index)
    groups = list(copies.values())
    count = min(int(fraction * len(groups)), _MOST_HELD_OUT)
    chosen = np.random.default_rng(seed).permutation(len(groups))[:count]
    held = {index for group in chosen for index in groups[group]}
    return data.subset([index for index in range(len(data)) if index not in held]), data.subset(sorted(held))


def without(data: Dataset, other: Dataset) -> Dataset:
    """`data` less the pictures that are in `other`, under whatever name."""
    own, others = _identities([data, other])
    excluded = set(others)
    return data.subset([index for index, identity in enumerate(own) if identity not in excluded])


def _identities(datasets: Sequence[Dataset]) -> list[list[Hashable]]:
    """A value for each picture that its copies share. A file is read only if another has the same size."""

    def first_look(image: ImageSource) -> Path | bytes:
        if isinstance(image, str | os.PathLike):
            return Path(image)
        return hashlib.sha1(read_image(image).tobytes()).digest()

    looks = [[first_look(sample.image) for sample in data] for data in datasets]
    sizes = {look: look.stat().st_size for row in looks for look in row if isinstance(look, Path)}
    files_of_size = Counter(sizes.values())
    digests: dict[Hashable, bytes] = {
        path: hashlib.sha1(path.read_bytes()).digest()
        for path, size in sizes.items()
        if files_of_size[size] > 1
    }
    return [[digests.get(look, look) for look in row] for row in looks]
