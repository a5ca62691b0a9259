"""What the numbers on a line mean: a box, an outline, or a box with keypoints."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pydet.data.formats.labels import (
    Corners,
    Object,
    Point,
    around,
    bounds,
    centred,
    check_fractions,
    contains,
    pairs,
)
from pydet.errors import InputError

_BEYOND_PICTURE = 0.05
_BEYOND_BOX = 0.25  # of its side
_OFF_CENTRE = 0.3  # of the points' span. A corner of a convex outline lies further out.
_NEARLY_ALL = 0.9  # A damaged line must not change how the others are read.
_VISIBILITIES = {-1.0, 0.0, 1.0, 2.0}

Values = Sequence[float]


class Meaning(NamedTuple):
    """How to read the lines of one dataset.

    Attributes:
        points, step: How many points follow a box, and the values in each: x, y and perhaps a visibility.
        is_guess: Whether its outlines could as well be boxes with points.
    """

    points: int = 0
    step: int = 3
    confidence_first: bool = False
    is_guess: bool = False


def find_meaning(lines: Sequence[Values]) -> Meaning:
    fives = [values for values in lines if len(values) == 5]
    gains = (_is_in_picture(centred(*values[1:])) - _is_in_picture(centred(*values[:4])) for values in fives)
    if sum(gains) > len(fives) / 2:
        return Meaning(confidence_first=True)
    lengths = Counter(len(values) for values in lines if len(values) > 5)
    usual = max(lengths, key=lengths.__getitem__, default=0)
    if lengths[usual] <= _NEARLY_ALL * lengths.total():
        return Meaning()
    long = [values for values in lines if len(values) == usual]
    extra = len(long[0]) - 4
    thirds = {value for values in long for value in values[6::3]}
    has_visibility = extra % 3 < 2 and thirds <= _VISIBILITIES and max(thirds, default=0) > 0
    meaning = Meaning(extra // 3, 3) if has_visibility else Meaning(extra // 2, 2)
    votes = Counter(_looks_like(values, meaning) for values in long)
    if votes["points"] > votes["outline"] or (has_visibility and votes["outline"] < len(long) / 2):
        return meaning
    return Meaning(is_guess=not votes["outline"])


def object_on_line(name: str, values: Values, meaning: Meaning, place: str) -> Object:
    confidences = len(values) - 4 - meaning.points * meaning.step
    if len(values) == 4 or (meaning.points and confidences in (0, 1)):
        points = {str(number): point for number, point in _points(values, meaning).items()}
        found = Object(name, centred(*values[:4]), place, keypoints=points if values[4:] else None)
    elif len(values) == 5:
        confidence, box = (values[0], values[1:]) if meaning.confidence_first else (values[4], values[:4])
        if not 0 <= confidence <= 1:
            raise InputError(f"{place}: a sixth value must be a confidence from 0 to 1, got {confidence:g}")
        found = Object(name, centred(*box), place)
    elif len(values) >= 6 and not meaning.points:
        corners = pairs(values[: len(values) // 2 * 2], place)
        found = around(name, corners, place, "turned box" if len(corners) == 4 else "outline")
    else:
        raise InputError(f"{place}: expected a class, x, y, width and height, got {len(values) + 1} values")
    return check_fractions(found)


def _points(values: Values, meaning: Meaning) -> dict[int, Point]:
    """Those that are labelled. The others are hidden, negative or at (0, 0)."""
    starts = range(4, len(values) - meaning.step + 1, meaning.step)
    rows = (values[start : start + meaning.step] for start in starts)
    return {
        number: (row[0], row[1])
        for number, row in enumerate(rows)
        if (row[2] > 0 if meaning.step == 3 else max(row) > 0 and min(row) > -1)
    }


def _looks_like(values: Values, meaning: Meaning) -> str:
    """ "points" for a box with its points, "outline", or "either"."""
    x, y, width, height = values[:4]
    points = list(_points(values, meaning).values())
    near_box = centred(x, y, width * (1 + 2 * _BEYOND_BOX), height * (1 + 2 * _BEYOND_BOX))
    if not _is_in_picture(centred(x, y, width, height)) or not all(
        contains(near_box, point) for point in points
    ):
        return "outline"
    # As an outline, the centre and the size would be its first two corners.
    if len(points) < meaning.points or not contains(near_box, (width, height)):
        return "points"
    x1, y1, x2, y2 = bounds(points)
    is_centred = abs(x - (x1 + x2) / 2) < _OFF_CENTRE * (x2 - x1) and abs(y - (y1 + y2) / 2) < _OFF_CENTRE * (
        y2 - y1
    )
    return "points" if is_centred else "either"


def _is_in_picture(box: Corners) -> bool:
    return min(box) >= -_BEYOND_PICTURE and max(box) <= 1 + _BEYOND_PICTURE
