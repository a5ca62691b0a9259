"""Labels as a file states them, and the boxes around their shapes, before they are checked."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from pydet.data.finder import Finder
from pydet.data.problems import Problem
from pydet.errors import InputError

MAX_LABEL_BYTES = 2_000_000_000

Corners = tuple[float, float, float, float]
Point = tuple[float, float]
Shape = Literal["box", "turned box", "outline"]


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


class Reference(NamedTuple):
    """How a label file, at `near`, names a picture."""

    written: str
    near: Path


@dataclass
class Entry:
    """One picture's labels. They stay with their problems, which matter only if its split is read.

    Attributes:
        image: None if the picture was not found.
        size: The (width, height) that the file states, which may be wrong.
        in_fractions: Whether coordinates run from 0 to 1, and are not pixels.
    """

    place: str
    image: Path | None = None
    splits: set[str] = field(default_factory=set)
    objects: list[Object] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    size: tuple[float, float] | None = None
    in_fractions: bool = False
    reference: Reference | None = None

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
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            if math.isfinite(float(value)):
                return float(value)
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


def pairs(values: Sequence[float], place: str) -> list[Point]:
    if len(values) % 2:
        raise InputError(f"{place}: each point needs an x and a y, got {len(values)} numbers")
    return list(zip(values[0::2], values[1::2], strict=True))


def around(name: str, points: Sequence[Point], place: str, drawn_as: Shape = "outline") -> Object:
    if not points:
        raise InputError(f"{place}: the shape has no points")
    return Object(name, bounds(points), place, drawn_as=drawn_as)


def ellipse(name: str, centre: Point, radii: Point, degrees: float, place: str) -> Object:
    (rx, ry), cos, sin = radii, math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    box = centred(*centre, 2 * math.hypot(rx * cos, ry * sin), 2 * math.hypot(rx * sin, ry * cos))
    return Object(name, box, place, drawn_as="outline")


def turned(found: Object, degrees: float, pivot: Point | None = None) -> Object:
    """The object with its box rotated clockwise on the screen, by default around its centre."""
    if degrees % 360 == 0 or not area(found.box):
        return found
    x1, y1, x2, y2 = found.box
    x0, y0 = pivot or ((x1 + x2) / 2, (y1 + y2) / 2)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    offsets = [(x - x0, y - y0) for x in (x1, x2) for y in (y1, y2)]
    corners = [(x0 + x * cos - y * sin, y0 + x * sin + y * cos) for x, y in offsets]
    return found._replace(box=bounds(corners), drawn_as="turned box")
