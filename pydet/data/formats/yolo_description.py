"""What names the classes and splits of a YOLO dataset: a data.yaml, or darknet's list of names."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from pydet.data.formats.lists import read_list
from pydet.data.problems import Problem
from pydet.data.splits import role
from pydet.data.text import read_class_names, read_text
from pydet.data.tree import Finder, absolute, as_path, files_under, pictures_among
from pydet.errors import InputError

_NAME_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_MOST_KEYPOINTS = 10_000


@dataclass
class Description:
    classes: list[str] = field(default_factory=list)
    splits: dict[str, list[Path]] = field(default_factory=dict)
    keypoint_names: list[str] = field(default_factory=list)
    values_in_keypoint: int = 3
    problems: list[Problem] = field(default_factory=list)


def lists_names(path: Path) -> bool:
    return path.suffix.lower() == ".names" or path.name.lower() in _NAME_LISTS


def describe_yolo(files: Sequence[Path], pictures: Finder) -> Description | None:
    """From the files of a dataset, or None if none of them names classes."""
    documents = {path: _load(path) for path in files if path.suffix.lower() in (".yaml", ".yml")}
    found = {
        path: _from_yaml(path, fields, pictures) for path, fields in documents.items() if "names" in fields
    }
    found = found or {path: Description(read_class_names(path)) for path in files if lists_names(path)}
    if not found:
        return None
    (first, description), *others = found.items()
    for path, other in others:
        if (other.classes, other.splits) != (description.classes, description.splits):
            raise InputError(f"{first} and {path} describe different datasets; give the one that you mean")
    return description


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
        raise InputError(f"{path}: nc is not {len(description.classes)}, the number of its names")
    match fields.get("kpt_shape"):
        case None:
            pass
        case [str(count), "2" | "3" as step] if count.isdecimal() and int(count) <= _MOST_KEYPOINTS:
            description.keypoint_names = [str(point) for point in range(int(count))]
            description.values_in_keypoint = int(step)
        case _:
            raise InputError(f"{path}: kpt_shape must be [points, 2] or [points, 3]")

    base = fields["path"] if isinstance(fields.get("path"), str) else ""
    for split, given in fields.items():
        if not (role(split) and split.isalnum()) or given in ("", "null", "~"):
            continue
        for written in given if isinstance(given, list) else [given]:
            if not isinstance(written, str):
                raise InputError(f"{path}: {split} must be a path or a list of paths")
            if (source := _locate(written, base, path.parent)) is None:
                description.problems.append(Problem(f"{path}: {split} is {written!r}, which is not there"))
                continue
            listed = source.is_file()
            images = read_list(source, pictures, description.problems) if listed else files_under(source)
            description.splits.setdefault(split, []).extend(pictures_among(images))
    return description


def _names(given: Any, path: Path) -> list[str]:
    if isinstance(given, dict) and given.keys() == {str(label) for label in range(len(given))}:
        given = [given[str(label)] for label in range(len(given))]
    if not (isinstance(given, list) and given and all(isinstance(name, str) and name for name in given)):
        raise InputError(f"{path}: names must be a list of names, or map 0, 1, 2 and so on to them")
    return given


def _locate(written: str, base: str, folder: Path) -> Path | None:
    """Paths often date from where the dataset was made, so the longest end that exists here comes first."""
    parts = [part for part in as_path(written).parts if part not in ("/", "..")]
    inside = [folder.joinpath(*parts[start:]) for start in range(len(parts))]
    if len(parts) > 1 and role(parts[-2]):  # A missing test/images is not the `images` of all splits.
        inside.pop()
    as_given = folder / as_path(base) / as_path(written)
    stays_inside = absolute(as_given).is_relative_to(folder)
    choices = (
        [as_given, *inside]
        if stays_inside
        else [*inside[: len(parts) - 1], as_given, *inside[len(parts) - 1 :]]
    )
    return next((absolute(path) for path in choices if path.exists()), None)
