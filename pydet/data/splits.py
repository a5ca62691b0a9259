"""Which pictures to train on, to validate on and to score. Python and the shell both choose here.

A whole dataset is divided by its splits. What the user has picked, by name or as a list, is taken as given.
"""

import warnings
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pydet.data.dataset import Dataset, concatenate
from pydet.data.hold_out import HoldOut
from pydet.data.identity import photos
from pydet.data.split_names import role, splits_meant
from pydet.errors import InputError
from pydet.structures.classes import listed

EVERYTHING = "all"
UNASSIGNED = ""  # Selects the pictures that are in no split.


class Whole(ABC):
    """A dataset with all its splits, of which only those that are asked for need to be read.

    Attributes:
        splits: How many pictures each split has.
        unassigned: How many are in none.
    """

    name: str
    splits: Mapping[str, int]
    unassigned: int

    @abstractmethod
    def select(self, splits: Collection[str], less: Collection[str] = (), quietly: bool = False) -> Dataset:
        """The pictures in any of `splits`, or all for none, and in none of `less`."""

    def with_role(self, *roles: str) -> list[str]:
        """The splits of the first of `roles` that has any."""
        by_role = ([split for split in self.splits if role(split) == wanted] for wanted in roles)
        return next(filter(None, by_role), [])

    def named(self, split: str) -> list[str]:
        if (meant := splits_meant(split, self.splits)) or split == EVERYTHING:
            return meant
        known = f"its splits are {listed(list(self.splits))}" if self.splits else "it has no splits"
        raise InputError(f"{self.name}: there is no split named {split!r}; {known}")


def is_selected(own: Collection[str], splits: Collection[str], less: Collection[str]) -> bool:
    own = own or [UNASSIGNED]
    return (not splits or any(split in splits for split in own)) and not any(split in less for split in own)


class _AlreadyRead(Whole):
    def __init__(self, data: Dataset) -> None:
        self.name, self._data, self._own = data.name, data, [sample.splits for sample in data]
        self.splits = dict(sorted(Counter(split for own in self._own for split in own).items()))
        self.unassigned = sum(not own for own in self._own)

    def select(self, splits: Collection[str], less: Collection[str] = (), quietly: bool = False) -> Dataset:
        indices = [index for index, own in enumerate(self._own) if is_selected(own, splits, less)]
        return replace(self._data.subset(indices), split="+".join(filter(None, splits)) or None)


class Division(NamedTuple):
    """`train` and `val` share no picture. `held_out` is the part of `val` that was taken from `train`."""

    train: Dataset
    val: Dataset
    held_out: Dataset


def for_training(
    data: Whole | Dataset,
    val: Dataset | None,
    split: str | None,
    val_split: str | None,
    trained_on: Collection[bytes],
    hold_out: HoldOut,
) -> Division:
    """Datasets that were joined are divided one by one, since each has splits of its own.

    Args:
        trained_on: The fingerprints of the pictures that the model has learnt from before.
    """
    if val is not None and val_split:
        raise InputError("give either val or val_split, not both")
    given = None if val is None else for_scoring(val, None, ()).data
    divisions, tests = [], []
    for part in _parts(data, must_be_whole=bool(split or val_split)):
        if isinstance(part, Whole):
            train, offered, test = _by_splits(part, given, split, val_split)
            tests.append(test)
        else:
            train, offered = part, given
        divisions.append(_divide(train, offered, given is not None or bool(val_split), trained_on, hold_out))
    train, val, held_out = (concatenate(parts) for parts in zip(*divisions, strict=True))
    if len(divisions) > 1:  # One dataset may train on what another keeps apart.
        train = _without_photos(
            train, concatenate([held_out, *tests]), "another dataset's test or held-out split"
        )
        val = _not_trained_on(divisions[0].val if given is not None else val, _fingerprints(train))
    return Division(train, val, held_out)


def _by_splits(
    whole: Whole, given: Dataset | None, split: str | None, val_split: str | None
) -> tuple[Dataset, Dataset | None, Dataset]:
    """The pictures to train on, those on offer for validation, and the test pictures kept from both."""
    tests = whole.with_role("test")
    vals = whole.named(val_split) if val_split else whole.with_role("val")
    trains = whole.named(split) if split else whole.with_role("train", "trainval")
    if trains and not split and whole.unassigned:
        _warn(f"{whole.name}: {whole.unassigned} pictures are not in any split, so they are trained on")
        trains = [*trains, UNASSIGNED]
    train = whole.select(trains, less=() if trains or split else [*vals, *tests])
    if len(train) == 0 and not trains and (vals or tests):
        raise InputError(
            f"{whole.name}: there is no training split, only {listed([*vals, *tests])}; "
            "choose the split to train on with --split"
        )
    test = whole.select(tests, quietly=True) if tests and not split else train[:0]

    val = whole.select(vals) if val_split else given
    if val is not None:
        if not _other_photos(train, val):
            raise InputError(
                f"{whole.name}: every training picture is also in {_name(val)}, which is used for validation"
            )
        train = _without_photos(train, val, _name(val))
    elif vals and split != EVERYTHING:
        val = _not_trained_on(whole.select(vals, less=[*trains, *tests]), _fingerprints(train))
        val = val.subset(_other_than(val, _fingerprints(test)))
        train = train if split else _without_photos(train, val, _name(val))
    return _without_photos(train, test, _name(test)), val, test


