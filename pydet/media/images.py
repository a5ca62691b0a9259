"""Reads any supported picture as 8-bit RGB, with its EXIF rotation applied."""

import errno
import hashlib
import io
import math
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from pydet.errors import InputError, detectors_extra
from pydet.structures.detections import Frame

with detectors_extra():
    from PIL import ExifTags, Image

    from pydet.media import bit_depth
    from pydet.media.likeness import look_of


@runtime_checkable
class OpenFile(Protocol):
    """Such as `io.BytesIO`, or an upload in a web framework."""

    def read(self) -> bytes: ...


ImageFile = str | os.PathLike | bytes | bytearray | memoryview | OpenFile
ImageSource = Image.Image | np.ndarray | Tensor | ImageFile

MAX_PIXELS = 150_000_000
FINGERPRINT_BYTES = 6
LARGE_JPEG_PIXELS = 4_000_000
JPEG_REDUCTIONS = 8, 4, 2

_JPEG_SUFFIXES = (".jpg", ".jpeg")
_MOST_JPEG_BYTES = 2**26
_BYTES_TO_DECODE_A_PIXEL = 16
_LEAST_OF_MAX_SIDE = 0.75  # JPEGs decode at halves of their size, and the next one takes twice as long.
_TIFF_PAGE_TYPE, _PREVIEW_OR_MASK = 254, 0b101  # the tag NewSubfileType, and two of its bits
_IGNORE_SIZE = ("ignore", None, Image.DecompressionBombWarning, None, 0)
_EXHAUSTED = (errno.ENOMEM, errno.EMFILE, errno.ENFILE)

# HEIC needs a Pillow plugin. It is listed so that a phone's pictures are reported, not passed over.
IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jp2", ".jpe", ".jpeg", ".jpg"}
    | {".pbm", ".pgm", ".png", ".pnm", ".ppm", ".tif", ".tiff", ".webp"}
)

SIDEWAYS = (5, 6, 7, 8)
"""The EXIF orientations that swap width and height."""

_TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


class Inspection(NamedTuple):
    """What one decoding tells about a picture.

    Attributes:
        size: (width, height) when upright.
        fingerprint: The same for the same pixels, whatever their file's name, format or metadata.
        look: Nearly the same for pictures that look alike.
    """

    size: tuple[int, int]
    orientation: int
    fingerprint: bytes
    look: bytes


def each_source(images: ImageSource | Iterable[ImageSource]) -> Iterable[ImageSource]:
    """Returns one image or several as an iterable. An array or a tensor with four axes is a batch."""
    if isinstance(images, np.ndarray | Tensor):
        return images if images.ndim == 4 else [images]
    if isinstance(images, ImageFile) or not isinstance(images, Iterable):
        return [images]
    return images


def read_image(source: ImageSource) -> Image.Image:
    """A new RGB image that looks as a viewer shows the source: upright, and white where transparent.

    Arrays are [H,W] or [H,W,C], and tensors [H,W] or [C,H,W], in grey, RGB or RGBA order. Their values are
    uint8, uint16, or floats in 0 to 1.

    Raises:
        InputError: If the source cannot be read, or has more than MAX_PIXELS.
        MemoryError: If there is no room to decode it.
    """
    if not isinstance(source, ImageSource):
        raise TypeError(
            "expected a path, bytes, an open file, a PIL image, an array or a tensor, "
            f"got {type(source).__name__}"
        )
    with _blaming(source), quiet_about_size():
        if isinstance(source, Image.Image):
            return _upright_rgb(source)
        if isinstance(source, np.ndarray | Tensor):
            return _upright_rgb(_from_array(source))
        with _opened(source) as image:
            return _upright_rgb(image)


def read_array(source: ImageSource) -> np.ndarray:
    """`read_image` as a new uint8 [H,W,3]."""
    pixels = _quickly(source)
    return np.array(read_image(source)) if pixels is None else pixels


