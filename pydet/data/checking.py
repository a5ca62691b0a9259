"""Holds labels against their pictures, and makes samples of what is sound."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch

from pydet.data.classes import class_key
from pydet.data.formats.labels import Corners, Entry, Object, Point
from pydet.data.images import SIDEWAYS, inspect_image, quiet_about_size
from pydet.data.problems import Problem
from pydet.errors import InputError
from pydet.structures import Sample

Size = tuple[int, int]

_AGREEMENT = 1.5  # In pixels: formats round, and count from 0 or from 1.
_LEAST_INSIDE = 0.5
_NO_POINT = math.nan, math.nan


def check_entries(
    entries: Iterable[Entry], classes: Sequence[str], keypoint_names: Sequence[str], problems: list[Problem]
) -> list[Sample]:
    """A sample for each picture that opens. Several entries for one picture must agree."""
    by_image = defaultdict(list)
    for entry in entries:
        problems += entry.problems
        if entry.image is not None:
            by_image[entry.image].append(entry)
    with quiet_about_size(), ThreadPoolExecutor() as pool:
        inspected = list(pool.map(_inspect, by_image))

    samples, labels = [], {name: label for label, name in enumerate(classes)}
    for (image, accounts), outcome in zip(by_image.items(), inspected, strict=True):
        if isinstance(outcome, InputError):
            problems.append(Problem(f"{outcome}; the picture is left out"))
            continue
        size, orientation = outcome
        accounts.sort(key=_detail, reverse=True)
        objects = _sound(_upright(accounts[0], size, orientation, problems), image, size, problems)
        for other in accounts[1:]:
            if not _agree(objects, _sound(_upright(other, size, orientation, []), image, size, [])):
                message = f"{accounts[0].place} and {other.place} give {image.name} different boxes"
                problems.append(Problem(f"{message}; give the label file that you mean", fatal=True))
        samples.append(_sample(image, size, objects, labels, keypoint_names))
    return samples


def _inspect(image: Path) -> tuple[Size, int] | InputError:
    try:
        return inspect_image(image)
    except InputError as error:
        return error


def _detail(entry: Entry) -> tuple[int, bool]:
    extras = sum(bool(found.keypoints) + found.difficult + found.crowd for found in entry.objects)
    return extras, not entry.in_fractions


def _upright(entry: Entry, size: Size, orientation: int, problems: list[Problem]) -> list[Object]:
    """In pixels of the upright picture, which is what labelling tools show, unless the file proves not to."""
    width, height = size
    if entry.in_fractions:
        return [_moved(found, lambda x, y: (x * width, y * height)) for found in entry.objects]
    right, bottom = (max((found.box[side] for found in entry.objects), default=0) for side in (2, 3))
    if 0 < max(right, bottom) <= 1 < min(size):
        problems.append(Problem(f"{entry.place}: coordinates must be pixels, and not fractions", fatal=True))
    states_stored_size = orientation in SIDEWAYS and entry.size == (height, width) != size
    if not (states_stored_size and entry.objects and right <= height + 1 and bottom <= width + 1):
        return entry.objects
    problems.append(
        Problem(f"{entry.place}: states the size before EXIF rotation, so its boxes are turned too")
    )
    flips_x, flips_y = orientation in (6, 7), orientation in (7, 8)
    return [
        _moved(found, lambda x, y: (width - y if flips_x else y, height - x if flips_y else x))
        for found in entry.objects
    ]


def _moved(found: Object, move: Callable[[float, float], Point]) -> Object:
    (x1, y1), (x2, y2) = move(*found.box[:2]), move(*found.box[2:])
    box = (min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)) if _area(found.box) else (x1, y1, x1, y1)
    points = found.keypoints and {name: move(*point) for name, point in found.keypoints.items()}
    return found._replace(box=box, keypoints=points)


def _sound(objects: Iterable[Object], image: Path, size: Size, problems: list[Problem]) -> list[Object]:
    """Cuts boxes to the picture, and leaves out those of which nothing remains."""
    kept = []
    for found in objects:
        x1, y1, x2, y2 = (min(max(value, 0), side) for value, side in zip(found.box, size * 2, strict=True))
        inside, whole = _area((x1, y1, x2, y2)), _area(found.box)
        if inside > 0:
            kept.append(found._replace(box=(x1, y1, x2, y2)))
        if inside <= _LEAST_INSIDE * whole:
            outside = f"lies {'mostly ' if inside else ''}outside its {size[0]} x {size[1]} pixels"
            box = f"the box ({', '.join(f'{value:g}' for value in found.box)}) in {image.name}"
            fault, cure = outside if whole else "is empty", "cut to fit" if inside else "left out"
            problems.append(Problem(f"{found.place}: {box} {fault}, and is {cure}"))
    return kept


def _area(box: Corners) -> float:
    return max(0, box[2] - box[0]) * max(0, box[3] - box[1])


def _agree(first: Sequence[Object], second: Sequence[Object]) -> bool:
    def alike(a: Object, b: Object) -> bool:
        close = all(abs(one - other) <= _AGREEMENT for one, other in zip(a.box, b.box, strict=True))
        return close and class_key(a.name) == class_key(b.name)

    unmatched = sorted(second, key=lambda found: found.box, reverse=True)
    for found in sorted(first, key=lambda found: found.box):  # In order, a match is near the list's end.
        match = next((i for i in reversed(range(len(unmatched))) if alike(found, unmatched[i])), None)
        if match is None:
            return False
        del unmatched[match]
    return not unmatched


def _sample(
    image: Path, size: Size, objects: Sequence[Object], labels: Mapping[str, int], names: Sequence[str]
) -> Sample:
    fields: dict[str, Any] = {
        "boxes": [found.box for found in objects],
        "labels": [labels[found.name] for found in objects],
        "difficult": [found.difficult for found in objects],
        "crowd": [found.crowd for found in objects],
        "areas": [found.area or _area(found.box) for found in objects],
        "size": size,
    }
    if names:
        points = [[(found.keypoints or {}).get(name, _NO_POINT) for name in names] for found in objects]
        fields["keypoints"] = torch.tensor(points).view(len(objects), len(names), 2)
    return Sample.of(image, fields)
