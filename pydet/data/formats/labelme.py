"""LabelMe, and the tools made from it: a JSON file of shapes for each picture."""

import base64
import math
import os
from pathlib import Path
from typing import Any

from pydet.data.finder import Finder
from pydet.data.formats.json_file import Record, as_record, points, read_json, records
from pydet.data.formats.labels import (
    ANY_CLASS,
    Entry,
    Labels,
    Object,
    Shape,
    around,
    class_name,
    ellipse,
    grouped,
    keypoint_names_in,
    marks,
    stated_size,
)
from pydet.errors import InputError
from pydet.files import cache_folder, replacing
from pydet.media.images import digest

_DRAWN_AS: dict[str, Shape] = {
    "rectangle": "box",
    "oriented_rectangle": "turned box",
    "rotation": "turned box",
    "polygon": "outline",
    "quadrilateral": "outline",
    "cuboid": "outline",
    "mask": "outline",  # Its points are its box's corners.
    "line": "line",
    "linestrip": "line",
}
_FLAGS = ("difficult", "ignore")


def is_labelme(document: Any) -> bool:
    shapes = as_record(document).get("shapes")
    return isinstance(shapes, list) and (
        "imagePath" in document or any(as_record(shape).keys() >= {"label", "points"} for shape in shapes)
    )


def read_labelme(path: Path, document: Record, pictures: Finder) -> Labels:
    entry = Entry(str(path), size=stated_size(document.get("imageWidth"), document.get("imageHeight")))
    entry.find_namesake(path, str(document.get("imagePath") or ""), pictures)
    entry.unread["tags"] = sum(map(bool, as_record(document.get("flags")).values()))
    shapes: list[tuple[str | None, Object]] = []
    for place, shape in records(document, "shapes", f"{path}: "):
        with entry.reading():
            name, group = class_name(shape.get("label"), place), shape.get("group_id")
            flags = {flag for flag, is_set in as_record(shape.get("flags")).items() if is_set is True}
            entry.unread["attributes"] += bool(shape.get("description") or flags.difference(_FLAGS))
            found = _object(name, shape, place)
            found = found._replace(difficult=any(flag in flags or shape.get(flag) is True for flag in _FLAGS))
            # LabelMe's own converters reserve these two names.
            if name == "__ignore__":
                shapes.append((None, found._replace(name=ANY_CLASS, crowd=True, keypoints=None)))
            elif name == "_background_":
                entry.unread["outlines"] += 1
            else:
                shapes.append((None if group in (None, "") else str(group), found))
    entry.objects = grouped(shapes)
    return Labels("LabelMe", [entry], keypoint_names=keypoint_names_in([entry]))


def _object(name: str, shape: Record, place: str) -> Object:
    kind, drawn = (
        str(shape.get("shape_type") or "polygon").strip().lower(),
        points(shape.get("points"), place),
    )
    if kind in ("point", "points"):
        return marks(name, drawn, place)
    if kind == "circle":
        if len(drawn) != 2:
            raise InputError(f"{place}: a circle needs its centre and a point on it")
        return ellipse(name, drawn[0], (math.dist(*drawn),) * 2, 0, place)
    if kind not in _DRAWN_AS:
        raise InputError(f"{place}: the shape_type {kind!r:.40} is not known")
    return around(name, drawn, place, _DRAWN_AS[kind])


def use_embedded_picture(entry: Entry) -> None:
    """For an entry without a picture file. The one in its JSON file, if any, is copied to pydet's cache."""
    path = Path(entry.place)
    if not (text := read_json(path).get("imageData")):
        return
    entry.problems.clear()  # They are about the missing file.
    try:
        content = base64.b64decode(str(text).rpartition(",")[2])
    except ValueError:
        entry.faults.append(f"{path}: imageData is not valid base64")
        return
    suffix = ".png" if content.startswith(b"\x89PNG") else ".jpg"
    entry.image = cache_folder() / "pictures" / digest(os.fsencode(path.parent)).hex() / (path.stem + suffix)
    if not entry.image.exists() or entry.image.read_bytes() != content:
        entry.image.parent.mkdir(parents=True, exist_ok=True)
        with replacing(entry.image) as partial:
            partial.write_bytes(content)
