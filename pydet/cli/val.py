"""`pydet val`: a model's scores as a table, or as JSON."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from pydet import defaults
from pydet.cli import options
from pydet.errors import InputError

if TYPE_CHECKING:
    from pydet.data.splits import Scoring
    from pydet.inference.predictor import Predictor


def val(
    model: options.Model,
    data: options.Data,
    split: options.Split = None,
    images: options.Images = None,
    format: options.Format = None,
    conf: options.Conf = defaults.VAL_CONF,
    iou: options.OwnIou = None,
    max_det: options.MaxDet = None,
    size: options.Size = None,
    batch: options.Batch = 1,
    agnostic: options.Agnostic = False,
    tile: options.Tile = None,
    report: Annotated[
        Path | None, Option(metavar="DIR", help="Write a page on the model's errors and thresholds there.")
    ] = None,
    as_json: options.Json = False,
    weights: options.Weights = None,
    names: options.Names = None,
    device: options.Device = None,
    threads: options.Threads = None,
) -> int:
    """Score a model on labelled pictures that it was not trained on."""
    from pydet.cli.hardware import choose_hardware, optimized_if_it_pays
    from pydet.cli.score_table import print_scores, progress_bar
    from pydet.engine.metrics.evaluation import evaluate_as_given
    from pydet.engine.metrics.report import prepare_report, write_report
    from pydet.zoo.checkpoints import load

    hardware = choose_hardware(device, threads)
    detector = load(model, weights=weights, names=names).to(hardware)
    dataset, left_out = _read_scorable(detector, data, split, images, format)
    if report is not None:
        prepare_report(detector, report)
    detector = optimized_if_it_pays(detector, len(dataset), tile)
    limits: dict[str, Any] = {
        "conf": conf,
        "iou": iou,
        "max_det": max_det,
        "size": size,
        "batch": batch,
        "agnostic": agnostic,
        "tile": tile,
    }
    with progress_bar() as show:
        evaluation = evaluate_as_given(detector, dataset, left_out, progress=show, **limits)
    page = None
    try:
        page = report and write_report(evaluation, report, f"{model} on {data}")
    finally:  # The figures have taken long, so they are shown even if the disk is full.
        scores = replace(evaluation.scores, report=page)
        if as_json:
            print(json.dumps(scores.as_json()))
        else:
            print_scores(scores)
    return 0


def _read_scorable(
    model: "Predictor", path: Path, split: str | None, images: Path | None, format: str | None
) -> "Scoring":
    from pydet.data.reading import Contents
    from pydet.engine.metrics.evaluation import choose_pictures

    scoring = choose_pictures(model, Contents(path, images, split, model.uses_keypoints, format), split)
    data, _ = scoring
    if model.uses_keypoints and not data.keypoint_names:
        raise InputError(f"{path}: has no keypoints to score landmarks against")
    if not data.has_objects:
        where = f"the {data.split} split" if data.split else "the dataset"
        raise InputError(f"{path}: {where} has no labelled objects to score against")
    return scoring
