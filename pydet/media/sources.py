"""Reads the sources of a prediction, such as files, folders, videos and tensors, as uint8 pictures."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pydet.errors import InputError
from pydet.media.folders import files_in
from pydet.media.images import MAX_PIXELS, ImageFile, ImageSource, each_source, read_array, read_frames
from pydet.media.read_ahead import mapped_ahead
from pydet.media.video import Frame, Video, is_camera, is_video


@dataclass(frozen=True)
class Picture:
    """One picture on its way to a detector. It gets one result, even if its file has more frames.

    Attributes:
        image: Any image. From `read_pictures` on, it is upright RGB: uint8 [3,H,W].
        source, frame: Its file, and its place among several frames. They come back in its result.
        boxes: What the caller gave with it: proposals, or objects to put landmarks on.
        reduction: The factor by which the decoder has made its sides shorter.
    """

    image: Any
    source: Path | None = None
    frame: Frame | None = None
    boxes: Any = None
    reduction: int = 1

    def in_full(self) -> Tensor:
        """The pixels of a file that has been read, without the reduction."""
        return self.image if self.reduction == 1 or self.source is None else read_pixels(self.source)


Source = ImageSource | Iterable[ImageSource | Picture]
_Outcomes = Iterable[Picture | InputError]


def read_pictures(
    source: Source | Iterable[Video],
    recursive: bool = False,
    every: int = 1,
    threads: int = 0,
    batch: int = 1,
    on_error: Callable[[InputError], None] | None = None,
    least_side: int = 0,
) -> Iterator[Picture]:
    """Yields the pictures lazily. Files are decoded ahead, on `threads` threads.

    Args:
        on_error: Hears of each source that cannot be read, which is then passed over. By default it raises.
        least_side: As for `read_frames`.
    """
    entries = (entry for given in each_source(source) for entry in _unpacked(given, recursive))  # type: ignore[arg-type]
    for kind, alike in groupby(entries, key=_kind):
        if kind == "video":
            outcomes: Iterator[_Outcomes] = (_frames(video, every) for video in alike)
        else:
            read = partial(_read, every, least_side)
            outcomes = mapped_ahead(read, alike, threads if kind == "file" else 0, batch)
        for outcome in chain.from_iterable(outcomes):
            if isinstance(outcome, Picture):
                yield outcome
            elif on_error is None:
                raise outcome
            else:
                on_error(outcome)


def is_live(source: Source) -> bool:
    """Whether reading ahead could do harm, as with an iterator that writes each picture over the last."""
    entries = each_source(source)  # type: ignore[arg-type]
    if not isinstance(entries, list | tuple | set):
        return not isinstance(entries, np.ndarray | Tensor)
    return any(isinstance(entry, str | os.PathLike) and is_camera(entry) for entry in entries)


def read_pixels(source: ImageSource) -> Tensor:
    """`read_image` as uint8 [3,H,W]. RGB in bytes is not copied, and an RGB tensor stays on its device."""
    if isinstance(source, Tensor) and source.ndim == 3 and len(source) == 3 and _fits(source[0].numel()):
        if source.dtype == torch.uint8:
            return source.as_subclass(Tensor) if source.is_cpu else source
        if not source.is_cpu and source.is_floating_point() and ((source >= 0) & (source <= 1)).all():
            return source.detach().float().mul(255).round_().to(torch.uint8)
    if not (isinstance(source, np.ndarray) and _is_plain_rgb(source)):
        source = read_array(source)
    return torch.from_numpy(source).permute(2, 0, 1)


def _is_plain_rgb(array: np.ndarray) -> bool:
    is_rgb = array.dtype == np.uint8 and array.shape[2:] == (3,) and _fits(array.size // 3)
    return is_rgb and array.flags.c_contiguous and array.flags.writeable


def _fits(pixels: int) -> bool:
    return 0 < pixels <= MAX_PIXELS


def _unpacked(given: Any, recursive: bool) -> Iterable[Any]:
    is_folder = isinstance(given, str | os.PathLike) and os.fspath(given) and os.path.isdir(given)  # noqa: PTH112
    return files_in(Path(given), recursive) if is_folder else [given]


def _kind(entry: Any) -> str:
    if isinstance(entry, Video) or is_video(entry):
        return "video"
    image = entry.image if isinstance(entry, Picture) else entry
    return "file" if isinstance(image, str | os.PathLike) else "memory"


def _read(every: int, least_side: int, entry: ImageSource | Picture) -> _Outcomes:
    """A file with one frame is decoded at once. Of a longer one, all but two frames wait until their turn."""
    picture = entry if isinstance(entry, Picture) else Picture(entry)
    if isinstance(picture.image, ImageFile):
        outcomes = _frames_of_picture(picture, least_side)
        start = list(islice(outcomes, 1 if picture is entry else 2))
        if len(start) == 1 and isinstance(start[0], Picture):
            return [replace(start[0], frame=None)]
        return _thinned(chain(start, outcomes), every)
    try:
        return [replace(picture, image=read_pixels(picture.image))]
    except InputError as error:
        return [error]


def _frames_of_picture(picture: Picture, least_side: int) -> Iterator[Picture | InputError]:
    source = Path(picture.image) if isinstance(picture.image, str | os.PathLike) else picture.source
    if source and not source.is_file():  # A pipe could not be read again in full.
        least_side = 0
    try:
        for frame, reduction in read_frames(picture.image, least_side):
            yield Picture(read_pixels(frame.image), source, frame, picture.boxes, reduction)
    except InputError as error:
        yield error


def _thinned(outcomes: _Outcomes, every: int) -> _Outcomes:
    return (one for place, one in enumerate(outcomes) if place % every == 0 or isinstance(one, InputError))


def _frames(given: str | os.PathLike[str] | Video, every: int) -> _Outcomes:
    try:
        with nullcontext(given) if isinstance(given, Video) else Video(given) as video:
            for frame in video.frames(every):
                yield Picture(read_pixels(frame.image), Path(video.name), frame)
    except InputError as error:
        yield error
