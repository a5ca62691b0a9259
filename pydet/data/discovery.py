"""Finds the label files in a dataset's folder, and gives each to the reader of its format."""

import errno
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pydet.data.formats.coco import read_coco
from pydet.data.formats.imglab import read_imglab
from pydet.data.formats.labels import Labels, noting
from pydet.data.formats.lists import names_a_split, read_list
from pydet.data.formats.table import read_table
from pydet.data.formats.voc import read_voc
from pydet.data.formats.xml_tree import read_xml
from pydet.data.formats.yolo import read_yolo
from pydet.data.formats.yolo_description import Description, describe_yolo, lists_names
from pydet.data.problems import Problem, report
from pydet.data.splits import split_in, splits_meant
from pydet.data.tree import Finder, absolute, files_under, pictures_among
from pydet.errors import InputError

_WHOLE_FILES = (".json", ".csv", ".tsv", ".xml")
_COCO_TASKS = re.compile(r"(instances|person_keypoints|captions|stuff|panoptic|image_info)_.*\.json")
_EXPECTED = (
    "Pascal VOC or imglab XML, COCO JSON, YOLO text files, "
    "or a CSV with the columns filename, class, xmin, ymin, xmax and ymax"
)


@dataclass
class Findings:
    """All that was read.

    Attributes:
        lists: The pictures of each split that a list names.
        complete: Whether every label file was read, so that a picture in none of them has no labels.
    """

    pictures: Finder
    complete: bool
    labels: list[Labels] = field(default_factory=list)
    lists: dict[str, list[Path]] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)


def discover(path: Path, images: Path | None, split: str | None, keypoints: bool) -> Findings:
    """Reads the labels in a folder or a file. COCO's files for splits other than `split` are passed over."""
    if not path.exists():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))
    path = absolute(path)
    root = path if path.is_dir() else path.parent
    is_whole = not path.is_dir() and path.suffix.lower() in _WHOLE_FILES
    files = [] if is_whole and images else files_under(root)
    pictures = _pictures(root, files, images)
    if path.is_dir():
        files = _of_one_coco_task(files, "person_keypoints" if keypoints else "instances")
    elif is_whole:
        files = [path]
    else:  # A description of a YOLO dataset, whose labels are the text files around it.
        files = [path, *(file for file in files if file.suffix.lower() == ".txt" and not lists_names(file))]

    needed = _needed_for(split, files, pictures)
    found = Findings(pictures, complete=path.is_dir() and len(needed) == len(files))
    for file in needed:
        with noting(found.problems):
            if names_a_split(file) and not pictures.with_stem(file.stem, file):
                found.lists.setdefault(file.stem, []).extend(read_list(file, pictures, found.problems))
            elif labels := _read_file(file, pictures):
                found.labels.append(labels)
    with noting(found.problems):
        found.labels += _read_yolo(files, pictures, needs_names=bool(found.labels))
    if keypoints:
        found.labels = [labels for labels in found.labels if labels.keypoint_names] or found.labels
    if not found.labels:
        report([problem for problem in found.problems if problem.fatal])
        raise InputError(f"{path}: no labels were found; expected {_EXPECTED}")
    return found


def _pictures(root: Path, files: Sequence[Path], images: Path | None) -> Finder:
    """A folder of labels alone, such as `annotations`, has its pictures beside it."""
    if images is not None:
        if not (found := pictures_among(files_under(absolute(images)))):
            raise InputError(f"{images}: no pictures in this folder")
        return Finder(found, root if absolute(images).is_relative_to(root) else absolute(images))
    if (found := pictures_among(files)) or not re.search("ann|label|xml|json|csv|^data$", root.name.lower()):
        return Finder(found, root)
    return Finder(pictures_among(files_under(root.parent)), root.parent)


def _of_one_coco_task(files: list[Path], wanted: str) -> list[Path]:
    """COCO labels the same pictures for several tasks."""
    tasks = {path: match[1] for path in files if (match := _COCO_TASKS.fullmatch(path.name))}
    task = next((task for task in (wanted, "instances", "person_keypoints") if task in tasks.values()), None)
    return [path for path in files if task is None or tasks.get(path, task) == task]


def _needed_for(split: str | None, files: list[Path], pictures: Finder) -> list[Path]:
    """Other formats are read whole, since only all their files together tell the classes."""
    splits = {path: _split_of(path, pictures) for path in files if path.suffix.lower() == ".json"}
    meant = splits_meant(split, filter(None, splits.values())) if split else []
    return [path for path in files if not meant or splits.get(path) in (None, *meant)]


def _read_file(path: Path, pictures: Finder) -> Labels | None:
    """None for a file that holds no labels."""
    labels, suffix = None, path.suffix.lower()
    if suffix == ".json":
        labels = read_coco(path, pictures)
    elif suffix in (".csv", ".tsv"):
        labels = read_table(path, pictures)
    elif suffix == ".xml":
        root = read_xml(path)
        if root.tag == "annotation":
            return read_voc(path, root, pictures)
        labels = read_imglab(path, root, pictures) if root.tag == "dataset" else None
    split = _split_of(path, pictures)
    for entry in labels.entries if labels else ():
        if own := split or (pictures.split_of(entry.image) if entry.image else None):
            entry.splits.add(own)
    return labels


def _split_of(path: Path, pictures: Finder) -> str | None:
    named = re.fullmatch(r"(.+)_labels\.[ct]sv", path.name, re.IGNORECASE)
    return named[1] if named else split_in(path.stem) or pictures.split_of(path)


def _read_yolo(files: Sequence[Path], pictures: Finder, needs_names: bool) -> list[Labels]:
    """Beside labels of another format, text files count only if something names their classes."""
    texts = [
        path
        for path in files
        if path.suffix.lower() == ".txt" and not (lists_names(path) or names_a_split(path))
    ]
    description = describe_yolo(files, pictures)
    if description is None and needs_names:
        return []
    labels = read_yolo(description or Description(), texts, pictures)
    return [labels] if labels else []
