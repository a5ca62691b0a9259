"""`pydet val`."""

from functools import partial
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
    max_det: options.MaxDet = defaults.MAX_DET,
    size: options.Size = None,
    batch: Annotated[int, Option(min=1, help="Pictures that go through the network at once.")] = 1,
    as_json: options.Json = False,
    weights: options.Weights = None,
    names: options.Names = None,
    device: options.Device = "cpu",
    threads: options.Threads = None,
) -> int:
    """Score a model on labelled pictures."""
    from pydet.checkpoints import load
    from pydet.cli.hardware import choose_hardware
    from pydet.cli.val import read_scorable, report
    from pydet.engine.evaluation import evaluate

    hardware = choose_hardware(device, threads)
    detector = load(model, weights=weights, names=names).to(hardware)
    dataset = read_scorable(data, split, images, detector.uses_keypoints)
    run = partial(evaluate, detector, dataset, conf=conf, iou=iou, max_det=max_det, size=size, batch=batch)
    report(run, dataset.split, as_json)
    return 0
