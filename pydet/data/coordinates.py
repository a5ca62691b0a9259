"""Moves labels into the pixels of the upright picture, which is what labelling tools show.

A label file may state another size: the one before EXIF rotation, or before the picture was resized.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from enum import Enum, auto

from pydet.data.formats.labels import Entry, Object, moved
from pydet.data.problems import Problem
from pydet.media.images import SIDEWAYS, Inspection

Size = tuple[int, int]

_SLACK = 1.5  # In pixels: formats round, and count from 0 or from 1.
_SAME_PROPORTIONS = 0.02


class _Fit(Enum):
    """Which of two different sizes a picture's boxes lie within."""

    STATED = auto()
    ACTUAL = auto()
    BOTH = auto()
    NEITHER = auto()


def in_upright_pixels(
    accounts: Sequence[tuple[Entry, Inspection]],
) -> list[tuple[list[Object] | None, list[Problem]]]:
    """For each entry its objects, or None if they cannot be placed, and what the user must hear of them.

    Pictures are resized in bulk. So boxes that fit both sizes follow the others that changed in the same way.
    """
    fits = [_fit(entry, seen) for entry, seen in accounts]
    evidence: dict[Hashable, set[_Fit | None]] = defaultdict(set)
    for (entry, seen), fit in zip(accounts, fits, strict=True):
        evidence[_change(entry, seen)].add(fit)

    results = []
    for (entry, seen), fit in zip(accounts, fits, strict=True):
        if (
            fit is _Fit.BOTH
            and len(shown := evidence[_change(entry, seen)] & {_Fit.STATED, _Fit.ACTUAL}) == 1
        ):
            (fit,) = shown
        problems: list[Problem] = []
        results.append((_placed(entry, seen, fit, problems), problems))
    return results


def _fit(entry: Entry, seen: Inspection) -> _Fit | None:
    """None where there is no other size to choose."""
    if entry.in_fractions or entry.size is None or not entry.objects or entry.size == seen.size:
        return None
    right, bottom = _extent(entry)
    stated, actual = (right <= w + _SLACK and bottom <= h + _SLACK for w, h in (entry.size, seen.size))
    if stated and actual:
        return None if math.dist(entry.size, seen.size) <= _SLACK else _Fit.BOTH
    return _Fit.STATED if stated else _Fit.ACTUAL if actual else _Fit.NEITHER


def _extent(entry: Entry) -> tuple[float, float]:
    right, bottom = (max((found.box[side] for found in entry.objects), default=0) for side in (2, 3))
    return right, bottom


def _change(entry: Entry, seen: Inspection) -> Hashable:
    """It includes the splits, so that a split reads the same alone as with the others."""
    grew = entry.size and tuple(now > before for now, before in zip(seen.size, entry.size, strict=True))
    return grew, frozenset(entry.splits)


def _placed(entry: Entry, seen: Inspection, fit: _Fit | None, problems: list[Problem]) -> list[Object] | None:
    width, height = seen.size
    if entry.in_fractions:
        return _scaled(entry.objects, width, height)
    if entry.is_upright and entry.size == (height, width) and seen.orientation in SIDEWAYS:
        # Label Studio's COCO has polygons in the size that it states, and rectangles in the upright one.
        stretched = zip(entry.objects, _scaled(entry.objects, width / height, height / width), strict=True)
        return [polygon if found.drawn_as == "outline" else found for found, polygon in stretched]
    if entry.size is None or fit in (None, _Fit.ACTUAL):
        return entry.objects

    stated_width, stated_height = entry.size
    stated = f"{stated_width:g} x {stated_height:g}"
    sizes = f"{entry.place}: the labels state {stated} pixels, but the picture has {width} x {height}"
    is_sideways = _has_proportions(entry.size, (height, width)) and not _has_proportions(
        entry.size, seen.size
    )
    if is_sideways and seen.orientation in SIDEWAYS and fit is not _Fit.NEITHER:
        problems.append(Problem(f"{sizes} after EXIF rotation, so the boxes are rotated too"))
        return _turned(_scaled(entry.objects, height / stated_width, width / stated_height), seen)
    if fit is _Fit.STATED and is_sideways:
        problems.append(Problem(f"{sizes}; it was rotated after it was labelled, so it is left out"))
        return None
    if fit is _Fit.STATED:
        problems.append(Problem(f"{sizes}, so the boxes are scaled to the picture"))
        return _scaled(entry.objects, width / stated_width, height / stated_height)
    fitting = "both sizes" if fit is _Fit.BOTH else "neither size"
    problems.append(Problem(f"{sizes}; the boxes fit {fitting}, and are used as written"))
    return entry.objects


def _has_proportions(size: tuple[float, float], other: Size) -> bool:
    return math.isclose(size[0] * other[1], size[1] * other[0], rel_tol=_SAME_PROPORTIONS)


def _scaled(objects: Sequence[Object], across: float, down: float) -> list[Object]:
    scaled = (moved(found, lambda x, y: (x * across, y * down)) for found in objects)
    return [found._replace(area=found.area * across * down) if found.area else found for found in scaled]


def _turned(objects: Sequence[Object], seen: Inspection) -> list[Object]:
    width, height = seen.size
    flips_x, flips_y = seen.orientation in (6, 7), seen.orientation in (7, 8)
    return [
        moved(found, lambda x, y: (width - y if flips_x else y, height - x if flips_y else x))
        for found in objects
    ]
