"""`pydet demo`: the whole way from data to a picture, with nothing but this package."""

import warnings
from pathlib import Path
from typing import Annotated

from typer import Option

from pydet.cli import options
from pydet.errors import printable
from pydet.files import creating

_SIZE = 128
_SHOWN = 8


def demo(
    minutes: Annotated[float, Option(help="How long to train.")] = 1.5,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder for the results. By default, a new one in runs.")
    ] = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
) -> int:
    """Train and score a small YOLO on generated shapes. Nothing is downloaded."""
    import torch

    from pydet.cli.hardware import choose_hardware
    from pydet.cli.recipe import run_folder
    from pydet.cli.score_table import headline
    from pydet.data.shapes import generate_shapes
    from pydet.detectors.yolo.model import YOLO
    from pydet.engine.metrics.evaluation import evaluate
    from pydet.engine.training import train
    from pydet.media.drawing import draw_sheet

    choose_hardware("cpu", threads)
    folder = run_folder(out, "demo", resume=False)
    warnings.filterwarnings("ignore", ".* look like training")  # Each is drawn anew.
    shapes = generate_shapes(1140, _SIZE, seed)
    data, val, test = shapes[:1000], shapes[1000:1040], shapes[1040:]
    torch.manual_seed(seed)
    model = YOLO(data.classes, pretrained=False, size=_SIZE, strides=(8, 16), width=32, mosaic=0.0)
    train(model, data, val, minutes=minutes, lr=5e-3, seed=seed, workers=0, out=folder)

    images = [sample.image for sample in test if len(sample.boxes) > 1][:_SHOWN]
    with creating(folder.path / "detections.png") as picture:
        draw_sheet(images, model.predict(images), columns=4, side=2 * _SIZE).save(picture)
    print(f"On {len(test)} new pictures: {headline(evaluate(model, test))}.")
    print(printable(f"The detections are drawn in {picture}, and the model is {folder.best}."))
    return 0
