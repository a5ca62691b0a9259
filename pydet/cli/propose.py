"""`pydet propose`: the first segments and the best boxes, side by side."""

import json
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from torch import Tensor

from pydet.data.images import read_image
from pydet.drawing import class_colour
from pydet.errors import printable
from pydet.files import creating
from pydet.proposals.selective_search import initial_segments, selective_search


def report_proposals(path: Path, mode: str, size: int, top: int, seed: int, out: Path, as_json: bool) -> None:
    image = read_image(path)
    boxes = selective_search(image, mode, seed, size=size)
    is_file = out.suffix.lower() in (".png", ".jpg", ".jpeg")
    with creating(out if is_file else out / f"{path.stem}-proposals.png") as drawing:
        draw_proposals(image, initial_segments(image, mode, size=size), boxes[:top]).save(drawing)
    if as_json:
        corners = [[round(value, 2) for value in box] for box in boxes.tolist()]
        print(json.dumps({"image": str(path), "drawing": str(drawing), "boxes": corners}))
    else:
        print(printable(f"{path}: {len(boxes)} regions -> {drawing}"))


def draw_proposals(image: Image.Image, segments: np.ndarray, boxes: Tensor) -> Image.Image:
    """At the size that was searched."""
    height, width = segments.shape
    colours = np.random.default_rng(0).integers(40, 256, (segments.max() + 1, 3), np.uint8)
    sheet = Image.new("RGB", (2 * width, height))
    sheet.paste(Image.fromarray(colours[segments]))
    sheet.paste(image.resize((width, height)), (width, 0))
    pen = ImageDraw.Draw(sheet)
    scale = boxes.new_tensor([width / image.width, height / image.height] * 2)
    for rank, (x1, y1, x2, y2) in enumerate((boxes * scale).round().tolist()):
        pen.rectangle((width + x1, y1, width + x2 - 1, y2 - 1), outline=class_colour(rank))
    return sheet
