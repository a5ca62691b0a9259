"""Pictures of detections."""

import colorsys
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from os import PathLike

from pydet.data.images import ImageSource, read_image
from pydet.errors import detectors_extra
from pydet.structures import Detections

with detectors_extra():
    from PIL import Image, ImageDraw, ImageFont

Colour = tuple[int, ...]
Rectangle = tuple[float, float, float, float]
Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

# Pillow's own font has little beyond ASCII, so the system's are tried first.
_SYSTEM_FONTS = ("DejaVuSans.ttf", "Arial Unicode.ttf", "arial.ttf")
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_CAPTION_ROWS = 3
_SHEET_GAP = 4


def draw(image: ImageSource, found: Detections, *, font: str | PathLike[str] | None = None) -> Image.Image:
    """A new, upright RGB picture with each detection's box, keypoints, name and score.

    `font` is a TrueType or OpenType file, for class names in a script that the default font lacks.
    """
    picture = read_image(image)
    pen = ImageDraw.Draw(picture)
    line = max(1, round(max(picture.size) / 350))
    text_size = max(11, 7 * line)
    typeface = ImageFont.truetype(font, text_size) if font else _default_font(text_size)

    found = found[found.boxes.isfinite().all(dim=1)]
    found = found[found.scores.argsort(descending=True, stable=True)]
    colours = [class_colour(label) for label in found.labels.tolist()]
    boxes = [_within(box, picture.size) for box in found.boxes.tolist()]

    # Worst first, so that the best are on top.
    for box, colour in zip(boxes[::-1], colours[::-1], strict=True):
        pen.rectangle(box, outline=colour, width=line)
    if found.keypoints is not None:
        for points, colour in zip(found.keypoints, colours, strict=True):
            for x, y in points[points.isfinite().all(dim=1)].tolist():
                pen.ellipse((x - 2 * line, y - 2 * line, x + 2 * line, y + 2 * line), fill=colour)

    captions = [f"{name} {score:.2f}" for name, score in zip(found.names, found.scores.tolist(), strict=True)]
    plates: list[Rectangle] = []
    for caption, box in zip(captions, boxes, strict=True):
        width = pen.textbbox((0, 0), caption, typeface)[2] + 2 * line
        plates.append(_free_plate(box, (width, 1.3 * text_size), picture.width, plates))
    for caption, plate, colour in zip(captions[::-1], plates[::-1], colours[::-1], strict=True):
        pen.rectangle(plate, fill=colour)
        pen.text((plate[0] + line, plate[1]), caption, "black", typeface)
    return picture


def draw_sheet(
    images: Sequence[ImageSource], detections: Sequence[Detections], columns: int = 3, side: int = 480
) -> Image.Image:
    """Several drawn pictures in a grid of squares."""
    columns = min(columns, len(images))
    pitch = side + _SHEET_GAP
    size = columns * pitch - _SHEET_GAP, math.ceil(len(images) / columns) * pitch - _SHEET_GAP
    sheet = Image.new("RGB", size, "white")
    for index, (source, found) in enumerate(zip(images, detections, strict=True)):
        image = read_image(source)
        scale = side / max(image.size)
        points = None if found.keypoints is None else found.keypoints * scale
        scaled = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
        picture = draw(scaled, replace(found, boxes=found.boxes * scale, keypoints=points))
        sheet.paste(picture, (index % columns * pitch, index // columns * pitch))
    return sheet


def class_colour(label: int) -> Colour:
    """Steps of the golden ratio keep hues far apart. All are light enough to carry black text."""
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(label * _GOLDEN_RATIO % 1, 0.6, 1))


@lru_cache(maxsize=16)
def _default_font(size: int) -> Font:
    for name in _SYSTEM_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def _within(box: list[float], size: tuple[int, int]) -> Rectangle:
    left, right = sorted(min(max(x, 0), size[0] - 1) for x in box[0::2])
    top, bottom = sorted(min(max(y, 0), size[1] - 1) for y in box[1::2])
    return left, top, right, bottom


def _free_plate(box: Rectangle, size: tuple[float, float], limit: int, taken: list[Rectangle]) -> Rectangle:
    """A place for a caption: above its box, or lower if the picture's edge or another caption is there."""
    width, height = size
    left = max(0, min(box[0], limit - width))
    tops = (max(0, box[1] - height) + row * height for row in range(_CAPTION_ROWS))
    choices = [(left, top, left + width, top + height) for top in tops]
    return next((plate for plate in choices if not any(_touch(plate, other) for other in taken)), choices[0])


def _touch(a: Rectangle, b: Rectangle) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] + 1 < b[3] and b[1] + 1 < a[3]
