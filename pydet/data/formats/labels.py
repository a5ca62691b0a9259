"""Labels as a file states them, and the boxes around their shapes, before they are checked."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from pydet.data.finder import Finder
from pydet.data.problems import Problem
from pydet.errors import InputError
from pydet.structures.sample import Id

MAX_LABEL_BYTES = 2_000_000_000
LARGEST_FRACTION = 1.5
ANY_CLASS = ""  # The name of a region that is ignored for every class.
UNNAMED_CLASS = "object"
DECIMAL_COMMA = re.compile(r"-?(\d+,(\d{1,2}|\d{4,})|(0|\d{4,}),\d{3})")  # 1,234 could be thousands.

Corners = tuple[float, float, float, float]
Point = tuple[float, float]
Shape = Literal["box", "turned box", "outline", "line", "points"]


class Object(NamedTuple):
    """`place` is its file and line, for messages. `box` is the upright box around what was drawn."""

    name: str
    box: Corners
    place: str
    difficult: bool = False
    crowd: bool = False
    area: float | None = None
    keypoints: dict[str, Point] | None = None
    drawn_as: Shape = "box"
    id: Id = None


class Reference(NamedTuple):
    """How a label file, at `near`, names a picture."""

    written: str
    near: Path


@dataclass
class Entry:
    """One picture's labels. They stay with their problems, which matter only if its split is read.

    Attributes:
        image: None if the picture was not found.
        faults: Why some of its labels could not be read. With any, the picture is left out.
        size: The (width, height) that the file states, which may be wrong.
        in_fractions: Whether coordinates run from 0 to 1, and are not pixels.
        is_upright: Whether its tool is known to label the picture after EXIF rotation, whatever `size` says.
        id, categories, unread: As in `Origin`.
    """

    place: str
    image: Path | None = None
    splits: set[str] = field(default_factory=set)
    objects: list[Object] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    size: tuple[float, float] | None = None
    in_fractions: bool = False
    is_upright: bool = False
    reference: Reference | None = None
    id: Id = None
    categories: Mapping[str, tuple[Id, str]] = field(default_factory=dict)
    unread: Counter[str] = field(default_factory=Counter)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Every reader reads each record within this, so an error costs the picture, and not the dataset."""
        try:
            yield
        except (InputError, OSError) as error:
            self.faults.append(Problem.of(error).message)

    def find_picture(self, written: str, label_file: Path, pictures: Finder) -> None:
        self.reference = Reference(written, label_file)
        with noting(self.problems):
            self.image = pictures.named(written, label_file)
            if self.image is None:
                self.lacks_picture(written)

    def find_namesake(self, label_file: Path, written: str, pictures: Finder) -> None:
        """For a file that labels one picture. Its own name counts first, as `written` is often stale."""
        stem = label_file.stem
        self.reference = Reference(stem, label_file)
        with noting(self.problems):
            self.image = pictures.with_stem(stem, label_file, written) or pictures.named(stem, label_file)
            if self.image is None:
                self.find_picture(written or stem, label_file, pictures)
        if split := pictures.split_of(label_file) or (self.image and pictures.split_of(self.image)):
            self.splits.add(split)

    def lacks_picture(self, name: str) -> None:
        self.image = None
        message = f"{self.place}: there is no picture {name!r:.200}; its labels are left out"
        self.problems.append(Problem(message))


@dataclass
class Labels:
    """All that one file holds, or for YOLO one folder.

    Attributes:
        format: Empty for a file that is too damaged to tell.
        classes: Those that it declares, in order.
        keypoint_mirror: For each keypoint, the one that takes its place in a mirror.
        set_aside: Pictures that it does not use, for a reason that is among its problems.
    """

    format: str
    entries: list[Entry]
    classes: list[str] = field(default_factory=list)
    keypoint_names: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    keypoint_mirror: list[int] = field(default_factory=list)
    set_aside: set[Path] = field(default_factory=set)


class NotLabelsError(InputError):
    """Says why a file is not in a known label format. This is not an error if other files have labels."""

    def __init__(self, message: object, is_close: bool = False) -> None:
        super().__init__(message)
        self.is_close = is_close


@contextmanager
def noting(problems: list[Problem]) -> Iterator[None]:
    """Catches an error and records it as a problem, so that reading can continue and find the others."""
    try:
        yield
    except (InputError, OSError) as error:
        problems.append(Problem.of(error))


def number(value: object, name: str, place: str) -> float:
    try:
        if type(value) in (str, int, float) and math.isfinite(result := float(value)):  # type: ignore[arg-type]
            return result
    except (ValueError, OverflowError):
        if DECIMAL_COMMA.fullmatch(text := str(value)):
            return number(text.replace(",", "."), name, place)
    raise InputError(f"{place}: {name} must be a number, got {value!r:.60}")


def stated_size(width: object, height: object) -> tuple[float, float] | None:
    try:
        size = number(width, "", ""), number(height, "", "")
    except InputError:
        return None
    return size if min(size) > 1 else None


def class_name(value: object, place: str) -> str:
    if isinstance(value, str | int) and (name := str(value).strip()):
        return name
    raise InputError(f"{place}: the object has no class")


