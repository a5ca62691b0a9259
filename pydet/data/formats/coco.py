"""COCO: one JSON file with lists of images, categories and annotations."""

import json
from collections.abc import Collection, Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from pydet.data.finder import Finder
from pydet.data.formats.json_file import Record, as_record, numbers, records
from pydet.data.formats.labels import (
    Entry,
    Labels,
    Object,
    Point,
    around,
    flag,
    noting,
    number,
    pairs,
    spanning,
    stated_size,
    turned,
)
from pydet.data.formats.output import Annotation, Detail, Format, Output, new_file, rounded
from pydet.data.problems import Problem
from pydet.data.split_names import role, split_in
from pydet.errors import InputError
from pydet.structures.sample import Id

COCO_LISTS = ("images", "categories", "annotations")

_USUAL_ATTRIBUTES = ("rotation", "difficult", "ignore", "is_crowd")


class _Category(NamedTuple):
    name: str
    keypoint_names: list[str]
    parent: str
    id: Id


def read_coco(path: Path, document: Record, pictures: Finder) -> Labels:
    labels = Labels("COCO", [])
    categories: dict[str, _Category] = {}
    for place, given in records(document, "categories", f"{path}: "):
        with noting(labels.problems):
            category = _category(given, place)
            if categories.setdefault(str(category.id), category) != category:
                raise InputError(f"{place}: the id {category.id} is used twice")
    entries: dict[str, Entry] = {}
    for place, given in records(document, "images", f"{path}: "):
        entry = _entry(given, place, path, pictures)
        first = entry if entry.id is None else entries.setdefault(str(entry.id), entry)
        if entry.id is None:
            entry.faults.append(f"{place}: the record has no id")
        elif first.reference != entry.reference:
            for one in first, entry:
                one.faults.append(f"{place}: the id {entry.id} is used twice")
        if first is entry or entry.faults:
            labels.entries.append(entry)
    strays = Entry(str(path))
    for place, given in records(document, "annotations", f"{path}: "):
        entry = entries.get(str(_id(given.get("image_id"))), strays)
        with entry.reading():
            _referred(given, "image_id", entries, place)
            entry.objects.append(_object(given, _referred(given, "category_id", categories, place), place))
            entry.unread.update(_details(given))

    if as_record(document.get("info")).get("contributor") == "Label Studio":
        labels.entries = _from_label_studio(labels.entries)
    ids = {category.name: (category.id, category.parent) for category in categories.values()}
    for entry in labels.entries:
        entry.categories = ids
    labels.entries += [strays] if strays.faults else []
    labels.classes = _without_empty_root(list(categories.values()), labels.entries)
    labels.keypoint_names = [name for category in categories.values() for name in category.keypoint_names]
    return labels


def _from_label_studio(entries: Sequence[Entry]) -> list[Entry]:
    """It lists a picture once for each annotation of its task, the latest first."""
    latest: dict[object, Entry] = {}
    for entry in entries:
        entry.is_upright = True
        if (first := latest.setdefault(entry.reference, entry)) is not entry:
            first.problems.append(
                Problem(f"{entry.place}: the picture has a later annotation, which is used")
            )
    return list(latest.values())


def _without_empty_root(categories: list[_Category], entries: list[Entry]) -> list[str]:
    """Roboflow puts all classes under one that is named after the project, and is no class itself."""
    used = {found.name for entry in entries for found in entry.objects}
    empty_parents = {category.parent for category in categories if category.parent != "none"} - used
    return [name for name, _, parent, _ in categories if parent != "none" or name not in empty_parents]


