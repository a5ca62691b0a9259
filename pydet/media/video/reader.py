"""The frames of a video file or a camera, one at a time."""

import os
import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Generic, Protocol, TypeVar

import numpy as np

from pydet.errors import InputError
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


Item = TypeVar("Item", covariant=True)

_SECONDS_TO_STOP = 2  # A camera that hangs must not hang the program.


class LiveSource(Protocol[Item]):
    def __iter__(self) -> Iterator[Item]: ...

    def close(self) -> None: ...


class Newest(Generic[Item]):
    """Reads a source in a thread, and keeps only its newest item. That thread also closes the source."""

    def __init__(self, source: LiveSource[Item]) -> None:
        self._changed = threading.Condition()
        self._item: Item | None = None
        self._error: Exception | None = None
        self._has_ended = False
        self._thread = threading.Thread(target=self._read, args=(source,), daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[Item]:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._item is not None or self._has_ended)
                item, self._item = self._item, None
            if item is None:
                break
            yield item
        if self._error:
            raise self._error

    def close(self) -> None:
        self._end()
        self._thread.join(_SECONDS_TO_STOP)

    def _read(self, source: LiveSource[Item]) -> None:
        try:
            with closing(source):
                for item in source:
                    with self._changed:
                        if self._has_ended:
                            break
                        self._item = item
                        self._changed.notify()
        except Exception as error:
            self._error = error
        finally:
            self._end()

    def _end(self) -> None:
        with self._changed:
            self._has_ended = True
            self._changed.notify()
