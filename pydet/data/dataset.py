"""Labelled pictures with the names of their classes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, overload

import torch
from torch import Tensor

from pydet.data.images import read_image
from pydet.data.problems import Problem, report
from pydet.errors import InputError
from pydet.structures import Sample
from pydet.structures.boxes import has_area


@dataclass(frozen=True, eq=False)
class Dataset(Sequence[Sample]):
    """A sequence of samples. A slice of it is a Dataset too.

    Attributes:
        classes: The names that the samples' labels index.
        split: The name of the part of a dataset that this is, if it is a part.
        keypoint_names: The names of the keypoints, where the labels give them.
        checked: Whether the pictures are known to open and the boxes to be sound.
    """

    samples: Sequence[Sample] = field(repr=False)
    classes: tuple[str, ...]
    split: str | None = None
    keypoint_names: tuple[str, ...] = ()
    checked: bool = field(default=False, repr=False)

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

    def subset(self, indices: Sequence[int]) -> "Dataset":
        return replace(self, samples=_View(self.samples, indices, _as_sample))

    def relabelled(self, labels: Sequence[int | None], classes: Sequence[str]) -> "Dataset":
        """With `labels[old]` for each object's label, and without the objects for which that is None."""
        table = torch.tensor([-1 if label is None else label for label in labels])
        view = _View(self.samples, range(len(self)), _Relabel(table))
        return replace(self, samples=view, classes=tuple(classes))


@dataclass(frozen=True)
class _View(Sequence[Sample]):
    """Changes samples as they are read, since a user's sequence may load pictures that do not all fit."""

    source: Sequence[Any]
    indices: Sequence[int]
    change: Callable[[Any], Sample]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Any:
        return self.change(self.source[self.indices[index]])


@dataclass(frozen=True)
class _Relabel:
    table: Tensor

    def __call__(self, sample: Sample) -> Sample:
        labels = self.table[sample.labels]
        return replace(sample, labels=labels).select(labels >= 0)


def as_dataset(data: Sequence[Any], classes: Sequence[str]) -> Dataset:
    """Checks any sequence of samples, and leaves out with a warning what cannot be used.

    Its labels index its own `classes`, or else the given ones.
    """
    if isinstance(data, Dataset) and data.checked:
        return data
    if isinstance(data, str | Mapping) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise InputError(
            f"expected a sequence of samples, as pydet.read_dataset gives, got a {type(data).__name__}"
        )
    dataset = data if isinstance(data, Dataset) else Dataset(data, tuple(getattr(data, "classes", classes)))
    usable, problems = [], list[Problem]()
    for index in range(len(data)):
        try:
            if _check(_as_sample(data[index]), len(dataset.classes), f"sample {index}", problems):
                usable.append(index)
        except InputError as error:
            raise InputError(f"sample {index}: {error}") from error
    report(problems)
    return replace(dataset, samples=_View(data, usable, _sound_sample), checked=True)


def _check(sample: Sample, class_count: int, place: str, problems: list[Problem]) -> bool:
    """Whether the picture can be read."""
    if not ((sample.labels >= 0) & (sample.labels < class_count)).all():
        raise InputError(f"labels count from 0 to {class_count - 1}, got {sample.labels.tolist()}")
    for box in sample.boxes[~_is_sound(sample.boxes)].tolist():
        problems.append(Problem(f"{place}: the box {box} is empty, and is left out"))
    try:
        read_image(sample.image)
    except InputError as error:
        problems.append(Problem(f"{place}: {error}; it is left out"))
        return False
    return True


def _as_sample(given: Any) -> Sample:
    if isinstance(given, Sample):
        return given
    if isinstance(given, Mapping) and "image" in given:
        return Sample.of(given["image"], given)
    if isinstance(given, tuple | list) and len(given) == 2 and isinstance(given[1], Mapping):
        return Sample.of(*given)
    raise InputError(
        "expected a pydet.Sample, a dict with image, boxes and labels, or a pair of an image and such a dict"
    )


def _sound_sample(given: Any) -> Sample:
    sample = _as_sample(given)
    return sample.select(_is_sound(sample.boxes))


def _is_sound(boxes: Tensor) -> Tensor:
    return boxes.isfinite().all(dim=1) & has_area(boxes)
