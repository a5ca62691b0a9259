"""Writes pictures as a video with another video's timing. PyAV is imported only when one is written."""

from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pydet.errors import detectors_extra
from pydet.files import naming
from pydet.media.images import read_image
from pydet.media.video.reader import Frame, Video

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

    def write(self, image: Image.Image | np.ndarray, frame: Frame) -> None:
        """Shows `image` at the time of `frame`. Later images are fitted into the size of the first."""
        picture = image if isinstance(image, Image.Image) and image.mode == "RGB" else read_image(image)
        if self._encoder is None:
            from pydet.media.video.encoder import Encoder

            self._size = picture.size
            size = _even(picture).shape[1::-1]
            self._encoder = Encoder(self._path, size, self._like, frame.duration, self._comment)
        if picture.size != self._size:
            picture = ImageOps.pad(picture, self._size)
        self._encoder.add(_even(picture), frame.time, frame.duration)

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *_: object) -> None:
        with ExitStack() as unless_whole, naming(self._path, f"file:{self._path}"):
            unless_whole.callback(self._path.unlink, missing_ok=True)
            if self._encoder is not None:
                self._encoder.finish()
                unless_whole.pop_all()


def _even(picture: Image.Image) -> np.ndarray:
    """Repeats the last row or column of an odd side, since 2 x 2 pixels share one colour sample."""
    width, height = picture.size
    # Pillow keeps four bytes a pixel, and FFmpeg converts those faster too.
    pixels = np.frombuffer(picture.tobytes("raw", "RGBX"), np.uint8).reshape(height, width, 4)
    margins = (0, height % 2), (0, width % 2), (0, 0)
    return np.pad(pixels, margins, "edge") if height % 2 or width % 2 else pixels
