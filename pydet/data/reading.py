"""Reads a dataset in any of the formats, whole or by split."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path

from pydet.data.checking import Checked, check_entries
from pydet.data.dataset import Dataset
from pydet.data.discovery import Findings, discover
from pydet.data.formats.labels import ANY_CLASS, Entry
from pydet.data.problems import Problem, by_folder, report
from pydet.data.screening import screen
from pydet.data.split_names import role, split_in, splits_meant
from pydet.data.splits import Whole, is_selected
from pydet.structures.classes import class_key, usual_spellings


def read_dataset(
    path: str | PathLike[str],
    split: str | None = None,
    *,
    images: str | PathLike[str] | None = None,
    keypoints: bool = False,
    format: str | None = None,
) -> Dataset:
    """Reads a dataset and checks its labels and pictures.

    The format is detected automatically. It can be Pascal VOC, COCO, YOLO, CSV, Open Images, LabelMe, CVAT,
    Label Studio or imglab. A label that cannot be read costs its picture, and not the dataset. You get a
    warning about any picture or box that is left out.

    Args:
        path: The dataset's folder, or its label file.
        split: The split to read, such as "train", "val" or "test". By default the whole dataset is read, and
            `train` and `evaluate` choose among its splits in the same way as the commands.
        images: The folder of the pictures, if they are not with the labels.
        keypoints: If the dataset has label files both with and without keypoints, read those with keypoints.
        format: Read only the labels in this format: "voc", "coco", "yolo", "csv", "open-images", "labelme",
            "cvat", "label-studio" or "imglab".

    Returns:
        A sequence with one `Sample` for each picture. Its `classes` attribute has the class names.

    Raises:
        InputError: If no labels can be read, the split does not exist, or a file for many pictures is
            malformed, or the labels are ambiguous. The message names the file and the line.
    """
    contents = Contents(Path(path), Path(images) if images else None, split, keypoints, format)
    return replace(contents.select(contents.named(split) if split else ()), is_whole=not split)


class Contents(Whole):
    """A dataset's labels, with its pictures not yet opened.

    Attributes:
        passed_over: Why each file that might have held labels does not.
    """

    def __init__(
        self, path: Path, images: Path | None, split: str | None, keypoints: bool, format: str | None = None
    ) -> None:
        found = discover(path, images, split, keypoints, format)
        self.name = str(path)
        self.formats = list(dict.fromkeys(labels.format for labels in found.labels if labels.format))
        self.passed_over = list(map(str, found.passed_over))
        self._entries = [entry for labels in found.labels for entry in labels.entries]
        self._aliases = found.aliases
        members = _share_splits(self._entries, found.lists) or _splits_by_file_name(self._entries)
        self.splits = {split: len(members[split]) for split in sorted(members)}
        self.unassigned = len({entry.image for entry in self._entries if entry.image and not entry.splits})

        screened = screen(self._entries)
        declared = dict.fromkeys(name for labels in found.labels for name in labels.classes)
        used = Counter(
            thing.name for entry in self._entries for thing in entry.objects if thing.name != ANY_CLASS
        )
        respelt = usual_spellings(list(declared), used)
        for entry in self._entries if respelt else ():
            entry.objects = [one._replace(name=respelt.get(one.name, one.name)) for one in entry.objects]
        self.classes = (*declared, *sorted(used.keys() - declared.keys() - respelt.keys()))
        names = (name for labels in found.labels for name in labels.keypoint_names)
        self.keypoint_names = tuple(dict.fromkeys(names))
        mirrors = (tuple(labels.keypoint_mirror) for labels in found.labels)
        self._keypoint_mirror = next((one for one in mirrors if len(one) == len(self.keypoint_names)), ())
        self._unreported = [
            *found.problems,
            *(problem for labels in found.labels for problem in labels.problems),
            *screened,
            *(Problem(f"{path}: the class {odd!r} is read as {usual!r}") for odd, usual in respelt.items()),
            *_alike_classes(path, self.classes),
            *_unlabelled_pictures(found, self._entries),
        ]

    def check(self) -> None:
        """Raises for a label file that could not be read at all, or labels in doubt that leave no class."""
        of_entries = [problem for entry in self._entries for problem in entry.problems if not self.classes]
        report([problem for problem in [*self._unreported, *of_entries] if problem.fatal])

    def named(self, split: str) -> list[str]:
        if not splits_meant(split, self.splits):
            self.check()  # Its file may be the bad one.
            split = self._aliases.get(split, split)
        return super().named(split)

    def survey(self, splits: Collection[str], less: Collection[str] = ()) -> tuple[Checked, list[Problem]]:
        """What `select` would give, and all its problems."""
        entries = [entry for entry in self._entries if is_selected(entry.splits, splits, less)]
        problems, self._unreported = self._unreported, []
        checked = check_entries(entries, self.classes, self.keypoint_names, problems)
        if checked.left_out > 1:  # First, since only the first warnings are shown.
            counts = f"{checked.left_out} of {checked.left_out + len(checked.samples)}"
            problems.insert(0, Problem(f"{self.name}: {counts} labelled pictures are left out"))
        wanted = entries or self._entries
        if not any(entry.image for entry in wanted) and not any(problem.fatal for problem in problems):
            reasons = [*(problem for entry in wanted for problem in entry.problems), *problems]
            example = f" ({reasons[0].message})" if reasons else ""
            cure = "; give their folder with --images" if wanted else ""
            problems.insert(
                0, Problem(f"{self.name}: none of its pictures was found{example}{cure}", fatal=True)
            )
        return checked, problems

    def select(self, splits: Collection[str], less: Collection[str] = (), quietly: bool = False) -> Dataset:
        checked, problems = self.survey(splits, less)
        report([] if quietly else problems)
        return self.dataset(checked, splits)

    def dataset(self, checked: Checked, splits: Collection[str]) -> Dataset:
        return Dataset(
            checked.samples,
            self.classes,
            "+".join(filter(None, splits)) or None,
            self.keypoint_names,
            checked=True,
            keypoint_mirror=self._keypoint_mirror,
            known_identities=checked.identities,
            name=self.name,
        )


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


def _splits_by_file_name(entries: Sequence[Entry]) -> dict[str, set[Path]]:
    """For pictures that are all called train_1.jpg, test_1.jpg and so on."""
    named = [(entry, split_in(entry.image.stem) or "") for entry in entries if entry.image]
    roles = {role(split) for _, split in named}
    if None in roles or "train" not in roles or len(roles) < 2:
        return {}
    for entry, split in named:
        entry.splits = {split.rstrip("0123456789")}
    return _share_splits(entries, {})


def _alike_classes(path: Path, classes: Sequence[str]) -> list[Problem]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[class_key(name)].append(repr(name))
    alike = (" and ".join(names) for names in spellings.values() if len(names) > 1)
    return [
        Problem(f"{path}: {names} have similar names, but are kept as different classes") for names in alike
    ]


def _unlabelled_pictures(found: Findings, entries: Sequence[Entry]) -> list[Problem]:
    """They may well hold objects, so they cannot serve as background."""
    known = {entry.image for entry in entries}.union(*(labels.set_aside for labels in found.labels))
    missed = [image for image in found.pictures.files if image not in known]
    if not found.complete:  # The files that were not read may label the pictures of other splits.
        splits = {split for entry in entries for split in entry.splits}
        folders = {entry.image.parent for entry in entries if entry.image}
        missed = [
            image for image in missed if image.parent in folders and found.pictures.split_of(image) in splits
        ]
    return by_folder(missed, "not in any label file")
