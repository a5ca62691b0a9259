"""Generated JPEG files with labels, for the benchmarks that must work offline."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from pydet.data.dataset import Dataset
from pydet.data.shapes import generate_shapes

_DRAWN_SIDE = 256
_QUALITY = 90
_GRAIN = 10  # Without it the files would be far smaller than a camera's, and too quick to decode.


def write_photographs(folder: Path, count: int, size: tuple[int, int], seed: int = 0) -> Dataset:
    """Shapes with a camera's grain: about 2.5 bits a pixel."""
    rng = np.random.default_rng(seed)
    shapes = generate_shapes(count, _DRAWN_SIDE, seed, objects=(2, 8))
    samples = []
    for number, sample in enumerate(shapes):
        grain = rng.integers(-_GRAIN, _GRAIN, (*size[::-1], 1), np.int16, endpoint=True)
        pixels = (np.array(sample.image.resize(size)) + grain).clip(0, 255).astype(np.uint8)
        path = folder / f"{size[0]}x{size[1]}-{number}.jpg"
        Image.fromarray(pixels).save(path, quality=_QUALITY)
        boxes = sample.boxes * sample.boxes.new_tensor([*size, *size]) / _DRAWN_SIDE
        samples.append(replace(sample, image=path, boxes=boxes, size=size))
    return replace(shapes, samples=samples)
