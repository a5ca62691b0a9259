"""`pydet demo`: the whole way from data to a picture, with nothing but this package."""

from pathlib import Path

import torch

from pydet.cli.train import headline, run_folder
from pydet.data.shapes import generate_shapes
from pydet.detectors.yolo.model import YOLO
from pydet.drawing import draw_sheet
from pydet.engine.evaluation import evaluate
from pydet.engine.training import train
from pydet.errors import printable
from pydet.files import creating

_SIZE = 128
_SHOWN = 8


def run_demo(minutes: float, out: Path | None, seed: int) -> None:
    folder = run_folder(out, "demo", resume=False)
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
