"""Pairs each label file with its picture, and reads its objects."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from pydet.data.finder import Finder
from pydet.data.formats.labels import (
    Entry,
    Labels,
    Reference,
    noting,
    number,
)
from pydet.data.formats.namesakes import return_borrowed_pictures
from pydet.data.formats.yolo.description import Description
from pydet.data.formats.yolo.lines import find_meaning, object_on_line
from pydet.data.problems import Problem, by_folder
from pydet.data.split_names import role
from pydet.errors import InputError
from pydet.text import read_lines, read_start

_MOST_UNNAMED_CLASSES = 10_000
_LIKE_LABELS = re.compile(r"\d+(\.0*)?( [-+.\de]+){4}", re.IGNORECASE)
_BACKGROUND_FOLDER = re.compile(
    r"(backgrounds?|bg|negatives?|neg|empty|no[ _-]?objects?)([ _-]?(images|samples))?"
)


class _Line(NamedTuple):
    entry: Entry
    place: str
    label: float
    values: list[float]


def read_yolo(description: Description, texts: Sequence[Path], pictures: Finder) -> Labels | None:
    """None if there is no label file. A picture without one is empty, if others in its group have one."""
    listed = [image for images in description.splits.values() for image in images]
    labelled, orphans = _pair(dict.fromkeys([*pictures.files, *listed]), texts, pictures)
    if not labelled and not orphans:
        return None
    labels = Labels("YOLO", [], description.classes, problems=list(description.problems))
    for split, images in _groups(description, labelled, pictures):
        splits = set(filter(None, [split]))
        for image in images:
            files = labelled.get(image) or [image]
            labels.entries += [Entry(str(file), image, set(splits), in_fractions=True) for file in files]
    labels.set_aside = labelled.keys() - {entry.image for entry in labels.entries}
    labels.problems += by_folder(labels.set_aside, "not in any split that the YAML file lists")

    with_files = (entry for entry in labels.entries if entry.image in labelled)
    _add_objects([line for entry in with_files for line in _lines(entry)], description, labels)
    labels.entries += orphans
    if not description.classes:
        highest = max((int(found.name) for entry in labels.entries for found in entry.objects), default=-1)
        labels.classes = [str(label) for label in range(highest + 1)]
        labels.problems.append(
            Problem(f"{pictures.root}: there is no data.yaml or .names file, so the classes are numbered")
        )
    return labels


def _pair(
    images: Iterable[Path], texts: Sequence[Path], pictures: Finder
) -> tuple[dict[Path, list[Path]], list[Entry]]:
    """The label files of each picture that has any, and an entry for each label file without a picture."""
    usual = {image: file for image in images if (file := _conventional_file(image))}
    used = set(usual.values())
    folders = {file.parent for file in used}
    # Beside pictures, a text file may as well be a caption or a README.
    others = [text for text in texts if text not in used]
    like_labels = {text for text in others if _starts_like_labels(text)}
    folders |= {text.parent for text in like_labels}

    entries = [Entry(str(file), image, reference=Reference(file.stem, file)) for image, file in usual.items()]
    for text in others:
        if text in like_labels or (text.parent in folders and pictures.has_namesake(text)):
            entries.append(Entry(str(text)))
            entries[-1].find_namesake(text, "", pictures)
    return_borrowed_pictures(entries, pictures)

    labelled = {image: [file] for image, file in usual.items()}
    for entry in entries[len(usual) :]:
        if entry.image is not None and entry.image not in usual:
            labelled.setdefault(entry.image, []).append(Path(entry.place))
    return labelled, [entry for entry in entries[len(usual) :] if entry.image is None]


def _starts_like_labels(path: Path) -> bool:
    first = next(filter(None, map(_words, read_start(path).split("\n"))), [])
    return bool(_LIKE_LABELS.match(" ".join(first)))


def _conventional_file(image: Path) -> Path | None:
    """Beside the picture, or where the last `images` in its path is `labels`."""
    parts = image.with_suffix(".txt").parts
    moved = [
        Path(*parts[:index], "labels", *parts[index + 1 :])
        for index in reversed(range(len(parts) - 1))
        if parts[index].lower() in ("images", "jpegimages")
    ]
    return next(filter(os.path.lexists, [*moved[:1], Path(*parts)]), None)  # A broken link is no background.


def _groups(
    description: Description, labelled: dict[Path, list[Path]], pictures: Finder
) -> list[tuple[str | None, list[Path]]]:
    """The YAML file's splits, and the folders of any kind of split that it does not list."""
    listed = {image for images in description.splits.values() for image in images}
    folders = defaultdict(list)
    for image in pictures.files:
        if image not in listed:
            folders[image.parent].append(image)
    groups: list[tuple[str | None, list[Path]]] = [
        (split, images) for split, images in description.splits.items() if labelled.keys() & images
    ]
    listed_roles = {None, *map(role, description.splits)} if description.splits else set()
    for folder, images in folders.items():
        files = [file for image in images for file in labelled.get(image, ())]
        split = pictures.split_of(images[0])
        if (files or _BACKGROUND_FOLDER.fullmatch(folder.name.lower())) and role(
            split or ""
        ) not in listed_roles:
            # Pictures may lie together, while their labels are divided.
            groups += [(split or _split_of_labels(image, labelled, pictures), [image]) for image in images]
    return groups


def _split_of_labels(image: Path, labelled: dict[Path, list[Path]], pictures: Finder) -> str | None:
    return pictures.split_of(labelled[image][0]) if image in labelled else None


def _lines(entry: Entry) -> list[_Line]:
    lines = []
    with entry.reading():
        for line, text in enumerate(read_lines(Path(entry.place)), start=1):
            if words := _words(text):
                place = f"{entry.place}:{line}"
                with entry.reading():
                    label, *values = [number(word, "each value", place) for word in words]
                    lines.append(_Line(entry, place, label, values))
    return lines


def _words(text: str) -> list[str]:
    """A comma is a decimal point if something else separates the values."""
    words = [word.rstrip(",") for word in text.partition("#")[0].replace(";", " ").split()]
    if len(words) == 1 and words[0]:
        return words[0].split(",")
    return [word.replace(",", ".") for word in words if word]


def _add_objects(lines: Sequence[_Line], description: Description, labels: Labels) -> None:
    meaning = description.meaning or find_meaning([line.values for line in lines])
    count = len(description.classes) or _MOST_UNNAMED_CLASSES
    # If the classes count from 1, then the lines that can be read have wrong names.
    from_one = count > 1 and {line.label for line in lines} == set(range(1, count + 1))
    for entry, place, label, values in lines:
        with noting(labels.problems) if from_one else entry.reading():
            if not (label.is_integer() and 0 <= label < count):
                raise InputError(
                    f"{place}: the class must be a whole number from 0 to {count - 1}, got {label:g}"
                )
            name = description.classes[int(label)] if description.classes else str(int(label))
            entry.objects.append(object_on_line(name, values, meaning, place))
            if len(values) == 5:
                entry.unread["scores"] += 1
    labels.keypoint_names = [str(point) for point in range(meaning.points)]
    labels.keypoint_mirror = description.keypoint_mirror
    if meaning.is_guess:
        place = next(line.place for line in lines if len(line.values) > 5)
        message = "the line is read as a polygon; if it is a box with keypoints, add kpt_shape to data.yaml"
        labels.problems.append(Problem(f"{place}: {message}"))
