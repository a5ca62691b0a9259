"""The shapes that Label Studio draws on a picture. All but masks have percentages as coordinates."""

import base64
import io
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pydet.data.formats.json_file import Record, points, records
from pydet.data.formats.labels import (
    UNNAMED_CLASS,
    Entry,
    Object,
    Point,
    around,
    class_name,
    ellipse,
    grouped,
    marks,
    moved,
    number,
    spanning,
    stated_size,
    turned,
)
from pydet.errors import InputError, detectors_extra
from pydet.media.images import read_image

with detectors_extra():
    from PIL import Image, ImageOps

_SHAPES = frozenset({"x", "points", "vertices", "rle", "imagedataurl", "sequence"})
_DETAILS = frozenset({"choices", "text", "taxonomy", "rating", "number", "datetime"})
GEOMETRY = _SHAPES | {"y", "width", "height", "radiusx", "radiusy", "rotation"}


class Region(NamedTuple):
    """`fields` are those of its results and their values, with names in lower case."""

    place: str
    fields: Record

    @property
    def target(self) -> str:
        """The name of the tag that shows its picture."""
        return str(self.fields.get("to_name") or "").lower()

    @property
    def names(self) -> list[Any] | None:
        """Its classes, or None if its control has none to offer. A shape's own control counts first."""
        keys = sorted((key for key in self.fields if key.endswith("labels")), key=len, reverse=True)
        if not keys or self.fields.get("type") == "relation":
            return None
        given: Any = next(filter(None, map(self.fields.get, keys)), [])
        return given if isinstance(given, list) else [given]

    @property
    def is_drawn(self) -> bool:
        """Whether it is a shape, even a damaged one, and not a relation or a tag of the whole picture."""
        has_shape = not GEOMETRY.isdisjoint(self.fields) or self.names is not None
        return has_shape or not (self.fields.get("value") or self.fields.get("type") == "relation")


def add_objects(regions: Sequence[Region], entry: Entry, has_classes: bool) -> None:
    """`has_classes` is false for a project with plain tags such as <Rectangle>, and no labels."""
    shapes = []
    for region in regions:
        place, fields = region
        if not region.is_drawn or not _DETAILS.isdisjoint(fields):
            entry.unread["attributes" if region.is_drawn else "tags"] += 1
        with entry.reading():
            for name in (region.names or [None if has_classes else UNNAMED_CLASS]) if region.is_drawn else ():
                found = _in_fractions(class_name(name, place), fields, place)
                group = fields.get("parentid" if found.drawn_as == "points" else "id")
                shapes.append((None if group is None else str(group), found))
    entry.objects = grouped(shapes)


def _in_fractions(name: str, fields: Record, place: str) -> Object:
    size = stated_size(fields.get("original_width"), fields.get("original_height"))
    if size is None and (fields.get("rotation") or fields.keys() & {"rle", "imagedataurl"}):
        raise InputError(f"{place}: a mask or a rotated shape needs original_width and original_height")
    width, height = size or (100, 100)
    return moved(_in_pixels(name, fields, width, height, place), lambda x, y: (x / width, y / height))


def _in_pixels(name: str, fields: Record, width: float, height: float, place: str) -> Object:
    """Shapes turn in pixels, a rectangle about its first corner."""

    def pair(given: Record, first: str, second: str) -> Point:
        x, y = number(given.get(first), first, place), number(given.get(second), second, place)
        return x * width / 100, y * height / 100

    if "rle" in fields or "imagedataurl" in fields:
        try:
            corners = (
                _brushed(fields["rle"], int(width), int(height)) if "rle" in fields else _painted(fields)
            )
            return around(name, list(corners) or [(0, 0)], place)
        except (ValueError, TypeError, OSError, Image.DecompressionBombError):
            raise InputError(f"{place}: the mask is damaged") from None
    if "points" in fields:
        return around(
            name, [(x * width / 100, y * height / 100) for x, y in points(fields["points"], place)], place
        )
    if "vertices" in fields:
        vertices = [vertex for _, vertex in records(fields, "vertices", f"{place}.")]
        if any(vertex.get("isBezier") for vertex in vertices):
            raise InputError(f"{place}: a vector with Bezier curves cannot be read")
        drawn = [pair(vertex, "x", "y") for vertex in vertices]
        return around(name, drawn, place, "outline" if fields.get("closed") else "line")
    if _SHAPES.intersection(fields) != {"x"}:
        raise InputError(f"{place}: the {fields.get('type', 'result')!s:.40} is not a shape on a picture")
    at, degrees = pair(fields, "x", "y"), number(fields.get("rotation") or 0, "rotation", place)
    if "radiusx" in fields:
        return ellipse(name, at, pair(fields, "radiusx", "radiusy"), degrees, place)
    if "height" not in fields and "rectanglelabels" not in fields:
        return marks(name, [at], place)
    return turned(spanning(name, *at, *pair(fields, "width", "height"), place), degrees, pivot=at)


def _painted(fields: Record) -> list[Point]:
    """The corners of a bitmask, which is a PNG file in black on a transparent ground."""
    file = io.BytesIO(base64.b64decode(str(fields["imagedataurl"]).rpartition(",")[2]))
    box = ImageOps.invert(read_image(Image.open(file, formats=["PNG"]))).getbbox()
    return [box[:2], box[2:]] if box else []


def _brushed(packed: Any, width: int, height: int) -> Iterator[Point]:
    """The corners of each stretch of a brush's mask, which has four values for a pixel, and opacity last."""
    for start, end in _runs_above_zero(bytes(list(packed)), 4 * width * height):
        (top, left), (bottom, right) = divmod(start // 4, width), divmod(end // 4 - 1, width)
        if start // 4 < end // 4:
            yield from (
                [(left, top), (right + 1, top + 1)] if top == bottom else [(0, top), (width, bottom + 1)]
            )


def _runs_above_zero(packed: bytes, total: int) -> Iterator[tuple[int, int]]:
    """The bits are a header, and then runs that either repeat one value or list several."""
    bits = io.StringIO("".join(f"{byte:08b}" for byte in packed))

    def take(count: int) -> int:
        return int(bits.read(count), 2)

    if take(32) != total:
        raise ValueError("the mask has another size than its picture")
    value_bits, length_bits = take(5) + 1, [take(4) + 1 for _ in range(4)]
    at = 0
    while at < total:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        for step in [length] if repeats else [1] * length:
            if take(value_bits):
                yield at, at + step
            at += step
