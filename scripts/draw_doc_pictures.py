"""Draws the pictures in docs/pictures: each detector after a short training on generated shapes."""

import argparse
from dataclasses import replace
from pathlib import Path

import torch

import pydet
from pydet.catalogue import DETECTORS, detector_class
from pydet.cli.propose import draw_proposals
from pydet.data.dataset import Dataset
from pydet.data.shapes import CLASSES, generate_shapes
from pydet.detectors.proposals.selective_search import initial_segments
from pydet.media.drawing import draw_sheet

FOLDER = Path(__file__).parents[1] / "docs/pictures"
KINDS = [kind for kind in DETECTORS if kind != "detr"]  # It cannot be built without a trained model.
SIZE = 128
SEARCH = {"search": "single", "proposals": 50}
CHANGES = {
    "faster-rcnn": {"regions": 32, "anchor_sizes": ((24,), (36,), (52,)), "batch": 4},
    "fast-rcnn": {**SEARCH, "strides": (8, 16), "regions": 32},
    "rcnn": {**SEARCH, "regions": 8},
    "landmarks": {"size": 64, "strides": (4, 8), "batch": 8},
}


def triangles_with_corners(data: Dataset) -> Dataset:
    samples = []
    for sample in data:
        triangles = sample.select(sample.labels == CLASSES.index("triangle"))
        x1, y1, x2, y2 = triangles.boxes.T
        if len(triangles.boxes):
            corners = torch.stack([(x1 + x2) / 2, y1, x1, y2, x2, y2], dim=1).view(-1, 3, 2)
            samples.append(replace(triangles, keypoints=corners, labels=0 * triangles.labels))
    return Dataset(samples, ("triangle",), keypoint_names=("top", "left", "right"), checked=True)


def draw(kind: str, minutes: float) -> None:
    data = generate_shapes(400, SIZE, objects=(0, 1) if kind == "localizer" else (2, 4))
    data = triangles_with_corners(data) if kind == "landmarks" else data
    empty = [sample for sample in data[:30] if len(sample.boxes) == 0][:1]
    shown = [*[sample for sample in data[:30] if len(sample.boxes)][: 4 - len(empty)], *empty]
    torch.manual_seed(0)
    model = detector_class(kind)(data.classes, **{"size": SIZE} | CHANGES.get(kind, {}))
    from_scratch = kind == "sliding-window"
    pydet.train(model, data[30:], minutes=minutes * (4 if from_scratch else 1), hold_out=0, quiet=True)
    found = model.predict_samples(shown, conf=0.5, iou=0.3)
    draw_sheet([sample.image for sample in shown], found, columns=4, side=200).save(FOLDER / f"{kind}.png")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=KINDS, default=KINDS)
    parser.add_argument("--minutes", type=float, default=0.5, help="of training for each")
    options = parser.parse_args()
    image = generate_shapes(1, 256, seed=3, objects=(4, 4))[0].image
    boxes = pydet.selective_search(image)[:30]
    draw_proposals(image, initial_segments(image), boxes).save(FOLDER / "selective-search.png")
    for kind in options.only:
        draw(kind, options.minutes)


if __name__ == "__main__":
    main()
