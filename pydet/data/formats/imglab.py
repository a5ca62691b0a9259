"""dlib's imglab: one XML file with every picture's boxes and their points."""

from pathlib import Path

from pydet.data.formats.labels import Entry, Labels, Object, Point, flag, noting, number, stated_size
from pydet.data.formats.xml_tree import Element
from pydet.data.tree import Finder

_UNNAMED_CLASS = "object"


def read_imglab(path: Path, root: Element, pictures: Finder) -> Labels:
    entries = [
        _entry(image, path, pictures) for images in root.all("images") for image in images.all("image")
    ]
    names = {name for entry in entries for found in entry.objects for name in found.keypoints or ()}
    in_order = sorted(names, key=lambda name: (len(name) if name.isdecimal() else 0, name))
    return Labels("imglab", entries, keypoint_names=in_order)


def _entry(image: Element, path: Path, pictures: Finder) -> Entry:
    given = image.attributes
    entry = Entry(image.place, size=stated_size(given.get("width"), given.get("height")))
    entry.find_picture(given.get("file", ""), path, pictures)
    for box in image.all("box"):
        with noting(entry.problems):
            entry.objects.append(_object(box))
    return entry


def _object(box: Element) -> Object:
    left, top, width, height = (_number(box, name) for name in ("left", "top", "width", "height"))
    points: dict[str, Point] = {
        part.attributes.get("name", ""): (_number(part, "x"), _number(part, "y")) for part in box.all("part")
    }
    return Object(
        box.text("label") or _UNNAMED_CLASS,
        (left, top, left + width, top + height),
        box.place,
        difficult=any(flag(box.attributes.get(name), name, box.place) for name in ("ignore", "difficult")),
        keypoints=points or None,
    )


def _number(element: Element, name: str) -> float:
    return number(element.attributes.get(name), name, element.place)
