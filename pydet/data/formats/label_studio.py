"""Label Studio's JSON and JSON-MIN: a list of tasks, whose coordinates are percentages of the picture."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

from pydet.data.finder import Finder
from pydet.data.formats.json_file import Record, points, records
from pydet.data.formats.labels import (
    Entry,
    Labels,
    Object,
    around,
    class_name,
    ellipse,
    noting,
    number,
    stated_size,
    turned,
)
from pydet.data.problems import Problem
from pydet.data.tree import as_path
from pydet.errors import InputError
from pydet.media.images import IMAGE_SUFFIXES

_LOCAL_FILES = "local-files/?d="
_CLASS_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "labels")
_UNREAD_KEYS = ("brushlabels", "keypointlabels")

Region = tuple[str, Record]


def is_label_studio(document: Any) -> bool:
    tasks = document if isinstance(document, list) else [document]
    return any(
        isinstance(task, dict)
        and _picture_in(task)
        and (isinstance(task.get("data"), dict) or "annotation_id" in task or _short_regions(task, ""))
        for task in tasks
    )


def read_label_studio(path: Path, document: Any, pictures: Finder) -> Labels:
    labels = Labels("Label Studio", [])
    tasks = {"tasks": document if isinstance(document, list) else [document]}
    for place, task in records(tasks, "tasks", f"{path}: "):
        entry = Entry(place, in_fractions=True)
        entry.find_picture(_picture_in(task), path, pictures)
        with noting(entry.problems):
            regions = _regions(task, entry)
            if regions is None:
                labels.problems.append(
                    Problem(f"{place}: the picture has not been labelled, so it is left out")
                )
                labels.set_aside.update(filter(None, [entry.image]))
                continue
            for region in regions:
                with noting(entry.problems):
                    _add(*region, entry)
        labels.entries.append(entry)
    return labels


def _picture_in(task: Record) -> str:
    """The field's name is the project's own choice, and its value is a URL."""
    fields = task["data"] if isinstance(task.get("data"), dict) else task
    urls = (value.split(_LOCAL_FILES)[-1] for value in fields.values() if isinstance(value, str))
    paths = (unquote(url.partition("?")[0]) for url in urls)
    return next((path for path in paths if as_path(path).suffix.lower() in IMAGE_SUFFIXES), "")


def _regions(task: Record, entry: Entry) -> list[Region] | None:
    """None if nobody has labelled the task. A model's `predictions` are no labels."""
    if not isinstance(task.get("data"), dict):
        return _short_regions(task, entry.place) or ([] if task.get("annotation_id") else None)
    key = "completions" if "completions" in task else "annotations"
    done = [pair for pair in records(task, key, f"{entry.place}.") if not pair[1].get("was_cancelled")]
    if not done:
        return None
    chosen = [pair for pair in done if pair[1].get("ground_truth")] or done
    if len(chosen) > 1:
        entry.problems.append(
            Problem(f"{entry.place}: the picture has {len(chosen)} annotations; the latest is used")
        )
    place, annotation = max(reversed(chosen), key=lambda pair: str(pair[1].get("updated_at") or ""))

    regions: dict[str, Region] = {}  # A shape and its class may be two results with one id.
    for inner, result in records(annotation, "result", f"{place}."):
        if isinstance(value := result.get("value"), dict):
            first, fields = regions.get(name := str(result.get("id") or inner), (inner, {}))
            regions[name] = first, fields | result | value
    return list(regions.values())


def _short_regions(task: Record, place: str) -> list[Region]:
    return [
        (f"{place}.{key}[{index}]", region)
        for key, value in task.items()
        for index, region in enumerate(value if isinstance(value, list) else ())
        if isinstance(region, dict) and "original_width" in region
    ]


def _add(place: str, region: Record, entry: Entry) -> None:
    if not region.keys() & {"height", "points", "radiusX"} or region.keys() & _UNREAD_KEYS:
        if region.keys() & {"x", *_UNREAD_KEYS}:
            entry.problems.append(
                Problem(f"{place}: the shape is not a box, polygon or ellipse, so it is left out")
            )
        return
    size = stated_size(region.get("original_width"), region.get("original_height"))
    degrees = number(region.get("rotation") or 0, "rotation", place)
    if degrees and size is None:
        raise InputError(f"{place}: a rotated shape needs original_width and original_height")
    names: list[Any] = next((region[key] for key in _CLASS_KEYS if isinstance(region.get(key), list)), [])
    width, height = size or (100, 100)
    for name in names or [None]:
        found = _in_pixels(class_name(name, place), region, width / 100, height / 100, degrees, place)
        x1, y1, x2, y2 = found.box
        entry.objects.append(found._replace(box=(x1 / width, y1 / height, x2 / width, y2 / height)))


def _in_pixels(name: str, region: Record, across: float, down: float, degrees: float, place: str) -> Object:
    """Shapes turn in pixels, a rectangle about its first corner. `across` and `down` are pixels a percent."""

    def pair(first: str, second: str) -> tuple[float, float]:
        return across * number(region.get(first), first, place), down * number(
            region.get(second), second, place
        )

    if "points" in region:
        return around(name, [(x * across, y * down) for x, y in points(region["points"], place)], place)
    x, y = pair("x", "y")
    if "radiusX" in region:
        return ellipse(name, (x, y), pair("radiusX", "radiusY"), degrees, place)
    width, height = pair("width", "height")
    return turned(Object(name, (x, y, x + width, y + height), place), degrees, pivot=(x, y))
