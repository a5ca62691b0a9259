"""`pydet val`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from pydet import defaults
from pydet.cli import options


def val(
    model: options.Model,
    data: options.Data,
    split: options.Split = None,
    images: options.Images = None,
    conf: options.Conf = defaults.VAL_CONF,
    iou: options.Iou = defaults.IOU,
    max_det: options.MaxDet = None,
    size: options.Size = None,
    batch: options.Batch = 1,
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
    from pydet.checkpoints import load
    from pydet.cli.hardware import choose_hardware, optimized_if_it_pays
    from pydet.cli.val import read_scorable, score_and_print
    from pydet.engine.evaluation import evaluate_as_given
    from pydet.engine.report import prepare_report

    hardware = choose_hardware(device, threads)
    detector = load(model, weights=weights, names=names).to(hardware)
    dataset, left_out = read_scorable(detector, data, split, images)
    if report is not None:
        prepare_report(detector, report)
    detector = optimized_if_it_pays(detector, len(dataset), tile)
    evaluate = partial(
        evaluate_as_given, conf=conf, iou=iou, max_det=max_det, size=size, batch=batch, tile=tile
    )
    score_and_print(partial(evaluate, detector, dataset, left_out), as_json, report, f"{model} on {data}")
    return 0
