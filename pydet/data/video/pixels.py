"""Decoded video frames as a player shows them: RGB, upright, with square pixels."""

from fractions import Fraction

import numpy as np

from pydet.errors import detectors_extra

with detectors_extra():
    from av import VideoFrame
    from av.video.reformatter import VideoReformatter

_MOST_STRETCH = 8  # Beyond this, the stated shape of a pixel is a mistake.


class Display:
    """How to show the frames of one stream. `pixel_aspect` is a stored pixel's width over its height."""

    def __init__(self, first: VideoFrame, pixel_aspect: Fraction | None) -> None:
        self._stretch = Fraction(1)
        if pixel_aspect and 1 / _MOST_STRETCH <= pixel_aspect <= _MOST_STRETCH:
            self._stretch = pixel_aspect
        self._reformatter = VideoReformatter()

        # The display matrix moves the pixel (x, y) to (a x + c y, b x + d y).
        matrix = first.side_data.get("DISPLAYMATRIX")
        a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(matrix, np.int32)[:5].tolist()
        self._is_sideways = abs(b) > abs(a)
        across, down = (c, b) if self._is_sideways else (a, d)
        self._flipped_axes = tuple(axis for axis, sign in enumerate((down, across)) if sign < 0)

    def to_rgb(self, picture: VideoFrame) -> np.ndarray:
        width = max(1, round(picture.width * self._stretch))
        pixels = self._reformatter.reformat(picture, width, picture.height, "rgb24").to_ndarray()
        pixels = pixels.swapaxes(0, 1) if self._is_sideways else pixels
        # Always a copy: the decoder may still need its own buffer for the next frame.
        return np.flip(pixels, self._flipped_axes).copy()
