"""Draws detections and labels on pictures."""

import colorsys
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import accumulate
from os import PathLike, fspath
from typing import NamedTuple

from torch import Tensor

from pydet.errors import detectors_extra
from pydet.media.images import ImageSource, read_image
from pydet.structures import Detections, Sample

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
_IGNORED_COLOUR = (200, 200, 200)


class _Mark(NamedTuple):
    """How one object is drawn. The thickness of its line sets the size of its caption."""

    box: Rectangle
    colour: Colour
    caption: str
    points: list[list[float]]
    line: int = 1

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


def draw(
    image: ImageSource | Sample,
    found: Detections | None = None,
    *,
    captions: bool = True,
    classes: Sequence[str] = (),
    font: str | PathLike[str] | None = None,
) -> Image.Image:
    """Draws boxes, keypoints, class names and scores on a copy of a picture.

    Small or crowded objects get thinner lines and smaller captions. If there is no room for all captions, the
    detections with the highest scores keep theirs.

    Args:
        image: A picture (a path, a PIL image, an array `[H,W,C]` or a tensor `[C,H,W]`), or a `Sample`.
        found: The detections to draw, in pixels of the picture after EXIF rotation. If it is None, `image`
            must be a `Sample`, and its labels are drawn.
        captions: False leaves out the class names and scores.
        classes: The class names for the labels of a `Sample`. Without them, the captions are class indices.
        font: A TrueType or OpenType file. Use it if the default font lacks the characters of a class name.

    Returns:
        A new RGB image, with the EXIF rotation applied.

    Raises:
        InputError: If the picture cannot be read.
    """
    if found is not None:
        marks = _of_detections(found)
    elif isinstance(image, Sample):
        marks = _of_labels(image, classes)
    else:
        raise TypeError("draw needs either a picture and its detections, or a Sample")
    picture = read_image(image.image if isinstance(image, Sample) else image)
    _paint(picture, marks, captions, font)
    return picture


def draw_on(picture: Image.Image, found: Detections) -> None:
    """`draw` without the copy."""
    _paint(picture, _of_detections(found), True, None)


def _paint(
    picture: Image.Image, marks: list[_Mark], captions: bool, font: str | PathLike[str] | None
) -> None:
    marks = marks if captions else [mark._replace(caption="") for mark in marks]
    pen, marks = ImageDraw.Draw(picture), _fitted(marks, picture.size)

    # Worst first, so that the best are on top.
    for mark in reversed(marks):
        pen.rectangle(mark.box, outline=mark.colour, width=mark.line)
    for mark in marks:
        radius = 2 * mark.line
        for x, y in mark.points:
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=mark.colour)

    plates: list[Rectangle] = []
    for mark in _worth_a_caption(marks, picture.size) if captions else ():
        letters = _letters(mark.caption, fspath(font) if font else None, mark.text_size)
        size = letters.width + 2 * mark.line, _PLATE_HEIGHT * mark.text_size
        if plate := _free_plate(mark.box, size, picture.width, plates):
            plates.append(plate)
            pen.rectangle(plate, fill=mark.colour)
            pen.bitmap((int(plate[0]) + mark.line, int(plate[1])), letters, "black")


def draw_sheet(
    images: Sequence[ImageSource], detections: Sequence[Detections], columns: int = 3, side: int = 480
) -> Image.Image:
    """Draws several pictures with their detections in a grid, whose cells are `side` pixels wide."""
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


def _of_detections(found: Detections) -> list[_Mark]:
    found = found[found.scores.argsort(descending=True, stable=True)]
    captions = [f"{name} {score:.2f}" for name, score in zip(found.names, found.scores.tolist(), strict=True)]
    return _marks(found.boxes, list(map(class_colour, found.labels.tolist())), captions, found.keypoints)


def _of_labels(sample: Sample, classes: Sequence[str]) -> list[_Mark]:
    colours, captions = [], []
    for label, crowd, ignored in zip(sample.labels.tolist(), sample.crowd, sample.ignored, strict=True):
        name = classes[label] if 0 <= label < len(classes) else str(label)
        colours.append(_IGNORED_COLOUR if ignored else class_colour(label))
        captions.append(name + (" (crowd)" if crowd else " (difficult)" if ignored else ""))
    return _marks(sample.boxes, colours, captions, sample.keypoints)


def _marks(
    boxes: Tensor, colours: list[Colour], captions: list[str], keypoints: Tensor | None
) -> list[_Mark]:
    """What is not finite is left out."""
    points = [[]] * len(boxes) if keypoints is None else keypoints.tolist()
    return [
        _Mark(tuple(box), colour, caption, [point for point in own if all(map(math.isfinite, point))])
        for box, colour, caption, own in zip(boxes.tolist(), colours, captions, points, strict=True)
        if all(map(math.isfinite, box))
    ]


def _fitted(marks: list[_Mark], size: tuple[int, int]) -> list[_Mark]:
    """Marks as bold as the picture and each box allow. If they would cover too much, the boldest shrink."""

    def boldest(mark: _Mark) -> _Mark:
        box = _within(mark.box, size)
        line = round(min(max(size) / _PICTURE_PIXELS_A_LINE, math.sqrt(_area(box)) / _BOX_PIXELS_A_LINE))
        return mark._replace(box=box, line=max(1, line))

    marks = list(map(boldest, marks))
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


@lru_cache(maxsize=1024)
def _letters(caption: str, font: str | None, size: int) -> Image.Image:
    """A mask. Setting text takes longer than all the rest, and a video repeats its captions."""
    typeface = _font(font, size)
    _, _, width, height = ImageDraw.Draw(Image.new("L", (0, 0))).textbbox((0, 0), caption, typeface)
    mask = Image.new("L", (math.ceil(width), math.ceil(height)))
    ImageDraw.Draw(mask).text((0, 0), caption, 255, typeface)
    return mask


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


def _within(box: Rectangle, size: tuple[int, int]) -> Rectangle:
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
