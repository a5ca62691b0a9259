"""Labels as a file states them, before they are checked against their pictures."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pydet.data.problems import Problem
from pydet.data.tree import Finder
from pydet.errors import InputError

MAX_LABEL_BYTES = 2_000_000_000

Corners = tuple[float, float, float, float]
Point = tuple[float, float]


class Object(NamedTuple):
    """`place` is its file and line, for messages."""

    name: str
    box: Corners
    place: str
    difficult: bool = False
    crowd: bool = False
    area: float | None = None
    keypoints: dict[str, Point] | None = None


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

    def find_picture(self, written: str, label_file: Path, pictures: Finder) -> None:
        with noting(self.problems):
            self.image = pictures.named(written, label_file)
            if self.image is None:
                self.lacks_picture(written)

    def lacks_picture(self, name: str) -> None:
        self.problems.append(Problem(f"{self.place}: there is no picture {name!r}; its labels are left out"))


@dataclass
class Labels:
    """All that one file holds, or for YOLO one folder. `classes` are those that it declares, in order."""

    format: str
    entries: list[Entry]
    classes: list[str] = field(default_factory=list)
    keypoint_names: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


@contextmanager
def noting(problems: list[Problem]) -> Iterator[None]:
    """Ends the block at an error and notes it, so that reading can go on to find the others."""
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
        return number(width, "", ""), number(height, "", "")
    except InputError:
        return None


def flag(value: object, name: str, place: str) -> bool:
    text = str(value).strip().lower()
    if text in ("1", "1.0", "true", "yes"):
        return True
    if text in ("0", "0.0", "false", "no", "none", "unspecified", ""):
        return False
    raise InputError(f"{place}: {name} must be 0 or 1, got {value!r:.60}")
