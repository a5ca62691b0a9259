"""`pydet predict`."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pydet import defaults
from pydet.cli import options


def predict(
    model: options.Model,
    sources: Annotated[list[Path], Argument(metavar="SOURCE", help="Pictures, or folders of them.")],
    conf: options.Conf = defaults.CONF,
    iou: options.Iou = defaults.IOU,
    max_det: options.MaxDet = None,
    size: options.Size = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Draw the detections into this folder. Replaces no file.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print only JSON, a line for each picture.")] = False,
    landmarks: Annotated[
        Path | None,
        Option(metavar="MODEL", help="A landmarks checkpoint, to put points on what MODEL finds."),
    ] = None,
    weights: options.Weights = None,
    names: options.Names = None,
    device: options.Device = None,
    threads: options.Threads = None,
) -> int:
    """Find the objects in pictures."""
    from pydet.checkpoints import load
    from pydet.cli.hardware import choose_hardware
    from pydet.cli.predict import Finder, gather_images, predict_each, with_landmarks

    images = gather_images(sources)
    hardware = choose_hardware(device, threads)
    detector = load(model, weights=weights, names=names).to(hardware)
    find: Finder = partial(detector.predict, conf=conf, iou=iou, max_det=max_det, size=size)
    if landmarks is not None:
        find = with_landmarks(find, load(landmarks).to(hardware), landmarks)
    return predict_each(find, images, out, as_json)
