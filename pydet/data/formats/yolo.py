"""YOLO: a text file for each picture, and a data.yaml or darknet's .data for the classes and splits."""

import os
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from pydet.data.dataset import Dataset
from pydet.data.finder import Finder
from pydet.data.formats.labels import (
    Corners,
    Entry,
    Labels,
    Object,
    Point,
    Reference,
    around,
    bounds,
    centred,
    check_fractions,
    contains,
    noting,
    number,
    pairs,
)
from pydet.data.formats.lists import read_list
from pydet.data.formats.namesakes import return_borrowed_pictures
from pydet.data.formats.output import Annotation, Detail, Format, Output, OutputPicture, new_file
from pydet.data.hold_out import choose_held_out
from pydet.data.problems import Problem, by_folder
from pydet.data.split_names import role, split_in
from pydet.data.tree import MAX_DEPTH, absolute, as_path, files_under, pictures_among
from pydet.errors import InputError
from pydet.structures import Sample
from pydet.text import read_class_names, read_lines, read_start, read_text

_BEYOND_PICTURE = 0.05
_BEYOND_BOX = 0.25  # of its side
_OFF_CENTRE = 0.3  # of the points' span. A corner of a convex outline lies further out.
_NEARLY_ALL = 0.9  # A damaged line must not change how the others are read.
_VISIBILITIES = {-1.0, 0.0, 1.0, 2.0}

Values = Sequence[float]


class Meaning(NamedTuple):
    """How to read the lines of one dataset.

    Attributes:
        points, step: How many points follow a box, and the values in each: x, y and perhaps a visibility.
        is_guess: Whether its outlines could as well be boxes with points.
    """

    points: int = 0
    step: int = 3
    confidence_first: bool = False
    is_guess: bool = False