def _id(value: object) -> Id:
    """7 and 7.0 are one id. So is "7", since ids are compared as text."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else str(value)
    return value if isinstance(value, int | str) else None


def _referred(given: Record, key: str, known: dict[str, Any], place: str) -> Any:
    if (found := known.get(str(_id(given.get(key))))) is None:
        raise InputError(f"{place}: {key} is {given.get(key)!r:.60}, but the file has no such id")
    return found


def _category(given: Record, place: str) -> _Category:
    name, points = given.get("name"), given.get("keypoints") or []
    if not isinstance(name, str | int) or not str(name).strip() or not isinstance(points, list):
        raise InputError(f"{place}: a category needs a name, and its keypoints must be a list of names")
    if (own := _id(given.get("id"))) is None:
        raise InputError(f"{place}: the record has no id")
    if len(set(map(str, points))) < len(points):
        raise InputError(f"{place}: two keypoints have the same name")
    return _Category(
        str(name).strip(), list(map(str, points)), str(given.get("supercategory") or "").strip(), own
    )


def _entry(given: Record, place: str, path: Path, pictures: Finder) -> Entry:
    entry = Entry(place, size=stated_size(given.get("width"), given.get("height")), id=_id(given.get("id")))
    written = str(given.get("file_name") or given.get("coco_url") or "")
    entry.find_picture(written, path, pictures)
    entry.splits = {name for key in ("split", "subset") if role(name := str(given.get(key)))}
    return entry


def _object(given: Record, category: _Category, place: str) -> Object:
    """CVAT keeps a box's rotation, and any flags of the user's, among its `attributes`."""
    attributes, box, outlines = (
        as_record(given.get("attributes")),
        given.get("bbox"),
        given.get("segmentation"),
    )
    if isinstance(box, list) and len(box) == 4:
        x, y, width, height = numbers(box, "bbox", place)
        found = spanning(category.name, x, y, width, height, place)
    elif not box and outlines and isinstance(outlines, list):
        points = [point for part in outlines for point in pairs(numbers(part, "segmentation", place), place)]
        found = around(category.name, points, place)
    else:
        raise InputError(f"{place}: bbox must be [x, y, width, height], got {box!r:.60}")
    # CVAT, which gives every shape `occluded`, sets iscrowd only to say that an outline is a mask.
    is_cvats_mask = "occluded" in attributes and isinstance(outlines, dict)
    found = found._replace(
        difficult=any(
            flag(given.get(name, attributes.get(name)), name, place) for name in ("ignore", "difficult")
        ),
        crowd=flag(attributes.get("is_crowd") if is_cvats_mask else given.get("iscrowd"), "iscrowd", place),
        area=abs(number(given["area"], "area", place)) if given.get("area") else None,
        keypoints=_keypoints(given["keypoints"], category, place) if given.get("keypoints") else None,
        drawn_as="outline" if outlines else "box",
        id=_id(given.get("id")),
    )
    degrees = attributes.get("rotation") if box and not is_cvats_mask else None
    return turned(found, number(degrees, "rotation", place)) if degrees else found


def _details(given: Record) -> Iterator[str]:
    if any(
        value for name, value in as_record(given.get("attributes")).items() if name not in _USUAL_ATTRIBUTES
    ):
        yield "attributes"
    if "score" in given:
        yield "scores"
    if given.get("keypoints") and 1 in given["keypoints"][2::3]:
        yield "visibility of keypoints"


def _keypoints(values: Any, category: _Category, place: str) -> dict[str, Point]:
    """They come as x, y and v, where v is 0 for a point with no label."""
    values, names = numbers(values, "keypoints", place), category.keypoint_names
    if not names:
        names.extend(map(str, range(len(values) // 3)))
    if len(values) != 3 * len(names):
        raise InputError(f"{place}: {len(names)} keypoints need {3 * len(names)} numbers, got {len(values)}")
    points = zip(names, values[0::3], values[1::3], values[2::3], strict=True)
    return {name: (x, y) for name, x, y, v in points if v > 0}


def write_coco(output: Output, folder: Path) -> None:
    """A file for each split. A picture has the same id in every file."""
    categories = _categories(output)
    image_ids = _ids([(picture.origin.id, picture.splits) for picture in output.pictures])
    object_ids = _ids(
        [(one.id, picture.splits) for picture in output.pictures for one in picture.annotations]
    )
    images, annotations = {}, {}
    for picture, image_id in zip(output.pictures, image_ids, strict=True):
        file, (width, height) = picture.file, picture.size
        images[file] = {"id": image_id, "file_name": file.name, "width": width, "height": height}
        annotations[file] = [
            {"id": next(object_ids), "image_id": image_id, "category_id": categories[one.label]["id"]}
            | _record(one, output)
            for one in picture.annotations
        ]
    for split, pictures in output.by_split().items():
        document = {
            "info": {},  # pycocotools needs it to load results.
            "licenses": [],
            "images": [images[picture.file] for picture in pictures],
            "categories": categories,
            "annotations": [record for picture in pictures for record in annotations[picture.file]],
        }
        name = f"instances_{split}.json" if split else "instances.json"
        with new_file(folder / "annotations" / name) as text:
            json.dump(document, text)


def _categories(output: Output) -> list[Record]:
    sources = {id(picture.origin.categories): picture.origin.categories for picture in output.pictures}
    known = {name: category for source in reversed(sources.values()) for name, category in source.items()}
    stated = [known.get(name, (None, name)) for name in output.classes]
    ids = _ids([(own, ()) for own, _ in stated])
    points = {"keypoints": list(output.keypoint_names), "skeleton": []} if output.keypoint_names else {}
    return [
        {"id": next(ids), "name": name, "supercategory": parent or name} | points
        for name, (_, parent) in zip(output.classes, stated, strict=True)
    ]


def _ids(stated: Sequence[tuple[Id, Collection[str]]]) -> Iterator[Id]:
    """Each stated id, or the lowest free number if there is none, or it is taken in one of its splits."""
    reserved, taken = {str(own) for own, _ in stated}, set[tuple[str, str]]()
    free = (candidate for candidate in count(1) if str(candidate) not in reserved)
    for own, splits in stated:
        uses = {(str(own), split) for split in splits or [""]}
        yield next(free) if own is None or uses & taken else own
        taken |= uses


def _record(annotation: Annotation, output: Output) -> Record:
    x1, y1, x2, y2 = annotation.box
    record: Record = {
        "bbox": [x1, y1, rounded(x2 - x1), rounded(y2 - y1)],
        "area": rounded(annotation.area or (x2 - x1) * (y2 - y1)),
        "iscrowd": int(annotation.crowd),
        "segmentation": [],
    }
    if annotation.difficult:
        record["ignore"] = 1
    if annotation.score is not None:
        record["score"] = annotation.score
    if points := output.keypoints_of(annotation):
        record["keypoints"] = [value for point in points for value in ((*point, 2) if point else (0, 0, 0))]
        record["num_keypoints"] = sum(point is not None for point in points)
    return record


COCO = Format(
    "COCO",
    picture_folder="images",
    write=write_coco,
    holds=frozenset(Detail) - {Detail.KEYPOINT_MIRROR},
    holds_split=lambda split: split_in(f"instances_{split}") == split,
)