def _divide(
    train: Dataset, offered: Dataset | None, is_named: bool, trained_on: Collection[bytes], hold_out: HoldOut
) -> Division:
    if offered is not None and is_named:
        val = _not_trained_on(offered, _fingerprints(train))
        if len(val) == 0 < len(offered):
            raise InputError(
                "every validation picture is also a training picture; "
                "pass no validation data, and pydet holds out some pictures"
            )
        _warn_if_trained_on(val, trained_on)
        return Division(train, val, train[:0])
    if offered is not None and len(val := _not_trained_on(offered, trained_on)):
        return Division(train, val, train[:0])
    held = hold_out(train)
    val = replace(train.subset(sorted(held)), split=None)
    return Division(train.subset([index for index in range(len(train)) if index not in held]), val, val)


def unused_in_training(data: Dataset) -> list[str]:
    """What was labelled in a whole dataset, but would be neither learnt nor scored by default."""
    if not any(len(sample.boxes) for sample in data):
        return ["there are no labelled objects"] if len(data) else []
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            train = for_training(replace(data, is_whole=True), None, None, None, (), lambda _: ()).train
    except InputError:  # It is only for scoring.
        return []
    used, reasons = {sample.image for sample in train}, []
    others = (sample for sample in data if sample.image not in used)
    if unused := [one.image for one in others if not {"val", "test"} & set(map(role, one.splits))]:
        reasons.append(
            f"{len(unused)} pictures, such as {unused[0]}, are not used in training, because they are in "
            "another split, or are copies or versions of validation or test pictures"
        )
    labelled = {label for sample in data for label in sample.labels[~sample.crowd].tolist()}
    learnt = {label for sample in train for label in sample.labels[~sample.ignored].tolist()}
    if names := [data.classes[label] for label in sorted(labelled - learnt)]:
        reasons.append(f"these classes have no object that training can learn: {listed(names)}")
    return reasons


class Scoring(NamedTuple):
    """`left_out` counts the pictures that `data` lacks because the model was trained on them."""

    data: Dataset
    left_out: int


def for_scoring(data: Whole | Dataset, split: str | None, trained_on: Collection[bytes]) -> Scoring:
    """By default the first that has any new picture, of the validation split, the test split and all."""
    chosen = []
    for part in _parts(data, must_be_whole=bool(split)):
        if isinstance(part, Whole) and not split:
            chosen.append(_first_with_new_pictures(part, trained_on))
        else:
            chosen.append(
                Scoring(part.select(part.named(split or "")) if isinstance(part, Whole) else part, 0)
            )
            _warn_if_trained_on(chosen[-1].data, trained_on)
    scoring = Scoring(concatenate([one.data for one in chosen]), sum(one.left_out for one in chosen))
    if scoring.left_out and not scoring.data.has_objects:
        raise InputError(
            f"the model was trained on all {scoring.left_out} labelled pictures, so none is left to score; "
            f"give other pictures, or score these anyway with --split {EVERYTHING}"
        )
    return scoring


def _first_with_new_pictures(whole: Whole, trained_on: Collection[bytes]) -> Scoring:
    for splits in [*filter(None, [whole.with_role("val"), whole.with_role("test")]), []]:
        data = whole.select(splits)
        new = data.subset(new_photos(data, trained_on))
        if len(new) == len(data) or new.has_objects:
            break
    return Scoring(new, len(data) - len(new))


def _parts(data: Whole | Dataset, must_be_whole: bool) -> list[Whole | Dataset]:
    """Joined datasets stay together unless one of them is whole."""
    if isinstance(data, Whole):
        return [data]
    parts = data.parts if any(part.is_whole for part in data.parts) else [data]
    return [_AlreadyRead(part) if part.is_whole or must_be_whole else part for part in parts]


def _fingerprints(data: Dataset) -> set[bytes]:
    return {fingerprint for fingerprint, *_ in data.identities if fingerprint}


def _other_than(data: Dataset, fingerprints: Collection[bytes]) -> Sequence[int]:
    if not fingerprints:
        return range(len(data))
    return [index for index, (own, *_) in enumerate(data.identities) if own not in fingerprints]


def new_photos(data: Dataset, trained_on: Collection[bytes]) -> list[int]:
    """A new version of a photo that was trained on is not new."""
    keys = photos(data.identities)
    known = {key for key, (own, *_) in zip(keys, data.identities, strict=True) if own in trained_on}
    return [index for index, key in enumerate(keys) if key not in known]


def _not_trained_on(val: Dataset, trained_on: Collection[bytes]) -> Dataset:
    rest = val.subset(_other_than(val, trained_on))
    if len(rest) < len(val):
        _warn(f"{len(val) - len(rest)} pictures of {_name(val)} are used in training, so they are not scored")
    return rest


def _warn_if_trained_on(data: Dataset, trained_on: Collection[bytes]) -> None:
    if count := len(data) - len(_other_than(data, trained_on)):
        _warn(f"the model was trained on {count} of the {len(data)} pictures that it is scored on")


def _other_photos(train: Dataset, other: Dataset) -> list[int]:
    """The pictures that are neither copies nor versions of any in `other`."""
    keys = photos([*train.identities, *(identity for identity in other.identities if identity.fingerprint)])
    taken = set(keys[len(train) :])
    return [index for index, key in enumerate(keys[: len(train)]) if key not in taken]


def _without_photos(train: Dataset, other: Dataset, name: str) -> Dataset:
    rest = _other_photos(train, other) if len(other) else range(len(train))
    if len(rest) == 0 < len(train):
        _warn(f"every training picture is also in {name}, so scores on it will be too high")
        return train
    if shared := len(train) - len(rest):
        _warn(
            f"{shared} pictures are not used in training, because they, or copies or Roboflow's versions "
            f"of them, are in {name}"
        )
    return train.subset(rest)


def _name(data: Dataset) -> str:
    return data.split or "the validation set"


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=2)
