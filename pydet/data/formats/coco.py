"""COCO: one JSON file with lists of images, categories and annotations."""

import json
from pathlib import Path
from typing import Any, NamedTuple

from pydet.data.formats.labels import (
    MAX_LABEL_BYTES,
    Entry,
    Labels,
    Object,
    Point,
    flag,
    noting,
    number,
    stated_size,
)
from pydet.data.text import check_size
from pydet.data.tree import Finder
from pydet.errors import InputError


class _Category(NamedTuple):
    name: str
    keypoint_names: list[str]


def read_coco(path: Path, pictures: Finder) -> Labels | None:
    """None for JSON of another kind."""
    document = _load(path)
    if not (isinstance(document, dict) and {"images", "categories"} <= document.keys()):
        return None
    labels = Labels("COCO", [])
    categories: dict[str, _Category] = {}
    for place, given in _records(document, "categories", path):
        with noting(labels.problems):
            categories[_new_id(given, categories, place)] = _category(given, place)
    entries: dict[str, Entry] = {}
    for place, given in _records(document, "images", path):
        with noting(labels.problems):
            entries[_new_id(given, entries, place)] = _entry(given, place, path, pictures)
    for place, given in _records(document, "annotations", path):
        with noting(labels.problems):
            entry = _referred(given, "image_id", entries, place)
            with noting(entry.problems):
                entry.objects.append(
                    _object(given, _referred(given, "category_id", categories, place), place)
                )

    labels.entries = list(entries.values())
    labels.classes = [category.name for category in categories.values()]
    labels.keypoint_names = [name for category in categories.values() for name in category.keypoint_names]
    return labels


def _load(path: Path) -> Any:
    check_size(path, MAX_LABEL_BYTES)
    try:
        return json.loads(path.read_bytes())
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}:{error.lineno}: not valid JSON: {error.msg}, column {error.colno}"
        ) from None
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: byte {error.start} is not UTF-8; save the file as UTF-8") from None
    except (RecursionError, ValueError):
        raise InputError(f"{path}: nested too deeply, or has a number too long, for a label file") from None


def _records(document: dict[str, Any], key: str, path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Each with its place. JSON is often one long line, so that is its index."""
    records = document.get(key) or []
    if not (isinstance(records, list) and all(isinstance(record, dict) for record in records)):
        raise InputError(f"{path}: {key} must be a list of objects")
    return [(f"{path}: {key}[{index}]", record) for index, record in enumerate(records)]


def _id(value: object) -> str:
    """7, 7.0 and "7" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _new_id(given: dict[str, Any], taken: dict[str, Any], place: str) -> str:
    if given.get("id") is None:
        raise InputError(f"{place}: has no id")
    if _id(given["id"]) in taken:
        raise InputError(f"{place}: the id {given['id']} is used twice")
    return _id(given["id"])


def _referred(given: dict[str, Any], key: str, known: dict[str, Any], place: str) -> Any:
    if _id(given.get(key)) not in known:
        raise InputError(f"{place}: {key} is {given.get(key)!r:.60}, and the file has no such id")
    return known[_id(given[key])]


def _category(given: dict[str, Any], place: str) -> _Category:
    name, points = given.get("name"), given.get("keypoints") or []
    if not isinstance(name, str | int) or not str(name).strip() or not isinstance(points, list):
        raise InputError(f"{place}: a category needs a name, and its keypoints must be a list of names")
    if len(set(map(str, points))) < len(points):
        raise InputError(f"{place}: two keypoints have the same name")
    return _Category(str(name).strip(), list(map(str, points)))


def _entry(given: dict[str, Any], place: str, path: Path, pictures: Finder) -> Entry:
    entry = Entry(place, size=stated_size(given.get("width"), given.get("height")))
    written = str(given.get("file_name") or given.get("coco_url") or "")
    entry.find_picture(written, path, pictures)
    return entry


def _object(given: dict[str, Any], category: _Category, place: str) -> Object:
    box, area = given.get("bbox"), given.get("area")
    if not (isinstance(box, list) and len(box) == 4):
        raise InputError(f"{place}: bbox must be [x, y, width, height], got {box!r:.60}")
    x, y, width, height = (number(value, "bbox", place) for value in box)
    return Object(
        category.name,
        (x, y, x + width, y + height),
        place,
        crowd=flag(given.get("iscrowd"), "iscrowd", place),
        area=number(area, "area", place) if area else None,
        keypoints=_keypoints(given["keypoints"], category, place) if given.get("keypoints") else None,
    )


def _keypoints(values: Any, category: _Category, place: str) -> dict[str, Point]:
    """They come as x, y and v, where v is 0 for a point with no label."""
    if not isinstance(values, list):
        raise InputError(f"{place}: keypoints must be a list of numbers")
    if not category.keypoint_names:
        category.keypoint_names.extend(map(str, range(len(values) // 3)))
    names, numbers = category.keypoint_names, [number(value, "keypoints", place) for value in values]
    if len(numbers) != 3 * len(names):
        raise InputError(f"{place}: {len(names)} keypoints take {3 * len(names)} numbers, got {len(numbers)}")
    points = zip(names, numbers[0::3], numbers[1::3], numbers[2::3], strict=True)
    return {name: (x, y) for name, x, y, v in points if v > 0}
