"""Pictures of detections."""

import colorsys
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from os import PathLike, fspath
from typing import NamedTuple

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

# A line is one pixel thick for this many of the picture's longer side, or of its box's side if that is less.
_PICTURE_PIXELS_A_LINE = 350
_BOX_PIXELS_A_LINE = 30
_PLATE_HEIGHT, _LETTER_WIDTH = 1.3, 0.6  # in text sizes
_MOST_INK = 0.12  # The share of a picture that lines and captions should cover at most.
_ALWAYS_CAPTIONED = 5
_CROWD = 30


class _Mark(NamedTuple):
    """How one detection is drawn. The thickness of its line sets the size of its caption."""

    box: Rectangle
    colour: Colour
    caption: str
    line: int

    @property
    def text_size(self) -> int:
        return max(11, 7 * self.line)

    @property
    def outline_area(self) -> float:
        left, top, right, bottom = self.box
        return 2 * (right - left + bottom - top) * self.line

    @property
    def caption_area(self) -> float:
        return len(self.caption) * _LETTER_WIDTH * _PLATE_HEIGHT * self.text_size**2


def draw(image: ImageSource, found: Detections, *, font: str | PathLike[str] | None = None) -> Image.Image:
    """A new, upright RGB picture with each detection's box, keypoints, name and score.

    Small or crowded objects get thinner lines and smaller captions. Where there is no room for all captions,
    the best scores keep theirs. `font` is a TrueType or OpenType file, for class names in a script that the
    default font lacks.
    """
    picture = read_image(image)
    pen = ImageDraw.Draw(picture)
    found = found[found.boxes.isfinite().all(dim=1)]
    found = found[found.scores.argsort(descending=True, stable=True)]
    marks = _fit_marks(found, picture.size)

    # Worst first, so that the best are on top.
    for mark in reversed(marks):
        pen.rectangle(mark.box, outline=mark.colour, width=mark.line)
    if found.keypoints is not None:
        for points, mark in zip(found.keypoints, marks, strict=True):
            radius = 2 * mark.line
            for x, y in points[points.isfinite().all(dim=1)].tolist():
                pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=mark.colour)

    plates: list[Rectangle] = []
    for mark in _worth_a_caption(marks, picture.size):
        typeface = _font(fspath(font) if font else None, mark.text_size)
        width = pen.textbbox((0, 0), mark.caption, typeface)[2] + 2 * mark.line
        if plate := _free_plate(mark.box, (width, _PLATE_HEIGHT * mark.text_size), picture.width, plates):
            plates.append(plate)
            pen.rectangle(plate, fill=mark.colour)
            pen.text((plate[0] + mark.line, plate[1]), mark.caption, "black", typeface)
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


def _fit_marks(found: Detections, size: tuple[int, int]) -> list[_Mark]:
    """Marks as bold as the picture and each box allow. If they would cover too much, the boldest shrink."""
    marks = []
    for corners, label, score in zip(
        found.boxes.tolist(), found.labels.tolist(), found.scores.tolist(), strict=True
    ):
        box = _within(corners, size)
        line = round(min(max(size) / _PICTURE_PIXELS_A_LINE, math.sqrt(_area(box)) / _BOX_PIXELS_A_LINE))
        marks.append(_Mark(box, class_colour(label), f"{found.classes[label]} {score:.2f}", max(1, line)))
    for thinner in range(max((mark.line for mark in marks), default=1) - 1, 0, -1):
        if sum(mark.outline_area + mark.caption_area for mark in marks) <= _MOST_INK * math.prod(size):
            break
        marks = [mark._replace(line=thinner) if mark.line > thinner else mark for mark in marks]
    return marks


def _worth_a_caption(marks: list[_Mark], size: tuple[int, int]) -> list[_Mark]:
    """The best marks, as far as there is room. In a crowd, no caption may be larger than its object."""
    room = _MOST_INK * math.prod(size) - sum(mark.outline_area for mark in marks)
    if len(marks) > _CROWD:
        marks = [mark for mark in marks if mark.caption_area <= _area(mark.box)]
    fitting = sum(area <= room for area in accumulate(mark.caption_area for mark in marks))
    return marks[: max(fitting, _ALWAYS_CAPTIONED)]


@lru_cache(maxsize=64)
def _font(file: str | None, size: int) -> Font:
    if file:
        return ImageFont.truetype(file, size)
    for name in _SYSTEM_FONTS:
        with suppress(OSError):
            return ImageFont.truetype(name, size)
    return ImageFont.load_default(size)


def _area(box: Rectangle) -> float:
    return (box[2] - box[0]) * (box[3] - box[1])


def _within(box: list[float], size: tuple[int, int]) -> Rectangle:
    left, right = sorted(min(max(x, 0), size[0] - 1) for x in box[0::2])
    top, bottom = sorted(min(max(y, 0), size[1] - 1) for y in box[1::2])
    return left, top, right, bottom


def _free_plate(
    box: Rectangle, size: tuple[float, float], limit: int, taken: list[Rectangle]
) -> Rectangle | None:
    """A place for a caption: above its box, or lower if the picture's edge or another caption is there."""
    width, height = size
    left = max(0, min(box[0], limit - width))
    tops = (max(0, box[1] - height) + row * height for row in range(_CAPTION_ROWS))
    choices = [(left, top, left + width, top + height) for top in tops]
    return next((plate for plate in choices if not any(_touch(plate, other) for other in taken)), None)


def _touch(a: Rectangle, b: Rectangle) -> bool:
    return a[0] < b[2] and b[0] < a[2] and a[1] + 1 < b[3] and b[1] + 1 < a[3]
