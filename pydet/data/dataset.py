"""Labelled pictures with the names of their classes."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from itertools import accumulate, chain
from pathlib import Path
from typing import Any, overload

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import ConcatDataset

from pydet.data.identity import Identity
from pydet.errors import InputError
from pydet.media.images import inspect_image, quiet_about_size
from pydet.structures import Sample
from pydet.structures.classes import find_classes


class Supply(IntEnum):
    """What it means to ask a dataset for a sample twice."""

    STORED = 0
    COMPUTED = 1
    """A user's code runs each time, so nothing of it may be kept."""
    RANDOM = 2
    """That code was seen to give other samples each time."""


@dataclass(frozen=True, eq=False)
class Dataset(Sequence[Sample]):
    """A sequence of samples with their class names, as `read_dataset` returns it.

    An integer index returns a `Sample`, and a slice returns a `Dataset`. `a + b` joins two datasets, and
    matches their classes by name.

    Attributes:
        samples: The samples, one for each picture.
        classes: The class names that the samples' labels refer to.
        split: The name of the split, if this is one split of a dataset.
        keypoint_names: The names of the keypoints, if the labels have them.
        checked: Whether it is already known that the pictures can be read and the boxes are valid.
        keypoint_mirror: For each keypoint, the index of the one that replaces it in a horizontal flip, if the
            labels state this (`flip_idx`).
        is_whole: Whether this is a whole dataset, so that training and evaluation choose among its splits.
        parts: The datasets that were joined to make this one.
        name: What messages call it.
    """

    samples: Sequence[Sample] = field(repr=False)
    classes: tuple[str, ...]
    split: str | None = None
    keypoint_names: tuple[str, ...] = ()
    checked: bool = field(default=False, repr=False)
    keypoint_mirror: tuple[int, ...] = field(default=(), repr=False)
    is_whole: bool = field(default=False, repr=False)
    parts: tuple["Dataset", ...] = field(default=(), repr=False)
    supply: Supply = field(default=Supply.STORED, repr=False)
    known_identities: Sequence[Identity] | None = field(default=None, repr=False)
    name: str = field(default="the dataset", repr=False)

    def __len__(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[Sample]:
        return (self.samples[index] for index in range(len(self)))

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> "Dataset": ...
    def __getitem__(self, index: int | slice) -> "Sample | Dataset":
        return self.subset(range(len(self))[index]) if isinstance(index, slice) else self.samples[index]

    def __add__(self, other: Any) -> "Dataset | ConcatDataset":
        """Another kind of sequence may lack class names, so it is joined only once a model gives them."""
        return concatenate([self, other]) if isinstance(other, Dataset) else ConcatDataset([self, other])  # type: ignore[list-item]

    @cached_property
    def identities(self) -> Sequence[Identity]:
        """The hashes of the pixels and the name of each picture, which are used to find copies."""
        if self.known_identities is not None:
            return self.known_identities
        with quiet_about_size():
            return [identify(sample, index) for index, sample in enumerate(self)]

    @property
    def has_objects(self) -> bool:
        """Whether any sample has an object that is neither difficult nor a crowd."""
        return not all(sample.ignored.all() for sample in self)

    def subset(self, indices: Sequence[int]) -> "Dataset":
        """Returns a dataset with only the samples at `indices`, in that order."""
        known = vars(self).get("identities", self.known_identities)
        return replace(
            self,
            samples=View(self.samples, indices),
            is_whole=False,
            parts=(),
            known_identities=known and [known[index] for index in indices],
        )

    def relabelled(self, labels: Sequence[int | None], classes: Sequence[str]) -> "Dataset":
        """Returns a dataset with other classes.

        Args:
            labels: For each old class, its new index, or None to remove its objects.
            classes: The new class names.
        """
        table = torch.tensor([-1 if label is None else label for label in labels], dtype=torch.int64)
        return self._changed(_Relabel(table), classes=tuple(classes))

    def with_keypoints(self, names: Sequence[str]) -> "Dataset":
        """Returns a dataset whose keypoints are in the order of `names`. Missing keypoints become NaN."""
        if tuple(names) == self.keypoint_names or not self.keypoint_names:
            return self
        order = [self.keypoint_names.index(name) if name in self.keypoint_names else -1 for name in names]
        return self._changed(_Reorder(order), keypoint_names=tuple(names), keypoint_mirror=())

    def _changed(self, change: Callable[[Sample], Sample], **fields: Any) -> "Dataset":
        """A change of the labels alone."""
        known = vars(self).get("identities", self.known_identities)
        view = View(self.samples, range(len(self)), change)
        return replace(self, samples=view, parts=(), known_identities=known, **fields)


def identify(sample: Sample, index: int) -> Identity:
    name = Path(sample.image).absolute() if isinstance(sample.image, str | Path) else index
    seen = inspect_image(sample.image)
    return Identity(seen.fingerprint, name, seen.look)


def concatenate(parts: Sequence[Dataset]) -> Dataset:
    """Classes and keypoints are matched by name, and keep the order in which they first come."""
    if len(parts) == 1:
        return parts[0]
    classes: list[str] = []
    for part in parts:
        matches = zip(part.classes, find_classes(classes, part.classes), strict=True)
        classes += [name for name, label in matches if label is None]
    points = tuple(dict.fromkeys(name for part in parts for name in part.keypoint_names))
    alike = [
        part.relabelled(find_classes(classes, part.classes), classes).with_keypoints(points) for part in parts
    ]
    known = [part.known_identities for part in alike]
    return Dataset(
        _Chain(alike, [0, *accumulate(map(len, alike))]),
        tuple(classes),
        "+".join(dict.fromkeys(filter(None, (part.split for part in parts)))) or None,
        points,
        checked=all(part.checked for part in parts),
        keypoint_mirror=max((part.keypoint_mirror for part in alike), key=len),
        parts=tuple(inner for part in parts for inner in part.parts or [part]),
        supply=max(part.supply for part in parts),
        known_identities=None if None in known else list(chain(*filter(None, known))),
    )


@dataclass(frozen=True)
class View(Sequence[Sample]):
    """Changes samples as they are read, since a user's sequence may load pictures that do not all fit."""

    source: Any
    indices: Sequence[int]
    change: Callable[[Any], Sample] | None = None

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        item = self.source[self.indices[index]]
        return item if self.change is None else self.change(item)


@dataclass(frozen=True)
class _Chain(Sequence[Sample]):
    parts: Sequence[Dataset]
    starts: Sequence[int]

    def __len__(self) -> int:
        return self.starts[-1]

    def __getitem__(self, index: Any) -> Any:
        index = range(len(self))[index]
        part = bisect_right(self.starts, index) - 1
        return self.parts[part][index - self.starts[part]]


@dataclass(frozen=True)
class _Relabel:
    table: Tensor

    def __call__(self, sample: Sample) -> Sample:
        check_labels(sample, len(self.table))
        labels = self.table[sample.labels]
        return replace(sample, labels=labels).select(labels >= 0)


@dataclass(frozen=True)
class _Reorder:
    order: list[int]

    def __call__(self, sample: Sample) -> Sample:
        if sample.keypoints is None:
            return sample
        return replace(sample, keypoints=F.pad(sample.keypoints, (0, 0, 0, 1), value=math.nan)[:, self.order])


def check_labels(sample: Sample, class_count: int) -> None:
    if not ((sample.labels >= 0) & (sample.labels < class_count)).all():
        raise InputError(f"labels must be from 0 to {class_count - 1}, got {sample.labels.tolist()}")
