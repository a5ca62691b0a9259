"""dlib's imglab: one XML file with every picture's boxes and their points."""

import math
from pathlib import Path

from pydet.data.finder import Finder
from pydet.data.formats.labels import (
    UNNAMED_CLASS,
    Entry,
    Labels,
    Object,
    Point,
    flag,
    keypoint_names_in,
    natural_order,
    spanning,
    stated_size,
    turned,
)
from pydet.data.formats.xml_tree import Element


def read_imglab(path: Path, root: Element, pictures: Finder) -> Labels:
    entries = [_entry(image, path, pictures) for image in root.below("images", "image")]
    return Labels("imglab", entries, keypoint_names=natural_order(keypoint_names_in(entries)))


def _entry(image: Element, path: Path, pictures: Finder) -> Entry:
    given = image.attributes
    entry = Entry(image.place, size=stated_size(given.get("width"), given.get("height")))
    entry.find_picture(given.get("file", ""), path, pictures)
    for box in image.all("box"):
        with entry.reading():
            entry.objects.append(_object(box))
    return entry


def _object(box: Element) -> Object:
    left, top, width, height = (box.number(name) for name in ("left", "top", "width", "height"))
    points: dict[str, Point] = {
        part.attributes.get("name", ""): (part.number("x"), part.number("y")) for part in box.all("part")
    }
    found = spanning(box.text("label") or UNNAMED_CLASS, left, top, width, height, box.place)._replace(
        difficult=any(flag(box.attributes.get(name), name, box.place) for name in ("ignore", "difficult")),
        keypoints=points or None,
    )
    return turned(found, math.degrees(box.number("angle", 0)))
