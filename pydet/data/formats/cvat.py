"""CVAT's own XML: one file with the shapes of every picture, or with tracks through a video's frames."""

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
    noting,
    number,
    pairs,
    stated_size,
    turned,
)
from pydet.data.formats.xml_tree import Element
from pydet.data.problems import Problem
from pydet.data.split_names import role

_FRAME_NAME = "frame_{:06d}"


def read_cvat(path: Path, root: Element, pictures: Finder) -> Labels:
    labels = Labels("CVAT", [])
    for image in root.all("image"):
        given = image.attributes
        entry = Entry(image.place, size=stated_size(given.get("width"), given.get("height")))
        entry.find_picture(given.get("name", ""), path, pictures)
        entry.splits = set(filter(role, [given.get("subset", "")]))
        for shape in image.children:
            _add(shape, shape.attributes.get("label"), entry)
        labels.entries.append(entry)
    with noting(labels.problems):
        labels.entries += _frames(path, root, pictures)

    declared = [
        label for kind in ("task", "job", "project") for label in root.below("meta", kind, "labels", "label")
    ]
    labels.classes = [
        label.text("name")
        for label in declared
        if label.text("name") and label.text("type") != "tag" and not label.text("parent")
    ]
    objects = (found for entry in labels.entries for found in entry.objects)
    labels.keypoint_names = list(dict.fromkeys(name for found in objects for name in found.keypoints or ()))
    return labels


def _frames(path: Path, root: Element, pictures: Finder) -> list[Entry]:
    """The export has a track's shape in every frame, the interpolated ones included."""
    sizes = root.below("meta", "task", "original_size") + root.below("meta", "original_size")
    size = stated_size(sizes[0].text("width"), sizes[0].text("height")) if sizes else None
    frames: dict[int, Entry] = {}
    for track in root.all("track"):
        for shape in track.children:
            frame = int(shape.number("frame"))
            if frame not in frames:
                frames[frame] = Entry(shape.place, size=size)
                frames[frame].find_picture(_FRAME_NAME.format(frame), path, pictures)
            _add(shape, track.attributes.get("label"), frames[frame])
    return [frames[frame] for frame in sorted(frames)]


def _add(shape: Element, label: str | None, entry: Entry) -> None:
    with noting(entry.problems):
        if shape.tag == "tag" or _is_outside(shape):
            return
        if (found := _object(shape, class_name(label, shape.place))) is None:
            entry.problems.append(
                Problem(f"{shape.place}: a <{shape.tag}> is not an object, so it is left out")
            )
            return
        flags = {one.attributes.get("name"): "".join(one.pieces) for one in shape.all("attribute")}
        ignored = any(flag(flags.get(name), name, shape.place) for name in ("difficult", "ignore"))
        entry.objects.append(found._replace(difficult=ignored))


def _object(shape: Element, name: str) -> Object | None:
    place, degrees = shape.place, shape.number("rotation", 0)
    match shape.tag:
        case "box":
            x1, y1, x2, y2 = map(shape.number, ("xtl", "ytl", "xbr", "ybr"))
            return turned(Object(name, (x1, y1, x2, y2), place), degrees)
        case "polygon":
            return around(name, _points(shape), place)
        case "ellipse":
            x, y, rx, ry = map(shape.number, ("cx", "cy", "rx", "ry"))
            return ellipse(name, (x, y), (rx, ry), degrees, place)
        case "mask":
            x, y, width, height = map(shape.number, ("left", "top", "width", "height"))
            return Object(name, (x, y, x + width, y + height), place, drawn_as="outline")
        case "skeleton":
            shown = (joint for joint in shape.all("points") if not _is_outside(joint))
            joints = {joint.attributes.get("label", ""): _points(joint)[0] for joint in shown}
            return around(name, [*joints.values()], place)._replace(keypoints=joints) if joints else None
    return None


def _is_outside(shape: Element) -> bool:
    return flag(shape.attributes.get("outside"), "outside", shape.place)


def _points(shape: Element) -> list[Point]:
    words = shape.attributes.get("points", "").replace(";", ",").split(",")
    return pairs([number(word, "each value in points", shape.place) for word in words], shape.place)
