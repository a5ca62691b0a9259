"""The report of a model's errors: report.html, and the same figures as report.json."""

import json
import os
from contextlib import ExitStack
from pathlib import Path

from pydet.engine.metrics.report.page import render
from pydet.engine.metrics.report.summary import summarise
from pydet.engine.metrics.scores import Evaluation
from pydet.errors import InputError
from pydet.files import numbered
from pydet.inference.predictor import Predictor

PAGE = "report.html"


def prepare_report(model: Predictor, folder: Path) -> None:
    """Creates the folder and checks that a report can be written, before a long evaluation starts."""
    if not model.finds_boxes:
        raise InputError("a report needs a model that predicts boxes, but this model predicts only keypoints")
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder}: a report needs a folder, but this is a file")
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{folder}: no permission to write to this folder")


def write_report(evaluation: Evaluation, folder: Path, title: str = "") -> Path:
    """Writes the report and returns the page's path. If report.html exists, it uses report-2.html, etc."""
    summary = summarise(evaluation)
    texts = {
        ".html": render(summary, evaluation, title),
        ".json": json.dumps(summary, allow_nan=False) + "\n",
    }
    pages = numbered(folder / PAGE)
    return next(page for page in pages if _create({page.with_suffix(end): texts[end] for end in texts}))


def _create(texts: dict[Path, str]) -> bool:
    """Writes all the files, or none. False if one of them exists."""
    with ExitStack() as undo:
        for path in texts:
            try:
                path.touch(exist_ok=False)
            except FileExistsError:
                return False
            undo.callback(path.unlink)
        for path, text in texts.items():
            path.write_text(text, "utf-8")
        undo.pop_all()
    return True
