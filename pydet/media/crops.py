"""Saves each detection as a picture of its own, in a folder for its class."""

import math
from collections import Counter
from functools import lru_cache
from pathlib import Path

from PIL import Image

from pydet.files import UniqueNames, creating, safe_name
from pydet.media.images import read_image, save_image
from pydet.structures import Detections

_JPEG_QUALITY = 95


def save_crops(
    image: Image.Image, found: Detections, folder: Path, stem: str, tried: Counter[Path] | None = None
) -> None:
    """Writes `folder/<class>/<stem>_<index>.jpg` for each box that has pixels in the picture.

    The index is the detection's place in `found`. No file is replaced. `tried` is as in `creating`.
    """
    if not len(found):
        return
    image, names = read_image(image), found.names
    folders = _class_folders(tuple(dict.fromkeys([*found.classes, *names])))
    for index, (name, box) in enumerate(zip(names, found.boxes.tolist(), strict=True)):
        x1, y1, x2, y2 = (min(max(at, 0), side) for at, side in zip(box, image.size * 2, strict=True))
        if x1 < x2 and y1 < y2:
            crop = image.crop((math.floor(x1), math.floor(y1), math.ceil(x2), math.ceil(y2)))
            with creating(folder / folders[name] / f"{safe_name(stem)}_{index}.jpg", tried) as path:
                save_image(crop, path, quality=_JPEG_QUALITY)


@lru_cache(maxsize=8)
def _class_folders(classes: tuple[str, ...]) -> dict[str, str]:
    """From all the model's classes, so that a class has one folder for all pictures. Good names go first."""
    folders = UniqueNames()
    return {name: folders.take(name) for name in sorted(classes, key=lambda name: safe_name(name) != name)}
