"""Checks labels against their pictures, and makes samples from the valid ones."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from pydet.data.coordinates import Size, in_upright_pixels
from pydet.data.formats.labels import Entry, Object, Shape, area
from pydet.data.identity import Identity
from pydet.data.problems import Problem
from pydet.errors import InputError
from pydet.media.images import Inspection, inspect_image, quiet_about_size
from pydet.structures import Sample
from pydet.structures.classes import class_key

_AGREEMENT = 1.5  # In pixels: formats round, and count from 0 or from 1.
_LEAST_INSIDE = 0.5
_NO_POINT = math.nan, math.nan
_MOST_THREADS = 8


@dataclass
class Checked:
    """`drawn_as` counts the objects by the shape that their labels had."""

    samples: list[Sample] = field(default_factory=list)
    identities: list[Identity] = field(default_factory=list)
    drawn_as: Counter[Shape] = field(default_factory=Counter)


def check_entries(
    entries: Iterable[Entry], classes: Sequence[str], keypoint_names: Sequence[str], problems: list[Problem]
) -> Checked:
    """A sample for each picture that opens. Several entries for one picture must agree."""
    by_image = defaultdict(list)
    for entry in entries:
        problems += entry.problems
        if entry.image is not None:
            by_image[entry.image].append(entry)
    inspections = _inspect_all(list(by_image), problems)
    accounts = [(entry, seen) for image, seen in inspections.items() for entry in by_image[image]]
    placed = defaultdict(list)
    for (entry, _), (objects, remarks) in zip(accounts, in_upright_pixels(accounts), strict=True):
        placed[entry.image].append((entry, objects, remarks))

    checked, labels = Checked(), {name: label for label, name in enumerate(classes)}
    for image, (size, _, fingerprint, look) in inspections.items():
        (entry, objects, remarks), *others = sorted(
            placed[image], key=lambda one: _detail(one[0]), reverse=True
        )
        problems += remarks
        if objects is None:
            continue
        objects = _sound(objects, image, size, problems)
        for other, its_objects, _ in others:
            if its_objects is not None and not _agree(objects, _sound(its_objects, image, size, [])):
                message = f"{entry.place} and {other.place} give {image.name} different boxes"
                problems.append(Problem(f"{message}; pass only the label file that you want", fatal=True))
        checked.samples.append(_sample(entry, size, objects, labels, keypoint_names))
        checked.identities.append(Identity(fingerprint, image, look))
        checked.drawn_as.update(found.drawn_as for found in objects)
    return checked


def _inspect_all(images: Sequence[Path], problems: list[Problem]) -> dict[Path, Inspection]:
    """Without the pictures that do not open."""
    try:
        with quiet_about_size(), ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
            outcomes = list(pool.map(_inspect, images))
    except (MemoryError, RuntimeError):  # There may be room for one picture, though not for threads.
        with quiet_about_size():
            outcomes = list(map(_inspect, images))
    problems += [Problem(f"{error}; the picture is left out") for error in outcomes if isinstance(error, str)]
    return {image: seen for image, seen in zip(images, outcomes, strict=True) if not isinstance(seen, str)}


def _inspect(image: Path) -> Inspection | str:
    try:
        return inspect_image(image)
    except InputError as error:
        return str(error)


def _detail(entry: Entry) -> tuple[int, bool]:
    extras = sum(bool(found.keypoints) + found.difficult + found.crowd for found in entry.objects)
    return extras, not entry.in_fractions


def _sound(objects: Iterable[Object], image: Path, size: Size, problems: list[Problem]) -> list[Object]:
    """Cuts boxes to the picture, and leaves out repeats and those of which nothing remains."""
    kept, earlier = [], set()
    for found in objects:
        x1, y1, x2, y2 = (min(max(value, 0), side) for value, side in zip(found.box, size * 2, strict=True))
        inside, whole = area((x1, y1, x2, y2)), area(found.box)
        content = found.name, found.box, found.difficult, found.crowd, *(found.keypoints or {}).items()
        if inside > 0 and content in earlier:
            fault = "appears twice, and is counted once"
        elif inside > _LEAST_INSIDE * whole:
            fault = ""
        else:
            outside = f"lies {'mostly ' if inside else ''}outside the picture's {size[0]} x {size[1]} pixels"
            fault = f"{outside if whole else 'is empty'}, and is {'clipped' if inside else 'left out'}"
        if fault:
            box = ", ".join(f"{value:g}" for value in found.box)
            problems.append(Problem(f"{found.place}: the box ({box}) in {image.name} {fault}"))
        if inside > 0 and content not in earlier:
            kept.append(found._replace(box=(x1, y1, x2, y2)))
            earlier.add(content)
    return kept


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
    entry: Entry, size: Size, objects: Sequence[Object], labels: Mapping[str, int], names: Sequence[str]
) -> Sample:
    fields: dict[str, Any] = {
        "boxes": [found.box for found in objects],
        "labels": [labels[found.name] for found in objects],
        "difficult": [found.difficult for found in objects],
        "crowd": [found.crowd for found in objects],
        "areas": [found.area or area(found.box) for found in objects],
        "size": size,
        "splits": frozenset(entry.splits),
    }
    if names:
        points = [[(found.keypoints or {}).get(name, _NO_POINT) for name in names] for found in objects]
        fields["keypoints"] = torch.tensor(points).view(len(objects), len(names), 2)
    return Sample.of(entry.image, fields)
