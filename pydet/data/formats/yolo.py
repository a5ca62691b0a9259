"""YOLO: a text file for each picture, with a class, a centre and a size on each line, as fractions."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pydet.data.formats.labels import Entry, Labels, Object, noting, number
from pydet.data.formats.yolo_description import Description
from pydet.data.problems import Problem
from pydet.data.text import read_lines
from pydet.data.tree import Finder
from pydet.errors import InputError

_MOST_UNNAMED_CLASSES = 10_000
_LARGEST_FRACTION = 1.5


def read_yolo(description: Description, texts: Sequence[Path], pictures: Finder) -> Labels | None:
    """None if no picture has a label file. One without is empty, provided that others in its group have."""
    groups: dict[tuple[str | None, Path | None], list[Path]] = defaultdict(list)
    groups |= {(split, None): images for split, images in description.splits.items()}
    if not groups:
        for image in pictures.files:
            groups[pictures.split_of(image), image.parent].append(image)

    labels = Labels("YOLO", [], description.classes, description.keypoint_names, list(description.problems))
    by_convention = {image: _conventional_file(image) for images in groups.values() for image in images}
    used = set(by_convention.values())
    others = Finder([path for path in texts if path not in used], pictures.root)
    for (split, _), images in groups.items():
        files = {image: by_convention[image] or others.with_stem(image.stem, image) for image in images}
        if any(files.values()):
            labels.entries += [_entry(image, file, split, description) for image, file in files.items()]
            used.update(files.values())
        elif description.splits:
            labels.problems.append(
                Problem(f"{pictures.root}: the {split} split has no labels, and is left out")
            )
    if not labels.entries:
        return None

    folders = {file.parent for file in used if file}
    for path in texts:
        if path.parent in folders and path not in used and not pictures.with_stem(path.stem, path):
            labels.entries.append(Entry(str(path), splits=set(filter(None, [pictures.split_of(path)]))))
            labels.entries[-1].lacks_picture(path.stem)
    if not description.classes:
        highest = max((int(found.name) for entry in labels.entries for found in entry.objects), default=-1)
        labels.classes = [str(label) for label in range(highest + 1)]
        labels.problems.append(
            Problem(f"{pictures.root}: no data.yaml or .names file, so classes are numbered")
        )
    return labels


def _conventional_file(image: Path) -> Path | None:
    """Beside the picture, or where the last `images` in its path is `labels`."""
    parts = image.with_suffix(".txt").parts
    moved = [
        Path(*parts[:index], "labels", *parts[index + 1 :])
        for index in reversed(range(len(parts) - 1))
        if parts[index].lower() in ("images", "jpegimages")
    ]
    return next((path for path in [*moved[:1], Path(*parts)] if path.is_file()), None)


def _entry(image: Path, file: Path | None, split: str | None, description: Description) -> Entry:
    entry = Entry(str(file or image), image, {split} if split else set(), in_fractions=True)
    with noting(entry.problems):
        for line, text in enumerate(read_lines(file) if file else [], start=1):
            if words := text.partition("#")[0].split():
                with noting(entry.problems):
                    entry.objects.append(_object(words, f"{file}:{line}", description))
    return entry


def _object(words: Sequence[str], place: str, description: Description) -> Object:
    label, *values = (number(word, "each value", place) for word in words)
    count = len(description.classes) or _MOST_UNNAMED_CLASSES
    if not (label.is_integer() and 0 <= label < count):
        raise InputError(f"{place}: the class must be a whole number from 0 to {count - 1}, got {words[0]}")
    name = description.classes[int(label)] if description.classes else str(int(label))

    names, step, points = description.keypoint_names, description.values_in_keypoint, None
    if len(values) == 4 or (names and len(values) == 4 + step * len(names)):
        x, y, width, height = values[:4]
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        if len(values) > 4:
            rows = (values[start : start + step] for start in range(4, len(values), step))
            points = {name: (row[0], row[1]) for name, row in zip(names, rows, strict=True) if row[-1] > 0}
    elif len(values) >= 6 and len(values) % 2 == 0 and not names:  # an outline, or a turned box's corners
        box = min(values[0::2]), min(values[1::2]), max(values[0::2]), max(values[1::2])
    else:
        raise InputError(f"{place}: expected a class, x, y, width and height, got {len(words)} values")
    if max(box) > _LARGEST_FRACTION:
        raise InputError(
            f"{place}: coordinates must be fractions of the picture, from 0 to 1, and not pixels"
        )
    return Object(name, box, place, keypoints=points)
