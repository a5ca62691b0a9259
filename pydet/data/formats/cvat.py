"""CVAT's own XML: one file with the shapes of every picture, or with tracks through a video's frames."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from pydet.data.finder import Finder
from pydet.data.formats.labels import (
    Entry,
    Labels,
    Object,
    Point,
    around,
    class_name,
    ellipse,
    flag,
    grouped,
    keypoint_names_in,
    marks,
    number,
    pairs,
    stated_size,
    turned,
)
from pydet.data.formats.xml_tree import Element
from pydet.data.split_names import role
from pydet.errors import InputError

_FRAME_NAME = re.compile(r"frame_(\d{6,9})")
_OTHER_FRAME_NAMES = [
    f"{prefix}{{:0{digits}}}" for prefix in ("", "frame_", "frame") for digits in range(1, 9)
]
_CUBOID_CORNERS = [corner + face for face in "12" for corner in ("tl", "bl", "tr", "br")]
_FLAGS = ("difficult", "ignore", "is_crowd")

Drawn = tuple[Element, dict[str, str]]
"""A shape, and the attributes with its label and group, which in a video are its track's."""


def read_cvat(path: Path, root: Element, pictures: Finder) -> Labels:
    scope = next((one for kind in ("task", "job", "project") for one in root.below("meta", kind)), root)
    labels = Labels("CVAT", [])
    images = [(image, [(shape, shape.attributes) for shape in image.children]) for image in root.all("image")]
    images += _frames(root, scope, labels)
    names = [image.attributes.get("name", "") for image, _ in images]
    # In a task of pictures, a frame's number is its place in the task, and says nothing of its name.
    renamed = {} if scope.text("mode") == "annotation" else _frame_files(names, pictures)
    for name, (image, shapes) in zip(names, images, strict=True):
        given, name = image.attributes, renamed.get(name, name)
        entry = Entry(image.place, size=stated_size(given.get("width"), given.get("height")))
        # A project's export has a folder for each subset.
        entry.find_picture(
            f"images/{given['subset']}/{name}" if given.get("subset") else name, path, pictures
        )
        entry.splits = set(filter(role, [given.get("subset") or scope.text("subset")]))
        _add_objects(shapes, entry)
        labels.entries.append(entry)

    labels.classes = [
        label.text("name")
        for label in scope.below("labels", "label")
        if label.text("name") and label.text("type") not in ("tag", "points") and not label.text("parent")
    ]
    labels.keypoint_names = keypoint_names_in(labels.entries)
    return labels


def _frames(root: Element, scope: Element, labels: Labels) -> list[tuple[Element, list[Drawn]]]:
    """Tracks as an export for images has them. A track has a shape in every frame, even if interpolated."""
    sizes = scope.all("original_size") + root.below("meta", "original_size")
    size = {side: one.text(side) for one in sizes for side in ("width", "height")}
    frames: dict[tuple[str, str, int], list[Drawn]] = defaultdict(list)
    strays = Entry(root.place)
    for track in root.all("track"):
        subset, task = (track.attributes.get(name, "") for name in ("subset", "task_id"))
        for shape in track.children:
            with strays.reading():
                frames[subset, task, int(shape.number("frame"))].append((shape, track.attributes))
    labels.entries += [strays] if strays.faults else []
    return [
        (Element("image", size | {"name": f"frame_{frame:06}", "subset": subset}, shapes[0][0].place), shapes)
        for (subset, _, frame), shapes in sorted(frames.items())
    ]


def _frame_files(names: Iterable[str], pictures: Finder) -> dict[str, str]:
    """People extract frames themselves, as 0.jpg or frame_0000.png. Files from 1 on may be off by one."""
    frames = {name: int(match[1]) for name in names if (match := _FRAME_NAME.fullmatch(name))}
    for pattern in _OTHER_FRAME_NAMES if frames and not any(map(pictures.knows, frames)) else ():
        zero, one, first = (pictures.knows(pattern.format(frame)) for frame in (0, 1, min(frames.values())))
        if zero or one or first:
            return {name: pattern.format(frame) for name, frame in frames.items() if zero or not one}
    return {}


def _add_objects(shapes: Iterable[Drawn], entry: Entry) -> None:
    objects = []
    for shape, given in shapes:
        with entry.reading():
            entry.unread["tags"] += shape.tag == "tag"
            if shape.tag == "tag" or _is_outside(shape):
                continue
            own = {
                one.attributes.get("name", "").lower(): "".join(one.pieces) for one in shape.all("attribute")
            }
            difficult, ignore, crowd = (flag(own.pop(name, None), name, shape.place) for name in _FLAGS)
            entry.unread["attributes"] += bool(own) or shape.attributes.get("occluded") == "1"
            entry.unread["tracks of objects"] += given is not shape.attributes
            found = _object(shape, class_name(given.get("label"), shape.place))
            group = None if given.get("group_id", "") in ("", "0") else given["group_id"]
            objects.append((group, found._replace(difficult=difficult or ignore, crowd=crowd)))
    entry.objects = grouped(objects)


def _object(shape: Element, name: str) -> Object:
    place, degrees = shape.place, shape.number("rotation", 0)
    match shape.tag:
        case "box":
            x1, y1, x2, y2 = map(shape.number, ("xtl", "ytl", "xbr", "ybr"))
            return turned(around(name, [(x1, y1), (x2, y2)], place, "box"), degrees)
        case "polygon":
            return around(name, _points(shape), place)
        case "polyline":
            return around(name, _points(shape), place, "line")
        case "points":
            return marks(name, _points(shape), place)
        case "cuboid":
            return around(
                name, [(shape.number(f"x{at}"), shape.number(f"y{at}")) for at in _CUBOID_CORNERS], place
            )
        case "ellipse":
            x, y, rx, ry = map(shape.number, ("cx", "cy", "rx", "ry"))
            return ellipse(name, (x, y), (rx, ry), degrees, place)
        case "mask":
            x, y, width, height = map(shape.number, ("left", "top", "width", "height"))
            return around(name, [(x, y), (x + width, y + height)], place)
        case "skeleton":
            shown = (joint for joint in shape.all("points") if not _is_outside(joint))
            joints = {joint.attributes.get("label", ""): _points(joint)[0] for joint in shown}
            return around(name, [*joints.values()], place, "line")._replace(keypoints=joints)
    raise InputError(f"{place}: the shape <{shape.tag:.40}> is not known")


def _is_outside(shape: Element) -> bool:
    """A skeleton has left the picture when all its joints have."""
    joints = shape.all("points")
    return flag(shape.attributes.get("outside"), "outside", shape.place) or (
        bool(joints) and all(map(_is_outside, joints))
    )


def _points(shape: Element) -> list[Point]:
    words = shape.attributes.get("points", "").strip("; ").replace(";", ",").split(",")
    return pairs([number(word, "each value in points", shape.place) for word in words], shape.place)
