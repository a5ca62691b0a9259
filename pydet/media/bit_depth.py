"""From 16-bit and floating-point pixels to 8 bits, without losing their contrast."""

from typing import IO

import numpy as np
from PIL import Image, ImageFile

_WHITE = 65535
_STRETCHED_BELOW = 2**14  # 14-bit sensors fill no more than this.
_LEAST_SPAN = 64  # So that the noise of an empty scene stays dark.
_LEAST_SIDE_TO_JUDGE_PIXELS = 16


def to_uint8(values: np.ndarray) -> np.ndarray:
    """For an array of uint8, uint16, or floats from 0 to 1."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.type is np.uint16:
        return _from_counts(values)
    if values.dtype.kind not in "fb":
        raise ValueError(f"expected uint8, uint16 or floats, got {values.dtype}")
    if not _are_fractions(values):
        raise ValueError(f"expected values from 0 to 1, got {values.min():g} to {values.max():g}")
    return _scaled(values, 0, 1)


def grey_to_uint8(values: np.ndarray) -> np.ndarray:
    """For a deep grey picture, which may hold a sensor's counts or measurements such as temperatures."""
    if values.dtype.kind != "f":
        return _from_counts(values)
    if _are_fractions(values) or not np.isfinite(values).all():
        return to_uint8(values)
    return _scaled(values, *_range(values))


def file_with_deep_colour(image: Image.Image) -> str | IO[bytes] | None:
    """The file of an image that is not loaded yet, if it has 16 bits for each colour. Pillow keeps only 8."""
    tiles = getattr(image, "tile", None) or ()
    is_deep = image.mode in ("RGB", "RGBA") and any(";16" in _raw_mode(tile) for tile in tiles)
    if is_deep and image.format in ("PNG", "TIFF"):
        return getattr(image, "filename", None) or getattr(image, "fp", None)
    return None


def read_deep_colour(file: str | IO[bytes], high_bytes: Image.Image) -> Image.Image:
    """Decodes the file again with the other byte order, which gives the low bytes."""
    with Image.open(file, formats=["PNG", "TIFF"]) as low_bytes:
        low_bytes.seek(high_bytes.tell())
        low_bytes.tile = [_in_other_byte_order(tile) for tile in low_bytes.tile]
        values = np.asarray(high_bytes).astype(np.uint16) << 8 | np.asarray(low_bytes)
    return Image.fromarray(_from_counts(values))


def _raw_mode(tile: tuple) -> str:
    arguments = tile[3]
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _in_other_byte_order(tile: tuple) -> "ImageFile._Tile":
    mode, (codec, box, start, arguments) = _raw_mode(tile), tile
    is_little_endian = mode.endswith("L") or (mode.endswith("N") and np.little_endian)
    other = mode[:-1] + ("B" if is_little_endian else "L")
    return ImageFile._Tile(
        codec, box, start, (other, *arguments[1:]) if isinstance(arguments, tuple) else other
    )


def _from_counts(values: np.ndarray) -> np.ndarray:
    """A picture that uses less than a quarter of the 16 bits' range is stretched to fill the 8 bits'."""
    if values.ndim == 3 and values.shape[2] in (2, 4):
        return np.dstack([_from_counts(values[..., :-1]), _scaled(values[..., -1], 0, _WHITE)])
    low, high = _range(values)
    if low >= 0 and high <= _WHITE and not 0 < high - low < _STRETCHED_BELOW:
        return _scaled(values, 0, _WHITE)
    return _scaled(values, low, max(high, low + _LEAST_SPAN))


def _range(values: np.ndarray) -> tuple[float, float]:
    """The lowest and the highest value, unless lone dead or hot pixels would take most of the range."""
    low, high = float(values.min()), float(values.max())
    if min(values.shape[:2]) < _LEAST_SIDE_TO_JUDGE_PIXELS:
        return low, high
    neighbours = (values[1:], values[:-1]), (values[:, 1:], values[:, :-1])
    shared_low = min(float(np.maximum(*pair).min()) for pair in neighbours)
    shared_high = max(float(np.minimum(*pair).max()) for pair in neighbours)
    lone = high - low > max(_LEAST_SPAN * 4, 4 * (shared_high - shared_low)) and shared_high > shared_low
    return (shared_low, shared_high) if lone else (low, high)


def _are_fractions(values: np.ndarray) -> bool:
    return bool(values.min() >= -0.5 / 255 and values.max() <= 1 + 0.5 / 255)


def _scaled(values: np.ndarray, black: float, white: float) -> np.ndarray:
    levels = (values.astype(np.float32) - black) * (255 / ((white - black) or 1))
    return np.rint(levels).clip(0, 255).astype(np.uint8)
