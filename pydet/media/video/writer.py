"""Writes pictures as a video with another video's timing. PyAV is imported only when one is written."""

from contextlib import ExitStack
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pydet.errors import detectors_extra
from pydet.files import naming
from pydet.media.drawing import draw_on
from pydet.media.video.reader import Frame, Video
from pydet.structures import Detections

with detectors_extra():
    from PIL import Image, ImageOps

if TYPE_CHECKING:
    from pydet.media.video.encoder import Encoder


class VideoWriter:
    """H.264 in MP4, with the timing and the sound of `like`. Use it in a `with` block.

    However the block ends, the frames that were written make a playable file. If there are none, or the disk
    is too full to complete the file, `path` is removed.
    """

    def __init__(self, path: Path, like: Video, comment: str = "") -> None:
        self._path, self._like, self._comment = path, like, comment
        self._encoder: Encoder | None = None
        self._size = (0, 0)
        self._canvas = lru_cache(maxsize=1)(_new_canvas)  # New memory for each frame costs more than drawing.

    def write(self, image: np.ndarray, frame: Frame, found: Detections | None = None) -> None:
        """Shows RGB bytes [H,W,3] at the time of `frame`. Later ones are fitted into the first size."""
        pixels, picture = self._canvas(image.shape[:2])
        picture.frombytes(np.ascontiguousarray(image), "raw", "RGB")
        if found is not None:
            draw_on(picture, found)
        if self._encoder is None:
            from pydet.media.video.encoder import Encoder

            self._size = picture.size
            size = _even(pixels).shape[1::-1]
            self._encoder = Encoder(self._path, size, self._like, frame.duration, self._comment)
        if picture.size != self._size:
            pixels = np.asarray(ImageOps.pad(picture, self._size))
        self._encoder.add(_even(pixels), frame.time, frame.duration)

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as unless_whole, naming(self._path, f"file:{self._path}"):
            unless_whole.callback(self._path.unlink, missing_ok=True)
            if self._encoder is not None:
                self._encoder.finish()
                unless_whole.pop_all()


def _new_canvas(shape: tuple[int, ...]) -> tuple[np.ndarray, Image.Image]:
    """One memory, as [H,W,4] for FFmpeg and as an image for Pillow."""
    pixels = np.empty((*shape, 4), np.uint8)
    picture = Image.frombuffer("RGBX", (shape[1], shape[0]), pixels, "raw", "RGBX", 0, 1)
    picture.readonly = 0  # Or Pillow would draw on a copy.
    return pixels, picture


def _even(pixels: np.ndarray) -> np.ndarray:
    """Repeats the last row or column of an odd side, since 2 x 2 pixels share one colour sample."""
    rows, columns = pixels.shape[0] % 2, pixels.shape[1] % 2
    return np.pad(pixels, ((0, rows), (0, columns), (0, 0)), "edge") if rows or columns else pixels
