"""`pydet propose`: the regions that selective search finds in a picture."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from pydet import defaults
from pydet.cli import options
from pydet.errors import printable
from pydet.files import creating

if TYPE_CHECKING:
    from numpy import ndarray
    from PIL.Image import Image
    from torch import Tensor


def propose(
    path: Annotated[Path, Argument(metavar="IMAGE", help="A picture.")],
    mode: Annotated[str, Option(help="single, fast or quality.")] = "fast",
    size: Annotated[
        int, Option(help="Shrink the picture to at most the area of a square with this side.")
    ] = defaults.SEARCH_SIZE,
    top: Annotated[int, Option(min=0, help="How many of the best boxes to draw.")] = 50,
    seed: options.Seed = 0,
    out: Annotated[
        Path, Option(metavar="PATH", help="The drawing's file or folder. It replaces no file.")
    ] = Path(),
    as_json: options.Json = False,
    threads: options.Threads = None,
) -> int:
    """Find regions by selective search, and draw them."""
    from pydet.cli.hardware import choose_hardware
    from pydet.detectors.proposals.selective_search import initial_segments, selective_search
    from pydet.media.images import read_image, save_image

    choose_hardware("cpu", threads)
    image = read_image(path)
    boxes = selective_search(image, mode, seed, size=size)
    is_file = out.suffix.lower() in (".png", ".jpg", ".jpeg")
    with creating(out if is_file else out / f"{path.stem}-proposals.png") as drawing:
        save_image(draw_proposals(image, initial_segments(image, mode, size=size), boxes[:top]), drawing)
    if as_json:
        corners = [[round(value, 2) for value in box] for box in boxes.tolist()]
        print(json.dumps({"image": str(path), "drawing": str(drawing), "boxes": corners}))
    else:
        print(printable(f"{path}: {len(boxes)} regions -> {drawing}"))
    return 0


def draw_proposals(image: "Image", segments: "ndarray", boxes: "Tensor") -> "Image":
    """The first segments and the boxes, side by side, at the size that was searched."""
    import numpy as np
    from PIL import Image, ImageDraw

    from pydet.media.drawing import class_colour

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
