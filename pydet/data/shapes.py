"""Generated pictures of shapes, for trying a detector without a dataset."""

import numpy as np
from PIL import Image, ImageDraw

from pydet.data.dataset import Dataset
from pydet.structures import Sample

CLASSES = ("circle", "square", "triangle")

_SIDES = (0.18, 0.42)  # as fractions of the picture
_TRIES = 20
_OVERSAMPLING = 2


def generate_shapes(count: int, size: int = 128, seed: int = 0, objects: tuple[int, int] = (0, 4)) -> Dataset:
    """`count` square pictures with `objects[0]` to `objects[1]` shapes each. Colour is no clue."""
    rng = np.random.default_rng(seed)
    samples = [_picture(size, int(rng.integers(*objects, endpoint=True)), rng) for _ in range(count)]
    return Dataset(samples, CLASSES, checked=True)


def _picture(size: int, count: int, rng: np.random.Generator) -> Sample:
    large = size * _OVERSAMPLING
    clouds = Image.fromarray(rng.integers(20, 100, (5, 5, 3), np.uint8))
    image = clouds.resize((large, large), Image.Resampling.BICUBIC)
    pen = ImageDraw.Draw(image)
    boxes, labels = _free_places(size, count, rng), []
    for box in boxes:
        left, top, right, bottom = (_OVERSAMPLING * box - [0, 0, 1, 1]).tolist()
        colour = tuple(rng.permutation([255, *rng.integers(60, 256, 2)]).tolist())
        labels.append(int(rng.integers(len(CLASSES))))
        if CLASSES[labels[-1]] == "circle":
            pen.ellipse((left, top, right, bottom), colour)
        elif CLASSES[labels[-1]] == "square":
            pen.rectangle((left, top, right, bottom), colour)
        else:
            pen.polygon([(left, bottom), ((left + right) / 2, top), (right, bottom)], colour)
    fields = {"boxes": [box.tolist() for box in boxes], "labels": labels, "size": (size, size)}
    return Sample.of(image.reduce(_OVERSAMPLING), fields)


def _free_places(size: int, count: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Up to `count` squares that do not touch."""
    boxes: list[np.ndarray] = []
    for _ in range(_TRIES * count):
        side = round(size * rng.uniform(*_SIDES))
        corner = rng.integers(0, size - side, 2, endpoint=True)
        apart = all(((corner > other[2:]) | (corner + side < other[:2])).any() for other in boxes)
        if apart and len(boxes) < count:
            boxes.append(np.concatenate([corner, corner + side]))
    return boxes
