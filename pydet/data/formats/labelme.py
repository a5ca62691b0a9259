"""LabelMe, and the tools made from it: a JSON file of shapes for each picture."""

import math
from collections import defaultdict
from pathlib import Path

from pydet.data.finder import Finder
from pydet.data.formats.json_file import Record, points, records
from pydet.data.formats.labels import (
    Entry,
    Labels,
    Object,
    Point,
    around,
    bounds,
    class_name,
    ellipse,
    noting,
    stated_size,
)
from pydet.data.problems import Problem
from pydet.errors import InputError


def read_labelme(path: Path, document: Record, pictures: Finder) -> Labels:
    """The shapes of one group and class are one object, and the group's points are its keypoints."""
    entry = Entry(str(path), size=stated_size(document.get("imageWidth"), document.get("imageHeight")))
    entry.find_namesake(path, str(document.get("imagePath") or ""), pictures)
    parts: dict[tuple[str, str], list[Object]] = defaultdict(list)
    keypoints: dict[str, dict[str, Point]] = defaultdict(dict)
    for place, shape in records(document, "shapes", f"{path}: "):
        with noting(entry.problems):
            name, drawn = class_name(shape.get("label"), place), points(shape.get("points"), place)
            kind, group = shape.get("shape_type") or "polygon", shape.get("group_id")
            if kind == "point" and group is not None and drawn:
                keypoints[str(group)][name] = drawn[0]
            elif found := _object(name, str(kind), drawn, place):
                # Two rectangles in a group are two objects that belong together, and not one in pieces.
                key = place if group is None or found.drawn_as != "outline" else ""
                parts[str(group), key or name].append(found._replace(difficult=_is_difficult(shape)))
            else:
                entry.problems.append(Problem(f"{place}: a {kind!s:.40} has no area, so it is left out"))

    for (group, _), pieces in parts.items():
        box = bounds([corner for piece in pieces for corner in (piece.box[:2], piece.box[2:])])
        entry.objects.append(pieces[0]._replace(box=box, keypoints=keypoints.pop(group, None)))
    for group in keypoints:
        entry.problems.append(
            Problem(f"{path}: the points of group {group} have no box, so they are left out")
        )
    names = [name for found in entry.objects for name in found.keypoints or ()]
    return Labels("LabelMe", [entry], keypoint_names=names)


def _object(name: str, kind: str, drawn: list[Point], place: str) -> Object | None:
    match kind:
        case "rectangle" | "mask":  # A mask's points are its box's corners.
            return around(name, drawn, place, "box")
        case "oriented_rectangle" | "rotation":
            return around(name, drawn, place, "turned box")
        case "polygon" | "quadrilateral":
            return around(name, drawn, place)
        case "circle":
            if len(drawn) != 2:
                raise InputError(f"{place}: a circle needs its centre and a point on it")
            radius = math.dist(*drawn)
            return ellipse(name, drawn[0], (radius, radius), 0, place)
    return None


def _is_difficult(shape: Record) -> bool:
    flags = shape["flags"] if isinstance(shape.get("flags"), dict) else {}
    return any(given.get(name) is True for given in (shape, flags) for name in ("difficult", "ignore"))
