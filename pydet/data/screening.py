"""Decides from the labels alone which pictures cannot be used, and which classes cannot be learnt."""

from collections.abc import Collection, Sequence

from pydet.data.formats.labels import ANY_CLASS, Entry, Object, area, bounds, contains
from pydet.data.problems import Problem
from pydet.errors import InputError


def screen(entries: Sequence[Entry]) -> list[Problem]:
    """Takes the objects from each picture that has a fault. If none remains anywhere, that is an error."""
    with_boxes = {found.name for entry in entries for found in entry.objects if not _is_mark(found)}
    for entry in entries:
        with entry.reading():
            _leave_out_marks(entry, with_boxes)
            _order_corners(entry)
            _check_units(entry)
    lost = {entry.image for entry in entries if entry.faults and entry.image}
    for entry in entries:
        if entry.faults or entry.image in lost:
            entry.objects = []

    first_fault = next((fault for entry in entries for fault in entry.faults), None)
    if first_fault and not any(entry.objects for entry in entries):
        return [Problem(first_fault, fatal=True)]
    learnt = {one.name for entry in entries for one in entry.objects if not (one.crowd or one.difficult)}
    crowds = {one.name: one.place for entry in entries for one in entry.objects if one.crowd}
    return [
        Problem(f"{place}: the class {name!r} has only crowds, so it cannot be learnt")
        for name, place in crowds.items()
        if name not in learnt and name != ANY_CLASS
    ]


def _is_mark(found: Object) -> bool:
    return found.drawn_as in ("points", "line") and not area(found.box)


def _leave_out_marks(entry: Entry, with_boxes: Collection[str]) -> None:
    """A point gives no box. If it stands for an object of a class that is learnt, its picture goes too."""
    marks = list(filter(_is_mark, entry.objects))
    entry.objects = [found for found in entry.objects if not _is_mark(found)] if marks else entry.objects
    for mark in marks:
        fault = f"{mark.place}: the {mark.drawn_as.removesuffix('s')} {mark.name!r} has no extent"
        is_an_object = mark.name in with_boxes and not any(
            contains(one.box, mark.box[:2]) for one in entry.objects
        )
        if is_an_object or not entry.objects:
            raise InputError(fault)
        entry.problems.append(Problem(f"{fault}, so it is left out"))
    entry.problems += [
        Problem(f"{found.place}: the points {found.name!r} are read as one object, with the box around them")
        for found in entry.objects
        if found.drawn_as == "points"
    ]


def _order_corners(entry: Entry) -> None:
    """Some tools store a box as it was dragged. But the columns could also be mixed up, so it is reported."""
    for index, found in enumerate(entry.objects):
        x1, y1, x2, y2 = found.box
        if x1 > x2 or y1 > y2:
            entry.objects[index] = found._replace(box=bounds([(x1, y1), (x2, y2)]))
            message = f"the box ({x1:g}, {y1:g}, {x2:g}, {y2:g}) is inverted, so its corners are swapped"
            entry.problems.append(Problem(f"{found.place}: {message}"))


def _check_units(entry: Entry) -> None:
    if not entry.in_fractions and 0 < max((max(found.box) for found in entry.objects), default=0) <= 1:
        raise InputError(f"{entry.place}: coordinates must be in pixels, not fractions")
