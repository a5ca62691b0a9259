"""`pydet val`: the figures as a table, or as JSON."""

import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table

from pydet.data.reading import Contents
from pydet.data.splits import Scoring
from pydet.detectors import Detector
from pydet.engine.evaluation import choose_pictures
from pydet.engine.metrics.evidence import Evaluation
from pydet.engine.metrics.scores import FIGURES, Scores
from pydet.engine.report import write_report
from pydet.errors import InputError, printable

_COLUMNS = {"ap": "AP", "ap50": "AP50", "ap75": "AP75", "voc_ap": "VOC", "voc_ap11": "VOC07"}
_SIZES = ("small", "medium", "large")
_LINES = {
    "AP by size": {f"ap_{size}": size for size in _SIZES},
    "AR by size": {f"ar_{size}": size for size in _SIZES},
    "AR by detections": {f"ar{count}": f"up to {count}" for count in (1, 10, 100)},
}


def read_scorable(model: Detector, path: Path, split: str | None, images: Path | None) -> Scoring:
    data, left_out = choose_pictures(model, Contents(path, images, split, model.uses_keypoints), split)
    if model.uses_keypoints and not data.keypoint_names:
        raise InputError(f"{path}: has no keypoints to score landmarks against")
    if not data.has_objects:
        where = f"the {data.split} split" if data.split else "the dataset"
        raise InputError(f"{path}: {where} has no labelled objects to score against")
    return Scoring(data, left_out)


def score_and_print(
    evaluate: Callable[..., Evaluation], as_json: bool, report: Path | None, title: str
) -> None:
    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as bar:
        task = bar.add_task("Scoring", total=1)
        evaluation = evaluate(progress=lambda done: bar.update(task, completed=done))
    page = None
    try:
        page = report and write_report(evaluation, report, title)
    finally:  # The figures have taken long, so they are shown even if the disk is full.
        scores = replace(evaluation.scores, report=page)
        if as_json:
            print(json.dumps(scores.as_json()))
        else:
            _print_scores(scores)


def _print_scores(scores: Scores) -> None:
    left_out = scores.left_out
    source = f", of the {scores.split} split" if scores.split else ""
    others = f"; {left_out} more are left out, because the model was trained on them" if left_out else ""
    print(printable(f"Pictures: {scores.images}{source}{others}"))
    if scores.by_class:
        Console(markup=False, emoji=False, highlight=False).print(_class_table(scores))
        for title, labels in _LINES.items():
            print(
                f"{title}:", ", ".join(f"{label} {_figure(scores, name)}" for name, label in labels.items())
            )
    for name in scores:
        if name not in FIGURES:
            print(f"{name}: {_figure(scores, name)}")
    if scores.report:
        print(printable(f"Report: {scores.report}"))


def _class_table(scores: Scores) -> Table:
    """The means are the footer, where no class can be taken for them."""
    table = Table(box=box.SIMPLE, show_footer=True, show_edge=False, pad_edge=False)
    table.add_column("Class", "All", overflow="fold")
    table.add_column("Objects", str(sum(scores.objects.values())), justify="right", no_wrap=True)
    for name, title in _COLUMNS.items():
        table.add_column(title, _figure(scores, name), justify="right", no_wrap=True)
    for class_name, figures in scores.by_class.items():
        cells = (_figure(figures, name) for name in _COLUMNS)
        table.add_row(printable(class_name), str(scores.objects[class_name]), *cells)
    return table


def _figure(figures: Mapping[str, float], name: str) -> str:
    return f"{figures[name]:.3f}" if name in figures else "-"
