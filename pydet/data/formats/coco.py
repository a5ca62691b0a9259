"""COCO: one JSON file with lists of images, categories and annotations."""

import json
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from pydet.data.finder import Finder
from pydet.data.formats.json_file import Record, numbers, records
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
    stated_size,
    turned,
)
from pydet.data.formats.output import Annotation, Detail, Format, Output, new_file, rounded
from pydet.data.split_names import role, split_in
from pydet.errors import InputError


class _Category(NamedTuple):
    name: str
    keypoint_names: list[str]
    parent: str


def read_coco(path: Path, document: Record, pictures: Finder) -> Labels:
    labels = Labels("COCO", [])
    categories: dict[str, _Category] = {}
    for place, given in records(document, "categories", f"{path}: "):
        with noting(labels.problems):
            categories[_new_id(given, categories, place)] = _category(given, place)
    entries: dict[str, Entry] = {}
    for place, given in records(document, "images", f"{path}: "):
        with noting(labels.problems):
            entries[_new_id(given, entries, place)] = _entry(given, place, path, pictures)
    for place, given in records(document, "annotations", f"{path}: "):
        with noting(labels.problems):
            entry = _referred(given, "image_id", entries, place)
            with noting(entry.problems):
                entry.objects.append(
                    _object(given, _referred(given, "category_id", categories, place), place)
                )

    labels.entries = list(entries.values())
    labels.classes = _without_empty_root(list(categories.values()), labels.entries)
    labels.keypoint_names = [name for category in categories.values() for name in category.keypoint_names]
    return labels


def _without_empty_root(categories: list[_Category], entries: list[Entry]) -> list[str]:
    """Roboflow puts all classes under one that is named after the project, and is no class itself."""
    used = {found.name for entry in entries for found in entry.objects}
    empty_parents = {category.parent for category in categories} - used
    return [name for name, _, parent in categories if parent != "none" or name not in empty_parents]


def _id(value: object) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _new_id(given: Record, taken: dict[str, Any], place: str) -> str:
    if given.get("id") is None:
        raise InputError(f"{place}: the record has no id")
    if _id(given["id"]) in taken:
        raise InputError(f"{place}: the id {given['id']} is used twice")
    return _id(given["id"])


def _referred(given: Record, key: str, known: dict[str, Any], place: str) -> Any:
    if _id(given.get(key)) not in known:
        raise InputError(f"{place}: {key} is {given.get(key)!r:.60}, but the file has no such id")
    return known[_id(given[key])]


def _category(given: Record, place: str) -> _Category:
    name, points = given.get("name"), given.get("keypoints") or []
    if not isinstance(name, str | int) or not str(name).strip() or not isinstance(points, list):
        raise InputError(f"{place}: a category needs a name, and its keypoints must be a list of names")
    if len(set(map(str, points))) < len(points):
        raise InputError(f"{place}: two keypoints have the same name")
    return _Category(str(name).strip(), list(map(str, points)), str(given.get("supercategory")).strip())


def _entry(given: Record, place: str, path: Path, pictures: Finder) -> Entry:
    entry = Entry(place, size=stated_size(given.get("width"), given.get("height")))
    written = str(given.get("file_name") or given.get("coco_url") or "")
    entry.find_picture(written, path, pictures)
    entry.splits = {name for key in ("split", "subset") if role(name := str(given.get(key)))}
    return entry


def _object(given: Record, category: _Category, place: str) -> Object:
    """CVAT keeps a box's rotation, and any flags of the user's, among its `attributes`."""
    attributes = given["attributes"] if isinstance(given.get("attributes"), dict) else {}
    fields, box, area = attributes | given, given.get("bbox"), given.get("area")
    outlines = given["segmentation"] if isinstance(given.get("segmentation"), list) else []
    if isinstance(box, list) and len(box) == 4:
        x, y, width, height = numbers(box, "bbox", place)
        found = Object(category.name, (x, y, x + width, y + height), place)
    elif not box and outlines:
        points = [point for part in outlines for point in pairs(numbers(part, "segmentation", place), place)]
        found = around(category.name, points, place)
    else:
        raise InputError(f"{place}: bbox must be [x, y, width, height], got {box!r:.60}")
    found = found._replace(
        difficult=any(flag(fields.get(name), name, place) for name in ("ignore", "difficult")),
        crowd=flag(given.get("iscrowd"), "iscrowd", place),
        area=number(area, "area", place) if area else None,
        keypoints=_keypoints(given["keypoints"], category, place) if given.get("keypoints") else None,
    )
    return turned(found, number(attributes.get("rotation") or 0, "rotation", place)) if box else found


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
    """A file for each split. Ids count from 1, and a picture has the same id in every file."""
    points = {"keypoints": list(output.keypoint_names), "skeleton": []} if output.keypoint_names else {}
    categories = [{"id": label + 1, "name": name} | points for label, name in enumerate(output.classes)]
    image_ids = {picture.file: place + 1 for place, picture in enumerate(output.pictures)}
    annotation_ids = count(1)
    for split, pictures in output.by_split().items():
        images = [
            {"id": image_ids[file], "file_name": file.name, "width": width, "height": height}
            for file, (width, height), _, _ in pictures
        ]
        annotations = [
            {"id": next(annotation_ids), "image_id": image_ids[picture.file]} | _record(annotation, output)
            for picture in pictures
            for annotation in picture.annotations
        ]
        # pycocotools needs `info` to load results.
        document = {"info": {}, "images": images, "categories": categories, "annotations": annotations}
        name = f"instances_{split}.json" if split else "instances.json"
        with new_file(folder / "annotations" / name) as text:
            json.dump(document, text)


def _record(annotation: Annotation, output: Output) -> Record:
    x1, y1, x2, y2 = annotation.box
    record = {
        "category_id": annotation.label + 1,
        "bbox": [x1, y1, rounded(x2 - x1), rounded(y2 - y1)],
        "area": rounded(annotation.area or (x2 - x1) * (y2 - y1)),
        "iscrowd": int(annotation.crowd),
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
