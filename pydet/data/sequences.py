"""A user's own sequence of samples, such as a list or a torch Dataset, as a checked dataset."""

import random
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset

from pydet.data.dataset import Dataset, Supply, View, check_labels, concatenate, identify
from pydet.data.identity import Identity
from pydet.data.problems import Problem, report
from pydet.errors import InputError
from pydet.media.images import quiet_about_size
from pydet.structures import Sample
from pydet.structures.boxes import has_area

_DRAWN_TWICE = 32


def as_dataset(data: Any, classes: Sequence[str]) -> Dataset:
    """Checks any sequence of samples, and leaves out with a warning what cannot be used.

    Its labels index its own `classes`, or else the given ones.
    """
    dataset = _unchecked(data, tuple(classes))
    if dataset.checked:
        return dataset
    if dataset.parts:
        return concatenate([as_dataset(part, classes) for part in dataset.parts])
    usable, emptied, problems = dict[int, Identity](), list[int](), list[Problem]()
    with quiet_about_size():
        for index in range(len(dataset)):
            if identity := _check(sample := _draw(dataset, index, seed=0), index, problems):
                usable[index] = identity
                emptied += [index] if len(sample.boxes) and not _has_finite_area(sample.boxes).any() else []
        is_random = dataset.supply > Supply.STORED and _is_random(dataset, list(usable))
    for index in [] if is_random else emptied:  # A random crop may well leave nothing of an object.
        del usable[index]
        problems.append(Problem(f"sample {index}: no box remains, so it is left out"))
    report(problems)
    identities = [Identity(None, index) if is_random else identity for index, identity in usable.items()]
    return replace(
        dataset,
        samples=View(dataset.samples, list(usable), _Sound(len(dataset.classes))),
        checked=True,
        supply=Supply.RANDOM if is_random else dataset.supply,
        known_identities=identities,
    )


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Temporarily seeds the global random number generators, which a user's augmentation may use."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


def repeatable(dataset: Dataset, index: int) -> Sample:
    """The same sample each time, even from a user's dataset that augments."""
    with nullcontext() if dataset.supply is Supply.STORED else seeded(index):
        return dataset[index]


def _unchecked(data: Any, classes: tuple[str, ...]) -> Dataset:
    """torch's ConcatDataset and Subset hide the classes of what they hold, so they are taken apart."""
    if isinstance(data, Dataset):
        return data if data.checked or data.parts else replace(data, samples=_samples(data.samples))
    if isinstance(data, str | Mapping) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise InputError(
            f"expected a sequence of samples, such as pydet.read_dataset returns, got a {type(data).__name__}"
        )
    getter = type(data).__getitem__
    classes = tuple(getattr(data, "classes", classes))
    if getter is ConcatDataset.__getitem__:
        return concatenate([_unchecked(part, classes) for part in data.datasets])
    if getter is Subset.__getitem__:
        return _unchecked(data.dataset, classes).subset([int(index) for index in data.indices])
    if isinstance(data, Subset) and not hasattr(data, "classes"):
        classes = _unchecked(data.dataset, classes).classes
    is_stored = getter in (list.__getitem__, tuple.__getitem__)
    return Dataset(_samples(data), classes, supply=Supply.STORED if is_stored else Supply.COMPUTED)


def _samples(data: Any) -> View:
    return View(data, range(len(data)), _as_sample)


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


def _draw(data: Dataset, index: int, seed: int) -> Sample:
    try:
        with seeded(seed) if data.supply > Supply.STORED else nullcontext():
            sample = data[index]
        check_labels(sample, len(data.classes))
    except InputError as error:
        raise InputError(f"sample {index}: {error}") from error
    return sample


def _check(sample: Sample, index: int, problems: list[Problem]) -> Identity | None:
    """None if the picture cannot be read."""
    for box in sample.boxes[~_has_finite_area(sample.boxes)].tolist():
        problems.append(Problem(f"sample {index}: the box {box} is empty, and is left out"))
    for box in sample.boxes[_is_repeat(sample) & _has_finite_area(sample.boxes)].tolist():
        problems.append(Problem(f"sample {index}: the box {box} appears twice, and is counted once"))
    try:
        return identify(sample, index)
    except InputError as error:
        problems.append(Problem(f"sample {index}: {error}; it is left out"))
        return None


def _is_random(data: Dataset, indices: Sequence[int]) -> bool:
    def content(turn: int, seed: int) -> tuple[Identity, list[list[float]]]:
        sample = _draw(data, indices[turn % len(indices)], seed)
        return identify(sample, 0), sample.boxes.nan_to_num().tolist()

    turns = range(_DRAWN_TWICE if indices else 0)
    return any(content(turn, 0) != content(turn, 1 + turn) for turn in turns)


@dataclass(frozen=True)
class _Sound:
    class_count: int

    def __call__(self, sample: Sample) -> Sample:
        check_labels(sample, self.class_count)
        return sample.select(_has_finite_area(sample.boxes) & ~_is_repeat(sample))


def _has_finite_area(boxes: Tensor) -> Tensor:
    return boxes.isfinite().all(dim=1) & has_area(boxes)


def _is_repeat(sample: Sample) -> Tensor:
    points = [] if sample.keypoints is None else [sample.keypoints.flatten(1).nan_to_num()]
    rows = torch.column_stack([sample.boxes, sample.labels, sample.difficult, sample.crowd, *points])
    first: dict[tuple[float, ...], int] = {}
    repeats = [first.setdefault(tuple(row), index) != index for index, row in enumerate(rows.tolist())]
    return torch.tensor(repeats, dtype=torch.bool, device=rows.device)
