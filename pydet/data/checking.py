"""Checks labels against their pictures, and makes samples from the valid ones."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from pydet.data.coordinates import Size, in_upright_pixels
from pydet.data.formats.labels import ANY_CLASS, Entry, Object, Shape, area
from pydet.data.identity import Identity
from pydet.data.inspections import inspect_files
from pydet.data.problems import Problem
from pydet.media.images import Inspection
from pydet.structures import Sample
from pydet.structures.classes import class_key
from pydet.structures.sample import Origin

_AGREEMENT = 1.5  # In pixels: formats round, and count from 0 or from 1.
_LEAST_INSIDE = 0.5
_NO_POINT = math.nan, math.nan
_LOST_WITH = {"turned box": "rotations of boxes", "outline": "outlines", "line": "lines", "points": "points"}


@dataclass
class Checked:
    """The pictures that can be used.

    Attributes:
        drawn_as: How many objects had each shape in their labels.
        left_out: How many labelled pictures were found, and cannot be used.
    """

    samples: list[Sample] = field(default_factory=list)
    identities: list[Identity] = field(default_factory=list)
    drawn_as: Counter[Shape] = field(default_factory=Counter)
    left_out: int = 0


def check_entries(
    entries: Iterable[Entry], classes: Sequence[str], keypoint_names: Sequence[str], problems: list[Problem]
) -> Checked:
    """A sample for each picture that opens and has no fault. Several entries for one picture must agree."""
    by_image = defaultdict(list)
    for entry in entries:
        lost = entry.image.name if entry.image else "the record"
        problems += [*(Problem(f"{fault}; {lost} is left out") for fault in entry.faults), *entry.problems]
        if entry.image is not None:
            by_image[entry.image].append(entry)
    readable = [image for image, own in by_image.items() if not any(entry.faults for entry in own)]
    inspections = _inspect_all(readable, problems)
    accounts = [(entry, seen) for image, seen in inspections.items() for entry in by_image[image]]
    placed = defaultdict(list)
    for (entry, _), (objects, remarks) in zip(accounts, in_upright_pixels(accounts), strict=True):
        placed[entry.image].append((entry, objects, remarks))

    checked, labels = Checked(), {name: label for label, name in enumerate(classes)}
    for image, (size, _, fingerprint, look) in inspections.items():
        if chosen := _agreed(placed[image], image, size, problems):
            entry, objects = chosen
            checked.samples.append(_sample(entry, size, objects, labels, keypoint_names))
            checked.identities.append(Identity(fingerprint, image, look))
            checked.drawn_as.update(found.drawn_as for found in objects)
    checked.left_out = len(by_image) - len(checked.samples)
    return checked


def _agreed(
    accounts: Sequence[tuple[Entry, list[Object] | None, list[Problem]]],
    image: Path,
    size: Size,
    problems: list[Problem],
) -> tuple[Entry, list[Object]] | None:
    """The fullest of a picture's entries and its sound objects, or None if the picture is left out."""
    (entry, given, remarks), *others = sorted(accounts, key=lambda one: _detail(one[0]), reverse=True)
    problems += remarks
    if given is None:
        return None
    objects = _sound(given, image, size, problems)
    if given and not objects:
        problems.append(Problem(f"{entry.place}: no box remains, so {image.name} is left out"))
        return None
    for other, its_objects, _ in others:
        if its_objects is not None and not _agree(objects, _sound(its_objects, image, size, [])):
            message = f"{entry.place} and {other.place} give {image.name} different boxes"
            if entry.reference and other.reference and entry.reference.near == other.reference.near:
                problems.append(Problem(f"{message}, so it is left out"))
                return None
            cure = "pass only the label file that you want, or name its format with --format"
            problems.append(Problem(f"{message}; {cure}", fatal=True))
    return entry, objects


def _inspect_all(images: Sequence[Path], problems: list[Problem]) -> dict[Path, Inspection]:
    """Without the pictures that do not open."""
    outcomes = inspect_files(images)
    problems += [Problem(f"{error}; the picture is left out") for error in outcomes if isinstance(error, str)]
    return {image: seen for image, seen in zip(images, outcomes, strict=True) if not isinstance(seen, str)}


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
    unread = entry.unread + Counter(
        _LOST_WITH[found.drawn_as] for found in objects if found.drawn_as != "box"
    )
    regions = [found for found in objects if found.name == ANY_CLASS]
    objects = [found for found in objects if found.name != ANY_CLASS]
    objects += [region._replace(name=name) for region in regions for name in labels]
    fields: dict[str, Any] = {
        "boxes": [found.box for found in objects],
        "labels": [labels[found.name] for found in objects],
        "difficult": [found.difficult for found in objects],
        "crowd": [found.crowd for found in objects],
        "areas": [found.area or area(found.box) for found in objects],
        "size": size,
        "splits": frozenset(entry.splits),
        "origin": Origin(entry.id, tuple(found.id for found in objects), entry.categories, unread),
    }
    if names:
        points = [[(found.keypoints or {}).get(name, _NO_POINT) for name in names] for found in objects]
        fields["keypoints"] = torch.tensor(points).view(len(objects), len(names), 2)
    return Sample(entry.image, **fields)