def find_meaning(lines: Sequence[Values]) -> Meaning:
    fives = [values for values in lines if len(values) == 5]
    gains = (_is_in_picture(centred(*values[1:])) - _is_in_picture(centred(*values[:4])) for values in fives)
    if sum(gains) > len(fives) / 2:
        return Meaning(confidence_first=True)
    lengths = Counter(len(values) for values in lines if len(values) > 5)
    usual = max(lengths, key=lengths.__getitem__, default=0)
    if lengths[usual] <= _NEARLY_ALL * lengths.total():
        return Meaning()
    long = [values for values in lines if len(values) == usual]
    extra = len(long[0]) - 4
    thirds = {value for values in long for value in values[6::3]}
    has_visibility = extra % 3 < 2 and thirds <= _VISIBILITIES and max(thirds, default=0) > 0
    meaning = Meaning(extra // 3, 3) if has_visibility else Meaning(extra // 2, 2)
    votes = Counter(_looks_like(values, meaning) for values in long)
    if votes["points"] > votes["outline"] or (has_visibility and votes["outline"] < len(long) / 2):
        return meaning
    return Meaning(is_guess=not votes["outline"])


def object_on_line(name: str, values: Values, meaning: Meaning, place: str) -> Object:
    confidences = len(values) - 4 - meaning.points * meaning.step
    if len(values) == 4 or (meaning.points and confidences in (0, 1)):
        points = {str(number): point for number, point in _points(values, meaning).items()}
        found = Object(name, centred(*values[:4]), place, keypoints=points if values[4:] else None)
    elif len(values) == 5:
        confidence, box = (values[0], values[1:]) if meaning.confidence_first else (values[4], values[:4])
        if not 0 <= confidence <= 1:
            raise InputError(f"{place}: a sixth value must be a confidence from 0 to 1, got {confidence:g}")
        found = Object(name, centred(*box), place)
    elif len(values) >= 6 and not meaning.points:
        corners = pairs(values[: len(values) // 2 * 2], place)
        found = around(name, corners, place, "turned box" if len(corners) == 4 else "outline")
    else:
        raise InputError(f"{place}: expected a class, x, y, width and height, got {len(values) + 1} values")
    return check_fractions(found)


def _points(values: Values, meaning: Meaning) -> dict[int, Point]:
    """Those that are labelled. The others are hidden, negative or at (0, 0)."""
    starts = range(4, len(values) - meaning.step + 1, meaning.step)
    rows = (values[start : start + meaning.step] for start in starts)
    return {
        number: (row[0], row[1])
        for number, row in enumerate(rows)
        if (row[2] > 0 if meaning.step == 3 else max(row) > 0 and min(row) > -1)
    }


def _looks_like(values: Values, meaning: Meaning) -> str:
    """ "points" for a box with its points, "outline", or "either"."""
    x, y, width, height = values[:4]
    points = list(_points(values, meaning).values())
    near_box = centred(x, y, width * (1 + 2 * _BEYOND_BOX), height * (1 + 2 * _BEYOND_BOX))
    if not _is_in_picture(centred(x, y, width, height)) or not all(
        contains(near_box, point) for point in points
    ):
        return "outline"
    # As an outline, the centre and the size would be its first two corners.
    if len(points) < meaning.points or not contains(near_box, (width, height)):
        return "points"
    x1, y1, x2, y2 = bounds(points)
    is_centred = abs(x - (x1 + x2) / 2) < _OFF_CENTRE * (x2 - x1) and abs(y - (y1 + y2) / 2) < _OFF_CENTRE * (
        y2 - y1
    )
    return "points" if is_centred else "either"


def _is_in_picture(box: Corners) -> bool:
    return min(box) >= -_BEYOND_PICTURE and max(box) <= 1 + _BEYOND_PICTURE


_NAME_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_MOST_KEYPOINTS = 10_000
_DESCRIBES_A_DATASET = re.compile(r"""(?<![\w-])(names|nc)["']?\s*:""")
_CHOSEN_LISTS = {"train": "to-learn.txt", "val": "to-score.txt"}  # pydet's own choice, for other trainers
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

    if all(fields.get(split) == name for split, name in _CHOSEN_LISTS.items()):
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


_VISIBLE = 2
_HELD_OUT = 0.1


def write_yolo(output: Output, folder: Path) -> None:
    for picture in output.pictures:
        with new_file(folder / "labels" / f"{picture.file.stem}.txt") as text:
            text.writelines(_line(annotation, picture.size, output) for annotation in picture.annotations)
    splits = output.by_split()
    lists = {f"{split}.txt": pictures for split, pictures in splits.items() if split}
    description: dict[str, object] = {**_split_lists(list(filter(None, splits)))}
    if "" in splits or not description.keys() >= _CHOSEN_LISTS.keys():
        lists |= dict(zip(_CHOSEN_LISTS.values(), _train_and_val(output, folder), strict=True))
        description |= _CHOSEN_LISTS
    for name, pictures in lists.items():
        with new_file(folder / name) as text:
            text.writelines(f"./{picture.file.as_posix()}\n" for picture in pictures)

    description["names"] = dict(enumerate(map(str, output.classes)))
    if output.keypoint_names:
        description["kpt_shape"] = [len(output.keypoint_names), 3]
    if output.keypoint_mirror:
        description["flip_idx"] = list(output.keypoint_mirror)
    with new_file(folder / "data.yaml") as text:
        yaml.safe_dump(description, text, allow_unicode=True, sort_keys=False)


def _split_lists(splits: Collection[str]) -> dict[str, str]:
    """Trainers look for `train` and `val`, so `valid` or `val2017` gets that key if no other split could."""
    roles = Counter(map(role, splits))
    return {(roles[role(split)] == 1 and role(split)) or split: f"{split}.txt" for split in splits}


def _train_and_val(output: Output, folder: Path) -> tuple[list[OutputPicture], list[OutputPicture]]:
    """Trainers need both. If the dataset has no `val`, pictures are held out as pydet's training does it."""
    roles = [(picture, set(map(role, picture.splits))) for picture in output.pictures]
    train = [picture for picture, own in roles if not own & {"val", "test"}]
    val = [picture for picture, own in roles if "val" in own]
    if val or not train:
        return train, val or list(output.pictures)
    samples = [
        Sample.of(folder / file, {"boxes": [one.box for one in own], "labels": [one.label for one in own]})
        for file, _, _, own, *_ in train
    ]
    identities = [picture.identity for picture in train if picture.identity]
    data = Dataset(samples, tuple(output.classes), known_identities=identities)
    if not (held := choose_held_out(data, max(_HELD_OUT, 1 / len(train)), ())):
        warnings.warn(
            "no picture can be held out, so `val` in data.yaml has the training pictures", stacklevel=1
        )
        return train, train
    return [one for at, one in enumerate(train) if at not in held], [train[at] for at in sorted(held)]


def _line(annotation: Annotation, size: tuple[int, int], output: Output) -> str:
    """It has no score, since trainers refuse a line with a sixth value."""
    (x1, y1, x2, y2), (width, height) = annotation.box, size
    values = [(x1 + x2) / 2 / width, (y1 + y2) / 2 / height, (x2 - x1) / width, (y2 - y1) / height]
    for point in output.keypoints_of(annotation):
        values += [point[0] / width, point[1] / height, _VISIBLE] if point else [0, 0, 0]
    numbers = (f"{value:.8f}".rstrip("0").rstrip(".") for value in values)
    return f"{annotation.label} {' '.join(numbers)}\n"


YOLO = Format(
    "YOLO",
    picture_folder="images",
    write=write_yolo,
    holds=frozenset(Detail)
    - {Detail.DIFFICULT, Detail.CROWD, Detail.AREAS, Detail.SCORES, Detail.KEYPOINT_NAMES},
    holds_split=lambda split: split.isalnum() and split_in(split) == split,
    needs_identities=True,
)
