"""Finds the label files in a dataset's folder, and gives each to the reader of its format."""

import errno
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydet.data.finder import Finder
from pydet.data.formats.label_studio import is_brush_mask
from pydet.data.formats.labelme import use_embedded_picture
from pydet.data.formats.labels import Entry, Labels, NotLabelsError, noting
from pydet.data.formats.lists import read_list, split_listed_in
from pydet.data.formats.namesakes import return_borrowed_pictures
from pydet.data.formats.recognition import SUFFIXES, TABLES, format_named, read_label_file, split_of_file
from pydet.data.formats.yolo.description import Description, describe_yolo, lists_names
from pydet.data.formats.yolo.reading import read_yolo
from pydet.data.problems import Problem, report
from pydet.data.split_names import splits_meant
from pydet.data.tree import absolute, files_under, pictures_among
from pydet.errors import InputError

_COCO_TASKS = re.compile(r"(instances|person_keypoints|captions|stuff|panoptic|image_info)_.*\.json")
_EXPECTED = (
    "Pascal VOC, CVAT or imglab XML; COCO, LabelMe or Label Studio JSON; YOLO text files; "
    "or a CSV with the columns filename, class, xmin, ymin, xmax and ymax"
)
_MOST_NEAR_MISSES = 3


@dataclass
class Findings:
    """All that was read.

    Attributes:
        complete: Whether every label file was read, so that a picture in none of them has no labels.
        lists: The pictures of each split that a list names.
        aliases: The split of each list that a description gave another name, as in `valid = test.txt`.
        passed_over: Why each other file of a kind that can hold labels does not.
    """

    pictures: Finder
    complete: bool
    labels: list[Labels] = field(default_factory=list)
    lists: dict[str, list[Path]] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)
    passed_over: list[NotLabelsError] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def discover(
    path: Path, images: Path | None, split: str | None, keypoints: bool, format: str | None
) -> Findings:
    """Reads the labels in a folder or a file. COCO files of splits other than `split` are skipped."""
    format = format and format_named(format)
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    path = absolute(path)
    root = path if path.is_dir() else path.parent
    is_whole = not path.is_dir() and path.suffix.lower() in SUFFIXES
    problems, other_tasks = list[Problem](), dict[Path, str]()
    files = [path] if is_whole and images else files_under(root, problems)
    pictures, tables = _pictures(root, files, images, problems), _with_suffix(files, *TABLES)
    if path.is_dir():
        other_tasks = _other_coco_tasks(files, "person_keypoints" if keypoints else "instances")
        files = [file for file in files if file not in other_tasks]
    elif is_whole:
        files = [path]
    else:  # A description of a YOLO dataset, whose labels are the text files around it.
        around = _with_suffix(files, ".txt", ".names")
        files = [path, *(file for file in around if path.suffix.lower() == ".data" or not lists_names(file))]

    label_files = _with_suffix(files, *SUFFIXES)
    needed = _needed_for(split, label_files, pictures)
    found = Findings(pictures, complete=not is_whole and len(needed) == len(label_files), problems=problems)
    _read_label_files(needed, tables, format, found)
    with noting(found.problems):
        _read_text_files(files, format, found)
    _pass_over_tasks(other_tasks, found)
    if keypoints:
        found.labels = [labels for labels in found.labels if labels.keypoint_names] or found.labels
    if not found.labels:
        report([problem for problem in found.problems if problem.fatal])
        expected = f"the format {format}" if format else _EXPECTED
        raise InputError(
            f"{path}: no labels were found{_near_misses(files, found, format)}; expected {expected}"
        )
    return found


def _with_suffix(files: Sequence[Path], *suffixes: str) -> list[Path]:
    return [path for path in files if path.suffix.lower() in suffixes]


def _pictures(root: Path, files: Sequence[Path], images: Path | None, problems: list[Problem]) -> Finder:
    """A folder of labels alone, such as `annotations`, has its pictures beside it."""
    others = _with_suffix(files, ".txt", *SUFFIXES)
    if images is not None:
        if not (found := pictures_among(files_under(absolute(images), problems))):
            raise InputError(f"{images}: there are no pictures in this folder")
        return Finder(found, root if absolute(images).is_relative_to(root) else absolute(images), others)
    if (found := pictures_among(files)) or not re.search("ann|label|xml|json|csv|^data$", root.name.lower()):
        return Finder(found, root, others)
    return Finder(pictures_among(files_under(root.parent, problems)), root.parent, others)


