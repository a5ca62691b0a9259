"""Reads the sources of a prediction, such as files, folders, videos and tensors, as uint8 pictures."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pydet.errors import InputError
from pydet.media.images import IMAGE_SUFFIXES, MAX_PIXELS, ImageSource, each_source, read_array
from pydet.media.read_ahead import mapped_ahead
from pydet.media.video import VIDEO_SUFFIXES, Frame, Video, is_camera, is_video


@dataclass(frozen=True)
class Picture:
    """One picture on its way to a detector.

    Attributes:
        image: Any image. From `read_pictures` on, it is upright RGB: uint8 [3,H,W].
        source, frame: Its file, and its place in a video. They come back in its result.
        boxes: What the caller gave with it: proposals, or objects to put landmarks on.
    """

    image: Any
    source: Path | None = None
    frame: Frame | None = None
    boxes: Any = None


Source = ImageSource | Iterable[ImageSource | Picture]


def read_pictures(
    source: Source | Iterable[Video],
    recursive: bool = False,
    every: int = 1,
    threads: int = 0,
    batch: int = 1,
    on_error: Callable[[InputError], None] | None = None,
) -> Iterator[Picture]:
    """Yields the pictures lazily. Files are decoded ahead, on `threads` threads.

    Args:
        on_error: Hears of each source that cannot be read, which is then passed over. By default it raises.
    """
    entries = (entry for given in each_source(source) for entry in _unpacked(given, recursive))  # type: ignore[arg-type]
    for kind, alike in groupby(entries, key=_kind):
        if kind == "video":
            outcomes = chain.from_iterable(_frames(video, every) for video in alike)
        else:
            outcomes = chain(mapped_ahead(_read, alike, threads if kind == "file" else 0, batch))
        for outcome in outcomes:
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


def files_in(folder: Path, recursive: bool) -> list[Path]:
    """A folder's pictures, by name; if it has none, its videos. Hidden files and folders are left out."""
    files = []
    for parent, folders, names in os.walk(folder, onerror=_raise):
        folders[:] = [name for name in folders if recursive and not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    for suffixes in IMAGE_SUFFIXES, VIDEO_SUFFIXES:
        if found := sorted(path for path in files if path.suffix.lower() in suffixes):
            return found
    hint = "" if recursive else " (subfolders are searched only with --recursive or recursive=True)"
    raise InputError(f"{folder}: there are no pictures in this folder{hint}")


def _raise(error: OSError) -> None:
    raise error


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
    return "file" if isinstance(entry, str | os.PathLike) else "memory"


def _read(entry: ImageSource | Picture) -> Picture | InputError:
    picture = entry if isinstance(entry, Picture) else Picture(entry)
    source = Path(picture.image) if isinstance(picture.image, str | os.PathLike) else picture.source
    try:
        return replace(picture, image=read_pixels(picture.image), source=source)
    except InputError as error:
        return error


def _frames(given: str | os.PathLike[str] | Video, every: int) -> Iterator[Picture | InputError]:
    try:
        with nullcontext(given) if isinstance(given, Video) else Video(given) as video:
            for frame in video.frames(every):
                yield Picture(read_pixels(frame.image), Path(video.name), frame)
    except InputError as error:
        yield error