def read_frames(source: ImageFile, least_side: int = 0) -> Iterator[tuple[Frame, int]]:
    """`read_array` for each frame of an animation or page of a TIFF, and the factor by which it is reduced.

    Args:
        least_side: If above 0, a large JPEG is reduced while it is decoded, but no side to less than this.
    """
    if (pixels := _quickly(source, least_side)) is not None:
        yield Frame(pixels, 0, 0.0, 0.0), 1
        return
    with _blaming(source), quiet_about_size(), _opened(source) as image:
        time, (width, height) = 0.0, image.size
        if (factor := _reduction(width, height, least_side)) > 1:
            image.draft(None, (width // factor, height // factor))
            factor = width // image.width  # Other formats ignore the request.
        for number, frame in enumerate(_each_frame(image)):
            pixels, duration = np.array(_upright_rgb(frame)), frame.info.get("duration", 0) / 1000
            yield Frame(pixels, number, time, duration), factor
            time += duration


def _reduction(width: int, height: int, least_side: int) -> int:
    """It divides both sides, as it does for cameras' sizes, so that no pixel changes its place."""
    most = min(width, height) // least_side if least_side and width * height > LARGE_JPEG_PIXELS else 1
    return next((one for one in JPEG_REDUCTIONS if one <= most and width % one == height % one == 0), 1)


def _each_frame(image: Image.Image) -> Iterator[Image.Image]:
    """Without a JPEG's further pictures and a TIFF's previews and masks, which show the same scene."""

    def is_extra() -> bool:
        return bool(getattr(image, "tag_v2", {}).get(_TIFF_PAGE_TYPE, 0) & _PREVIEW_OR_MASK)

    yield image
    for place in () if image.format == "MPO" else count(1):
        try:
            image.seek(place)
        except EOFError:
            return
        except SyntaxError:  # Pillow has no mode for a mask.
            if not is_extra():
                raise
        if not is_extra():
            yield image


def _quickly(source: ImageSource, least_side: int = 0) -> np.ndarray | None:
    with suppress(Exception):  # Pillow reads what it can, and says what is wrong with the rest.
        if isinstance(source, str | os.PathLike):
            return _ordinary_jpeg(Path(source), least_side)
    return None


def _ordinary_jpeg(path: Path, least_side: int) -> np.ndarray | None:
    """The pixels that Pillow gives, in two thirds of the time: they are decoded straight into the array."""
    import simplejpeg  # Here, so that scripts/check_gpu.py can do without it.

    # A pipe has no size, and could not be read a second time.
    if path.suffix.lower() not in _JPEG_SUFFIXES or not 0 < path.stat().st_size < _MOST_JPEG_BYTES:
        return None
    data = path.read_bytes()
    height, width, colours, _ = simplejpeg.decode_jpeg_header(data)
    _check_size(width, height)
    if _reduction(width, height, least_side) > 1:
        return None
    if b"Exif" in data or b"Orientation" in data:
        with quiet_about_size(), _opened(path) as image:
            if image.getexif().get(ExifTags.Base.Orientation) in _TO_UPRIGHT:
                return None
    return simplejpeg.decode_jpeg(data) if colours in ("YCbCr", "Gray") else None


def read_reduced(source: ImageSource, max_side: int) -> tuple[Image.Image, tuple[int, int]]:
    """`read_image` with no side over `max_side`, and its full size. A large JPEG is not decoded whole."""
    if isinstance(source, str | os.PathLike):
        with _blaming(source), quiet_about_size(), _opened(source) as file:
            stored, scale = file.size, _LEAST_OF_MAX_SIDE * max_side / max(file.size)
            if max(stored) >= 2 * max_side:
                file.draft(None, (math.ceil(scale * stored[0]), math.ceil(scale * stored[1])))
            drafted, is_sideways = file.size, file.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS
            image = _upright_rgb(file)
        size = image.size if drafted == stored else stored[::-1] if is_sideways else stored
    else:
        image = read_image(source)
        size = image.size
    image.thumbnail((max_side, max_side))
    return image, size


def inspect_image(source: ImageSource) -> Inspection:
    """Decodes a picture, and raises as `read_image` does. Call it within `quiet_about_size`."""
    if not isinstance(source, str | os.PathLike):
        pixels = read_image(source)
        return Inspection(pixels.size, 1, _fingerprint(pixels), look_of(pixels))
    with _blaming(source), _opened(source) as image:
        width, height = image.size
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
        # At an eighth of its size a JPEG still shows any damage, in a fraction of the time.
        is_reduced = width * height > LARGE_JPEG_PIXELS and image.draft(None, (1, 1)) is not None
        pixels = _upright_rgb(image)
        full_size = (height, width) if orientation in SIDEWAYS else (width, height)
        size = full_size if is_reduced else pixels.size
        return Inspection(size, orientation, _fingerprint(pixels), look_of(pixels))


def save_image(image: Image.Image, path: Path, format: str | None = None, **options: Any) -> None:
    """`image.save`, which by itself misses that a full disk took only a part of its last write."""
    content = io.BytesIO()
    image.save(content, format or Image.registered_extensions()[path.suffix.lower()], **options)
    path.write_bytes(content.getbuffer())


def digest(*parts: bytes) -> bytes:
    """Checkpoints store these, so the function must never change."""
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    return hashed.digest()[:FINGERPRINT_BYTES]


def _fingerprint(pixels: Image.Image) -> bytes:
    return digest(b"%dx%d" % pixels.size, pixels.tobytes())


@contextmanager
def quiet_about_size() -> Iterator[None]:
    """Pillow warns of large pictures, but MAX_PIXELS is the limit."""
    # Not catch_warnings: a thread that leaves it puts back the filters that another has since changed.
    filters: Any = warnings.filters
    filters.insert(0, _IGNORE_SIZE)
    try:
        yield
    finally:
        with suppress(ValueError):
            filters.remove(_IGNORE_SIZE)


@contextmanager
def _blaming(source: ImageSource) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise MemoryError(f"there is not enough memory to read {_describe(source)}") from None
    except Exception as error:  # Each decoder has its own exception types for a damaged file.
        if isinstance(error, OSError) and error.errno in _EXHAUSTED:
            raise
        raise InputError(f"{_describe(source)}: {_cause(error)}") from error


@contextmanager
def _opened(source: ImageFile) -> Iterator[Image.Image]:
    if isinstance(source, io.TextIOBase):
        raise ValueError('the file is open as text; open it with the mode "rb"')
    file: Any = io.BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else source
    with Image.open(file, formats=_file_formats()) as image:
        _check_size(*image.size)
        needed = image.width * image.height * _BYTES_TO_DECODE_A_PIXEL
        try:
            yield image
        except OSError:
            np.empty(needed, np.uint8)  # Decoders that ran out of memory report a damaged file.
            raise


def _file_formats() -> list[str]:
    """Content decides the format, but only among these: Pillow would hand PostScript to Ghostscript."""
    formats = Image.registered_extensions()
    return sorted({formats[suffix] for suffix in IMAGE_SUFFIXES & formats.keys()})


def _upright_rgb(image: Image.Image) -> Image.Image:
    _check_size(*image.size)
    file = bit_depth.file_with_deep_colour(image)
    image.load()  # This turns a TIFF upright by itself, and removes its tag.
    # Not ImageOps.exif_transpose, which also rewrites the other tags and fails if one is malformed.
    turn = _TO_UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    if file:
        image = bit_depth.read_deep_colour(file, image)
    image = image.copy() if turn is None else image.transpose(turn)
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips deep grey at 255 instead of scaling it.
        image = Image.fromarray(bit_depth.grey_to_uint8(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    image.info.clear()  # A colour profile or an orientation would no longer describe these pixels.
    return image


def _from_array(source: np.ndarray | Tensor) -> Image.Image:
    channel_axis, layout = (0, "[C,H,W]") if isinstance(source, Tensor) else (2, "[H,W,C]")
    if source.ndim != 2 and not (source.ndim == 3 and 1 <= source.shape[channel_axis] <= 4):
        raise ValueError(f"expected [H,W], or {layout} with 1 to 4 channels")
    if isinstance(source, Tensor):
        source = source.movedim(0, -1) if source.ndim == 3 else source
        source = (source.float() if source.dtype == torch.bfloat16 else source).numpy(force=True)
    _check_size(source.shape[1], source.shape[0])
    return Image.fromarray(bit_depth.to_uint8(source[..., 0] if source.shape[2:] == (1,) else source))


def _check_size(width: int, height: int) -> None:
    if not 0 < width * height <= MAX_PIXELS:
        raise ValueError(f"its size is {width} x {height}, but an image must have 1 to {MAX_PIXELS:,} pixels")


def _describe(source: ImageSource) -> str:
    if isinstance(source, np.ndarray | Tensor):
        return f"image of shape {list(source.shape)}"
    if isinstance(source, Image.Image):
        return str(getattr(source, "filename", "") or "PIL image")
    if isinstance(source, bytes | bytearray | memoryview):
        return f"image of {len(source):,} bytes"
    if isinstance(source, str | os.PathLike):
        return os.fsdecode(source)
    return name if isinstance(name := getattr(source, "name", None), str) else "open file"


def _cause(error: Exception) -> str:
    if isinstance(error, Image.UnidentifiedImageError):
        return "not an image in a supported format"
    if isinstance(error, Image.DecompressionBombError):
        return f"it has more pixels than the limit of {MAX_PIXELS:,}"
    return getattr(error, "strerror", None) or str(error)