def _other_coco_tasks(files: list[Path], wanted: str) -> dict[Path, str]:
    """COCO labels the same pictures for several tasks."""
    tasks = {path: match[1] for path in files if (match := _COCO_TASKS.fullmatch(path.name))}
    task = next((task for task in (wanted, "instances", "person_keypoints") if task in tasks.values()), None)
    return {path: own for path, own in tasks.items() if task not in (None, own)}


def _pass_over_tasks(tasks: dict[Path, str], found: Findings) -> None:
    """A conversion must say that it drops their keypoints or captions."""
    found.passed_over += [NotLabelsError(f"{file}: it is for another of COCO's tasks") for file in tasks]
    for task in sorted(set(tasks.values()) - {"image_info"}):
        for entry in (entry for labels in found.labels for entry in labels.entries):
            entry.unread[f"pictures' labels in the {task} files"] = 1


def _needed_for(split: str | None, files: list[Path], pictures: Finder) -> list[Path]:
    """Other formats are read whole, since only all their files together tell the classes."""
    jsons = [path for path in _with_suffix(files, ".json") if split and not pictures.has_namesake(path)]
    splits = {path: split_of_file(path, pictures) for path in jsons}
    meant = splits_meant(split, filter(None, splits.values())) if split else []
    return [path for path in files if not meant or splits.get(path) in (None, *meant)]


def _read_label_files(
    files: Sequence[Path], tables: Sequence[Path], format: str | None, found: Findings
) -> None:
    by_format: dict[str, list[Entry]] = defaultdict(list)
    for path in files:
        with noting(found.problems):
            try:
                labels = read_label_file(path, tables, found.pictures, format)
            except NotLabelsError as reason:
                found.passed_over.append(NotLabelsError(str(reason), reason.is_close))  # Not its traceback.
            else:
                found.labels.append(labels)
                by_format[labels.format] += labels.entries
    for entries in by_format.values():
        return_borrowed_pictures(entries, found.pictures)
    for entry in by_format["LabelMe"]:
        if entry.image is None:
            use_embedded_picture(entry)


def _read_text_files(files: Sequence[Path], format: str | None, found: Findings) -> None:
    """Lists, and YOLO's labels. Beside another format, those count only if their classes are named."""
    may_be_yolo = format in (None, "yolo")
    description = describe_yolo(files, found.pictures) if may_be_yolo else None
    described = description.lists if description else []
    texts = [path for path in _with_suffix(files, ".txt") if not lists_names(path)]
    lists = {path: split for path in texts if (split := split_listed_in(path, found.pictures))}
    found.aliases = {lists.pop(path): split for path, split in described if path in lists}
    for path, split in [*lists.items(), *described]:
        with noting(found.problems):
            found.lists.setdefault(split, []).extend(read_list(path, found.pictures, found.problems))

    if may_be_yolo and (description is not None or not any(labels.format for labels in found.labels)):
        labels = read_yolo(description or Description(), [t for t in texts if t not in lists], found.pictures)
        found.labels += [labels] if labels else []


def _near_misses(files: Sequence[Path], found: Findings, format: str | None) -> str:
    misses, is_beside = list(found.passed_over), found.pictures.has_namesake
    texts = _with_suffix(files, ".txt") if format in (None, "yolo") else []
    if text := max(texts, key=lambda path: (is_beside(path), not lists_names(path)), default=None):
        expected = "expected a class index followed by four fractions"
        misses.append(NotLabelsError(f"{text}:1: {expected}", is_close=is_beside(text)))
    if mask := next(filter(is_brush_mask, files), None):
        misses.append(
            NotLabelsError(f"{mask}: Label Studio's mask files are not read; export JSON", is_close=True)
        )
    if not misses and (other := min(set(files) - set(found.pictures.files), default=None)):
        misses.append(NotLabelsError(f"{other}: files of this type hold no labels that pydet reads"))
    reasons = [str(reason) for reason in sorted(misses, key=lambda reason: not reason.is_close)]
    if not found.pictures.files:
        reasons.append("there are no pictures either")
    return f" ({'; '.join(reasons[:_MOST_NEAR_MISSES])})" if reasons else ""
