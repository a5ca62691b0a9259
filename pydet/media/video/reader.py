"""The frames of a video file or a camera, one at a time."""

import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from pydet.errors import InputError
from pydet.media.video.camera import Newest
from pydet.structures.detections import Frame

VIDEO_SUFFIXES = frozenset(
    {".3g2", ".3gp", ".asf", ".avi", ".dv", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"}
    | {".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv"}
    | {".264", ".265", ".h264", ".h265", ".hevc", ".ivf", ".m2v", ".mjpeg", ".mjpg", ".y4m"}
)

_CAMERA = re.compile(r"(?:camera:|/dev/video)([0-9]+)")


def is_video(source: object) -> bool:
    """Whether this names a video file, by its suffix, or a camera."""
    if not isinstance(source, str | os.PathLike):
        return False
    return is_camera(source) or Path(os.fsdecode(source)).suffix.lower() in VIDEO_SUFFIXES


def is_camera(source: str | os.PathLike) -> bool:
    """Whether this is `camera:N` or `/dev/videoN`."""
    return _CAMERA.fullmatch(os.fsdecode(source)) is not None


class Video:
    """An open video file or camera. Use it in a `with` block.

    Attributes:
        name: The source as it was given.
        length: The number of frames, if the file states it.
        damage: What was wrong with the file. It is set when the frames run out.
        timeline: The timing of the frames that were read so far.

    Raises:
        InputError: If the source cannot be opened, or has no video.
    """

    def __init__(self, source: str | os.PathLike) -> None:
        from pydet.media.video.decoder import Decoder, open_camera, open_file

        self.name = os.fsdecode(source)
        camera = _CAMERA.fullmatch(self.name)
        container = open_camera(f"/dev/video{camera[1]}") if camera else open_file(self.name)
        self._decoder = Decoder(container, self.name)
        self._pictures = Newest(self._decoder) if camera else self._decoder
        self.length = self._decoder.length
        self.timeline = self._decoder.timeline
        self.damage: str | None = None

    def frames(self, every: int = 1) -> Iterator[Frame]:
        """The first frame, and then one in `every`. A camera also drops those that nobody waited for.

        A damaged file gives the frames that it has, and then a warning.
        """
        if not isinstance(every, int | np.integer) or every < 1:
            raise InputError(f"every must be an integer of at least 1, got {every!r}")
        return self._frames(every)

    def _frames(self, every: int) -> Iterator[Frame]:
        wanted = 0
        for picture, number, time, duration in self._pictures:
            if number >= wanted:
                wanted = number + every
                yield Frame(self._decoder.to_rgb(picture), number, float(time), float(duration * every))
        self.damage = self._decoder.damage
        if self.damage:
            warnings.warn(f"{self.name}: {self.damage}", stacklevel=2)

    def close(self) -> None:
        self._pictures.close()

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