def natural_order(names: Iterable[str]) -> list[str]:
    """Sorts names and removes duplicates. Numbers are compared by value, so 9 comes before 10."""
    return sorted(set(names), key=lambda name: (len(name) if name.isdecimal() else 0, name))


def keypoint_names_in(entries: Iterable[Entry]) -> list[str]:
    objects = (found for entry in entries for found in entry.objects)
    return list(dict.fromkeys(name for found in objects for name in found.keypoints or ()))


def flag(value: object, name: str, place: str) -> bool:
    text = str(value).strip().lower()
    if text in ("1", "1.0", "true", "yes"):
        return True
    if text in ("0", "0.0", "false", "no", "none", "unspecified", ""):
        return False
    raise InputError(f"{place}: {name} must be 0 or 1, got {value!r:.60}")


def bounds(points: Sequence[Point]) -> Corners:
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def centred(x: float, y: float, width: float, height: float) -> Corners:
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def area(box: Corners) -> float:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def contains(box: Corners, point: Point) -> bool:
    return box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3]


def check_fractions(found: Object) -> Object:
    if max(found.box) > LARGEST_FRACTION:
        raise InputError(
            f"{found.place}: coordinates must be fractions of the picture, from 0 to 1, not pixels"
        )
    return found


def pairs(values: Sequence[float], place: str) -> list[Point]:
    if len(values) % 2:
        raise InputError(f"{place}: each point needs an x and a y, got {len(values)} numbers")
    return list(zip(values[0::2], values[1::2], strict=True))


def around(name: str, points: Sequence[Point], place: str, drawn_as: Shape = "outline") -> Object:
    if not points:
        raise InputError(f"{place}: the shape has no points")
    return Object(name, bounds(points), place, drawn_as=drawn_as)


def spanning(name: str, x: float, y: float, width: float, height: float, place: str) -> Object:
    """A box that was dragged past its other edge has a negative width or height."""
    return around(name, [(x, y), (x + width, y + height)], place, "box")


def marks(name: str, points: Sequence[Point], place: str) -> Object:
    """Points that are keypoints if their group has an object."""
    names = [name] if len(points) == 1 else [f"{name} {count + 1}" for count in range(len(points))]
    return around(name, points, place, "points")._replace(keypoints=dict(zip(names, points, strict=True)))


def ellipse(name: str, centre: Point, radii: Point, degrees: float, place: str) -> Object:
    (rx, ry), cos, sin = radii, math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    box = centred(*centre, 2 * math.hypot(rx * cos, ry * sin), 2 * math.hypot(rx * sin, ry * cos))
    return Object(name, box, place, drawn_as="outline")


def turned(found: Object, degrees: float, pivot: Point | None = None) -> Object:
    """The object with its box rotated clockwise on the screen, by default around its centre."""
    x1, y1, x2, y2 = found.box
    if degrees % 360 == 0 or x1 == x2 or y1 == y2:
        return found
    x0, y0 = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - x0, y - y0) for x in (x1, x2) for y in (y1, y2)]
    corners = [(x0 + x * cos - y * sin, y0 + x * sin + y * cos) for x, y in offsets]
    return found._replace(box=bounds(corners), drawn_as="turned box")


def moved(found: Object, move: Callable[[float, float], Point]) -> Object:
    """`move` may scale, shift and flip, and turn by right angles."""
    points = found.keypoints and {name: move(*point) for name, point in found.keypoints.items()}
    return found._replace(box=bounds([move(*found.box[:2]), move(*found.box[2:])]), keypoints=points)


def grouped(shapes: Iterable[tuple[Hashable, Object]]) -> list[Object]:
    """The objects that shapes form, given the group of each, or None."""
    groups = defaultdict(list)
    for index, (group, shape) in enumerate(shapes):
        groups[group, index if group is None else 0].append(shape)
    return [found for members in groups.values() for found in _objects_of_group(members)]


def _objects_of_group(members: Sequence[Object]) -> list[Object]:
    """The shapes of one class are the parts of one object. But two boxes are two objects that go together."""
    boxes = Counter(shape.name for shape in members if shape.drawn_as.endswith("box"))
    parts = defaultdict(list)
    for index, shape in enumerate(members):
        if shape.drawn_as != "points":
            is_alone = shape.drawn_as.endswith("box") and boxes[shape.name] > 1
            parts[shape.name, index if is_alone else None].append(shape)
    objects, loose = list(map(_joined, parts.values())), []
    keypoints = dict(objects[0].keypoints or {}) if objects else {}
    for shape in members:
        if shape.drawn_as == "points" and objects and keypoints.keys().isdisjoint(shape.keypoints or ()):
            keypoints |= shape.keypoints or {}
        elif shape.drawn_as == "points":
            loose.append(shape._replace(keypoints=None))
    return [*(first._replace(keypoints=keypoints or None) for first in objects[:1]), *objects[1:], *loose]


def _joined(parts: Sequence[Object]) -> Object:
    if len(parts) == 1:
        return parts[0]
    return parts[0]._replace(
        box=bounds([corner for part in parts for corner in (part.box[:2], part.box[2:])]),
        difficult=any(part.difficult for part in parts),
        crowd=any(part.crowd for part in parts),
        keypoints=next((part.keypoints for part in parts if part.keypoints), None),
        drawn_as="outline",
    )
