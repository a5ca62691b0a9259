"""Renders a summary as one HTML page, which has no scripts and needs no other file."""

import base64
import io
import shlex
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from pydet.data.sequences import repeatable
from pydet.engine.metrics.records import object_rows
from pydet.engine.metrics.report.summary import Summary
from pydet.engine.metrics.scores import Evaluation
from pydet.engine.metrics.thresholds import LEAST_OBJECTS
from pydet.errors import InputError, printable
from pydet.media.images import read_reduced

_PICTURE_SIDE = 900
_CLASSES_IN_MATRIX = 20
_MOST_BOXES = 1000
_FINE = ("found", "correct", "ignored")


class Photo(NamedTuple):
    """A reduced JPEG in base64, with the size of the original."""

    content: str
    width: int
    height: int


class Matrix(NamedTuple):
    """The rows and columns are `classes`, then all other classes if there are `others`, and then none."""

    classes: list[str]
    others: int
    cells: list[list[int]]


def render(summary: Summary, evaluation: Evaluation, title: str) -> str:
    templates = Environment(
        loader=PackageLoader("pydet.engine.metrics.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"printable": printable, "corners": _corners, "errors_first": _errors_first}
    classes = [(name, row) for name, row in summary["by_class"].items() if row["objects"] or row["wrong"]]
    return templates.get_template("page.html.jinja").render(
        summary,
        title=title,
        classes=sorted(classes, key=lambda pair: pair[1]["correct"] - pair[1]["objects"] - pair[1]["wrong"]),
        least_objects=LEAST_OBJECTS,
        pasteable=_pasteable(summary["conf"], summary["class_conf"]),
        matrix=_matrix(summary),
        confused=[cell for cell in summary["confusion"] if len(_classes_of(cell)) == 2],
        photos=[_photo(evaluation, picture["index"]) for picture in summary["worst"]],
    )


def _pasteable(conf: float, class_conf: dict[str, float]) -> dict[str, str]:
    """The advised thresholds as options of `predict` and `export`, if any class has its own."""
    values = [str(conf), *(f"{name}={own}" for name, own in class_conf.items())]
    forms = {
        "In the shell": " ".join(f"--conf {shlex.quote(value)}" for value in values),
        "In Python": f"conf=dict.fromkeys(model.classes, {conf}) | {class_conf!r}",
    }
    return forms if class_conf else {}


def _corners(values: Sequence[float | None], thresholds: Sequence[float]) -> list[tuple[float, float]]:
    """The points of a curve, less those inside its level stretches."""
    points = [(x, y) for x, y in zip(thresholds, values, strict=True) if y is not None]
    ys = [None, *(y for _, y in points), None]
    return [point for place, point in enumerate(points) if not ys[place] == point[1] == ys[place + 2]]


def _errors_first(boxes: Sequence[Summary]) -> list[Summary]:
    return sorted(boxes, key=lambda box: (box["outcome"] in _FINE, -box.get("score", 0)))[:_MOST_BOXES]


def _classes_of(cell: Summary) -> list[str]:
    return [name for name in dict.fromkeys([cell["truth"], cell["predicted"]]) if name is not None]


def _matrix(summary: Summary) -> Matrix:
    """Of many classes, the pairs that are confused most often, and then the classes with the most errors."""
    ranked = sorted(
        summary["confusion"], key=lambda cell: (-len(_classes_of(cell)), cell["truth"] == cell["predicted"])
    )
    present = dict.fromkeys(name for cell in ranked for name in _classes_of(cell))
    shown = [name for name in summary["by_class"] if name in present]
    if len(present) > _CLASSES_IN_MATRIX + 1:
        shown = list(present)[:_CLASSES_IN_MATRIX]
    others = len(present) - len(shown)
    places = {name: place for place, name in enumerate(shown)} | {None: -1}
    cells = np.zeros([len(shown) + bool(others) + 1] * 2, int)
    for cell in summary["confusion"]:
        cells[places.get(cell["truth"], -2), places.get(cell["predicted"], -2)] += cell["count"]
    return Matrix(shown, others, cells.tolist())


def _photo(evaluation: Evaluation, index: int) -> Photo | None:
    """None if the picture that was scored cannot be had again."""
    sample = repeatable(evaluation.dataset, index)
    objects = evaluation.matching.objects
    scored = objects[objects["image"] == index]
    if not np.array_equal(object_rows([index], [sample])["box"], scored["box"]):
        return None
    try:
        image, size = read_reduced(sample.image, _PICTURE_SIDE)
    except InputError:
        return None
    image.save(content := io.BytesIO(), "JPEG", quality=82)
    return Photo(base64.b64encode(content.getvalue()).decode(), *size)
