"""Reads a dataset in any of the formats, whole or by split."""

import warnings
from collections import defaultdict
from collections.abc import Collection, Sequence
from os import PathLike
from pathlib import Path

from pydet.data.checking import check_entries
from pydet.data.classes import class_key, listed
from pydet.data.dataset import Dataset
from pydet.data.discovery import Findings, discover
from pydet.data.formats.labels import Entry
from pydet.data.problems import Problem, report
from pydet.data.splits import role, splits_meant, without
from pydet.errors import InputError


def read_dataset(
    path: str | PathLike[str],
    split: str | None = None,
    *,
    images: str | PathLike[str] | None = None,
    keypoints: bool = False,
) -> Dataset:
    """Reads and checks Pascal VOC, COCO, YOLO, CSV or imglab labels. It warns of all that it leaves out.

    Args:
        path: The dataset's folder, or its label file.
        split: The part to read, such as "train", "val" or "test". By default it is read whole.
        images: The pictures' folder, if they are not with the labels.
        keypoints: Where label files with and without keypoints lie side by side, read those with.

    Raises:
        InputError: If the labels' meaning is in doubt. The message names the file and the line.
    """
    return Contents(Path(path), Path(images) if images else None, split, keypoints).read(split)


class Contents:
    """A dataset's labels, with its pictures not yet opened.

    Attributes:
        splits: How many pictures each split has.
        unassigned: How many are in none.
        problems: Those that no single picture is to blame for, until a reading has reported them.
    """

    def __init__(self, path: Path, images: Path | None, split: str | None, keypoints: bool) -> None:
        found = discover(path, images, split, keypoints)
        self.path = path
        self.formats = list(dict.fromkeys(labels.format for labels in found.labels))
        self._entries = [entry for labels in found.labels for entry in labels.entries]
        members = _share_splits(self._entries, found.lists)
        self.splits = {split: len(members[split]) for split in sorted(members)}
        self.unassigned = len({entry.image for entry in self._entries if entry.image and not entry.splits})

        declared = dict.fromkeys(name for labels in found.labels for name in labels.classes)
        used = {thing.name for entry in self._entries for thing in entry.objects}
        self.classes = (*declared, *sorted(used - declared.keys()))
        names = (name for labels in found.labels for name in labels.keypoint_names)
        self.keypoint_names = tuple(dict.fromkeys(names))
        self.problems = [
            *found.problems,
            *(problem for labels in found.labels for problem in labels.problems),
            *_alike_classes(path, self.classes),
            *_unlabelled_pictures(found, self._entries),
        ]

    def with_role(self, *roles: str) -> list[str]:
        """The splits of the first of `roles` that has any."""
        by_role = ([split for split in self.splits if role(split) == wanted] for wanted in roles)
        return next(filter(None, by_role), [])

    def named(self, split: str) -> list[str]:
        if meant := splits_meant(split, self.splits):
            return meant
        report([problem for problem in self.problems if problem.fatal])  # Its file may be the bad one.
        known = f"its splits are {listed(list(self.splits))}" if self.splits else "it has no splits"
        raise InputError(f"{self.path}: there is no split named {split!r}; {known}")

    def survey(self, splits: Collection[str], less: Collection[str] = ()) -> tuple[Dataset, list[Problem]]:
        """The pictures in any of `splits`, or all for none, and in none of `less`; and their problems."""
        entries = [
            entry
            for entry in self._entries
            if (not splits or not entry.splits.isdisjoint(splits)) and entry.splits.isdisjoint(less)
        ]
        problems, self.problems = self.problems, []
        samples = check_entries(entries, self.classes, self.keypoint_names, problems)
        if entries and not any(entry.image or any(p.fatal for p in entry.problems) for entry in entries):
            message = f"{self.path}: none of its pictures was found; name their folder with --images"
            problems.insert(0, Problem(message, fatal=True))
        name = "+".join(splits) or None
        return Dataset(samples, self.classes, name, self.keypoint_names, checked=True), problems

    def read(self, split: str | Collection[str] | None, less: Collection[str] = ()) -> Dataset:
        data, problems = self.survey(self.named(split) if isinstance(split, str) else split or (), less)
        report(problems)
        return data


def read_for_training(
    path: Path, split: str | None, val_split: str | None, images: Path | None, keypoints: bool
) -> tuple[Dataset, Dataset | None]:
    """The pictures to learn from, and those to validate on if the dataset has others for that."""
    contents = Contents(path, images, None, keypoints)
    tests = contents.with_role("test")
    vals = contents.named(val_split) if val_split else contents.with_role("val")
    trains = contents.named(split) if split else contents.with_role("train", "trainval")
    if trains and not split and contents.unassigned:
        warnings.warn(
            f"{path}: {contents.unassigned} pictures are in no split, and are not used", stacklevel=2
        )
    data = contents.read(trains, less=() if trains else [*vals, *tests])
    if len(data) == 0 and not trains:
        raise InputError(
            f"{path}: has only {listed([*vals, *tests])}; name the split to train on with --split"
        )
    if not val_split:
        val = contents.read(vals, less=[*trains, *tests]) if vals else None
        return data, val or None

    val = contents.read(vals)
    rest = without(data, val)
    if len(rest) == 0:
        raise InputError(f"{path}: every picture to train on is also in {val.split}, which is for validation")
    if len(rest) < len(data):
        warnings.warn(
            f"{len(data) - len(rest)} pictures are in {val.split}, and are not trained on", stacklevel=2
        )
    return rest, val


def read_for_evaluation(path: Path, split: str | None, images: Path | None, keypoints: bool) -> Dataset:
    """By default the validation split, or else the test split, or else all."""
    contents = Contents(path, images, split, keypoints)
    return contents.read(split or contents.with_role("val", "test"))


def _share_splits(entries: Sequence[Entry], lists: dict[str, list[Path]]) -> dict[str, set[Path]]:
    """Gives each entry every split that its picture is in, by whichever file. Lists overrule folders."""
    splits_of = defaultdict(set)
    for split, images in lists.items():
        for image in images:
            splits_of[image].add(split)
    on_lists = set(splits_of)
    for entry in entries:
        if entry.image is not None and entry.image not in on_lists:
            splits_of[entry.image] |= entry.splits
    members: dict[str, set[Path]] = defaultdict(set)
    for entry in entries:
        if entry.image is not None:
            entry.splits = splits_of[entry.image]
        for split in entry.splits:
            members[split].update(filter(None, [entry.image]))
    return members


def _alike_classes(path: Path, classes: Sequence[str]) -> list[Problem]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[class_key(name)].append(repr(name))
    alike = (" and ".join(names) for names in spellings.values() if len(names) > 1)
    return [Problem(f"{path}: {names} are spelt alike, but count as different classes") for names in alike]


def _unlabelled_pictures(found: Findings, entries: Sequence[Entry]) -> list[Problem]:
    """They may well hold objects, so they cannot serve as background."""
    labelled = {entry.image for entry in entries}
    folders = {image.parent for image in labelled if image and found.complete}
    missed = (image for image in found.pictures.files if image.parent in folders and image not in labelled)
    return [Problem(f"{image}: no label file mentions it, so it is left out") for image in missed]
