"""The files beside the labels: a data.yaml, darknet's .data, or a list of names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import yaml

from pydet.data.finder import Finder
from pydet.data.formats.lists import read_list
from pydet.data.formats.yolo.lines import Meaning
from pydet.data.problems import Problem
from pydet.data.split_names import role
from pydet.data.tree import MAX_DEPTH, absolute, as_path, files_under, pictures_among
from pydet.errors import InputError
from pydet.text import read_class_names, read_start, read_text

_NAME_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_MOST_KEYPOINTS = 10_000
_DESCRIBES_A_DATASET = re.compile(r"""(?<![\w-])(names|nc)["']?\s*:""")
CHOSEN_LISTS = {"train": "to-learn.txt", "val": "to-score.txt"}  # pydet's own choice, for other trainers
_DATA_OPTION = re.compile(r"^[ \t]*(\w+)[ \t]*=[ \t]*(.*?)[ \t]*$", re.MULTILINE)


@dataclass
class Description:
    """All that is not in the label files.

    Attributes:
        splits: The pictures of each split of a YAML file, which are all that count.
        lists: The split that each list of pictures stands for, whatever its own name.
        meaning: Of the lines, where it is stated.
    """

    classes: list[str] = field(default_factory=list)
    splits: dict[str, list[Path]] = field(default_factory=dict)
    lists: list[tuple[Path, str]] = field(default_factory=list)
    meaning: Meaning | None = None
    keypoint_mirror: list[int] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def lists_names(path: Path) -> bool:
    return path.suffix.lower() == ".names" or path.name.lower() in _NAME_LISTS


def describe_yolo(files: Sequence[Path], pictures: Finder) -> Description | None:
    """From the files of a dataset, or None if none of them describes one."""
    yamls = [path for path in files if path.suffix.lower() in (".yaml", ".yml")]
    documents = {path: _load(path) for path in yamls if _DESCRIBES_A_DATASET.search(read_start(path))}
    found = {
        path: _from_yaml(path, fields, pictures) for path, fields in documents.items() if "names" in fields
    }
    if found:
        return _the_one(found)
    darknet = _the_one(
        {path: own for path in files if path.suffix.lower() == ".data" and (own := _from_data(path))}
    )
    if darknet is not None and darknet.classes:
        return darknet
    named = _the_one({path: Description(read_class_names(path)) for path in files if lists_names(path)})
    return replace(darknet, classes=named.classes) if darknet and named else darknet or named


def _the_one(found: dict[Path, Description]) -> Description | None:
    if not found:
        return None
    (first, description), *others = found.items()
    for path, other in others:
        if replace(other, problems=description.problems) != description:
            raise InputError(f"{first} and {path} describe different datasets; pass the one that you want")
    return description


def _from_data(path: Path) -> Description | None:
    options = dict(_DATA_OPTION.findall(read_start(path)))
    description = Description()
    for key, written in options.items():
        if key not in ("names", "train", "valid", "test") or not written:
            continue
        source = _locate(written, "", path.parent)
        if source is None or not source.is_file():
            description.problems.append(Problem(f"{path}: {key} is {written!r:.200}, which was not found"))
        elif key == "names":
            description.classes = read_class_names(source)
        else:
            description.lists.append((source, key))
    return description if options.keys() & {"names", "train", "valid"} else None


def _load(path: Path) -> dict[str, Any]:
    """Every value stays text, so a class may be called `no` or `007`."""
    try:
        document = yaml.load(read_text(path), yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise InputError(f"{path}:{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, RecursionError):
        raise InputError(f"{path}: not valid YAML, or nested too deeply") from None
    return document if isinstance(document, dict) else {}


def _from_yaml(path: Path, fields: dict[str, Any], pictures: Finder) -> Description:
    description = Description(_names(fields["names"], path))
    if fields.get("nc", str(len(description.classes))) != str(len(description.classes)):
        raise InputError(f"{path}: nc must equal the number of names, which is {len(description.classes)}")
    match fields.get("kpt_shape"):
        case None:
            pass
        case [str(count), "2" | "3" as step] if count.isdecimal() and float(count) <= _MOST_KEYPOINTS:
            description.meaning = Meaning(int(float(count)), int(step))
            description.keypoint_mirror = _mirror(fields.get("flip_idx"), int(float(count)), path)
        case _:
            raise InputError(f"{path}: kpt_shape must be [points, 2] or [points, 3]")

    if all(fields.get(split) == name for split, name in CHOSEN_LISTS.items()):
        return description  # The dataset's own splits are in the other lists.
    base = fields["path"] if isinstance(fields.get("path"), str) else ""
    for split, given in fields.items():
        if not (role(split) and split.isalnum()) or given in ("", "null", "~"):
            continue
        for written in given if isinstance(given, list) else [given]:
            if not isinstance(written, str):
                raise InputError(f"{path}: {split} must be a path or a list of paths")
            if (source := _locate(written, base, path.parent)) is None:
                description.problems.append(
                    Problem(f"{path}: {split} is {written!r:.200}, which was not found")
                )
                continue
            if listed := source.is_file():
                description.lists.append((source, split))
            images = read_list(source, pictures, []) if listed else files_under(source, description.problems)
            description.splits.setdefault(split, []).extend(pictures_among(images))
    return description


def _names(given: Any, path: Path) -> list[str]:
    if isinstance(given, dict) and given.keys() == {str(label) for label in range(len(given))}:
        given = [given[str(label)] for label in range(len(given))]
    if not (isinstance(given, list) and given and all(isinstance(name, str) and name for name in given)):
        raise InputError(f"{path}: names must be a list, or a mapping from 0, 1, 2 and so on to names")
    return given


def _mirror(given: Any, count: int, path: Path) -> list[int]:
    if not given:
        return []
    is_flat = isinstance(given, list) and all(isinstance(point, str) for point in given)
    if not is_flat or sorted(given) != sorted(map(str, range(count))):
        raise InputError(f"{path}: flip_idx must list each number from 0 to {count - 1} once")
    return list(map(int, given))


def _locate(written: str, base: str, folder: Path) -> Path | None:
    """Paths often date from where the dataset was made, so the longest end that exists here comes first."""
    own, above = (
        [part for part in as_path(text).parts if part not in ("/", "..")] for text in (written, base)
    )
    parts = own if as_path(written).is_absolute() else [*above[-MAX_DEPTH:], *own]
    inside = [folder.joinpath(*parts[start:]) for start in range(len(parts))[-2 * MAX_DEPTH :]]
    if len(own) > 1 and role(own[-2]):  # A missing test/images is not the `images` of all splits.
        inside.pop()
    as_given = folder / as_path(base) / as_path(written)
    # A path that leads outside is tried only before the last name alone.
    longer = 0 if absolute(as_given).is_relative_to(folder) else sum(path.parent != folder for path in inside)
    choices = [*inside[:longer], as_given, *inside[longer:]]
    return next(filter(None, map(_in_any_case, choices)), None)


def _in_any_case(path: Path) -> Path | None:
    """The path if it exists, as it would on Windows or macOS."""
    found = Path(absolute(path).anchor)
    try:
        for name in absolute(path).parts[1:]:
            alike = (child for child in found.iterdir() if child.name.casefold() == name.casefold())
            found = found / name if (found / name).exists() else next(alike)
    except (OSError, StopIteration):
        return None
    return found
