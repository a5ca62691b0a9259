"""Writes pictures as a video with another video's timing. PyAV is imported only when one is written."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from pydet.errors import detectors_extra
from pydet.media.images import read_image
from pydet.media.video.reader import Frame, Video

with detectors_extra():
    from PIL import Image, ImageOps

if TYPE_CHECKING:
    from pydet.media.video.encoder import Encoder


class VideoWriter:
    """H.264 in MP4, with the timing and the sound of `like`. Use it in a `with` block.

    However the block ends, the frames that were written make a playable file. With none, `path` is untouched.
    """

    def __init__(self, path: Path, like: Video) -> None:
        self._path, self._like = path, like
        self._encoder: Encoder | None = None
        self._size = (0, 0)

    def write(self, image: Image.Image | np.ndarray, frame: Frame) -> None:
        """Shows `image` at the time of `frame`. Later images are fitted into the size of the first."""
        picture = image if isinstance(image, Image.Image) and image.mode == "RGB" else read_image(image)
        if self._encoder is None:
            from pydet.media.video.encoder import Encoder

            self._size = picture.size
            self._encoder = Encoder(self._path, _even(picture).shape[1::-1], self._like, frame.duration)
        if picture.size != self._size:
            picture = ImageOps.pad(picture, self._size)
        self._encoder.add(_even(picture), frame.time, frame.duration)

    def close(self) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder is not None:
            encoder.finish()

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _even(picture: Image.Image) -> np.ndarray:
    """Repeats the last row or column of an odd side, since 2 x 2 pixels share one colour sample."""
    return np.pad(np.asarray(picture), ((0, picture.height % 2), (0, picture.width % 2), (0, 0)), "edge")
