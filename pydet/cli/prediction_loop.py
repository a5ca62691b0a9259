"""Runs a model over files, with a progress bar. A file that cannot be read does not stop the others."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pydet.cli.messages import USER_ERROR, complain
from pydet.cli.results import Results
from pydet.detectors import Detector
from pydet.errors import InputError, detectors_extra
from pydet.media.images import read_array
from pydet.media.read_ahead import decoders_for, mapped_ahead
from pydet.media.sources import Picture, files_in
from pydet.media.video import Frame, Video, is_camera, is_video
from pydet.structures import Detections

with detectors_extra():
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress


class _Still(NamedTuple):
    """A picture's file, in the place of a video's `Frame`."""

    path: Path
    image: np.ndarray


@dataclass(frozen=True)
class Search:
    """A model with the options of `stream`, and perhaps a second one that puts landmarks on what it finds."""

    model: Detector
    options: dict[str, Any]
    landmarks: Detector | None

    def __call__(self, frames: Iterable[Frame | _Still], is_live: bool = False) -> Iterator[Detections]:
        pictures = (Picture(frame.image, frame) for frame in frames)
        for found in self.model.stream(pictures, read_ahead=not is_live, **self.options):
            if self.landmarks is not None:  # The detections keep their boxes, classes and scores.
                (placed,) = self.landmarks.predict(found.frame.image, boxes=found)
                found = replace(found, keypoints=placed.keypoints)
            yield found.to("cpu")


def gather_files(sources: Sequence[Path], recursive: bool) -> list[Path]:
    """The named files and those in the named folders, in the order given."""
    files = []
    for source in sources:
        if not (source.exists() or is_camera(source)):
            raise InputError(f"{source}: no such file or folder")
        files += files_in(source, recursive) if source.is_dir() else [source]
    return files


def predict_each(search: Search, files: Sequence[Path], every: int, results: Results) -> int:
    """Reports on every file that can be read, and gives the exit status."""
    failures = []

    def fail(error: Exception) -> None:
        complain(error)
        failures.append(error)

    with _progress_bar() as bar:
        for are_videos, alike in groupby(bar.track(files, description="Detecting"), key=is_video):
            if are_videos:
                for path in alike:
                    _predict_video(search, path, every, results, bar, fail)
            else:
                for found in search(_readable(alike, decoders_for(search.model.device), fail)):
                    results.add_picture(found.frame.path, found.frame.image, found)
    return USER_ERROR if failures else 0


def _readable(paths: Iterable[Path], threads: int, fail: Callable[[Exception], None]) -> Iterator[_Still]:
    for outcome in mapped_ahead(_read, paths, threads, batch=1):
        if isinstance(outcome, InputError):
            fail(outcome)
        else:
            yield outcome


def _read(path: Path) -> _Still | InputError:
    try:
        return _Still(path, read_array(path))
    except InputError as error:
        return error


def _predict_video(
    search: Search, path: Path, every: int, results: Results, bar: Progress, fail: Callable[[Exception], None]
) -> None:
    try:
        video = Video(path)
    except InputError as error:
        return fail(error)

    def readable_frames() -> Iterator[Frame]:
        try:
            yield from video.frames(every)
        except InputError as error:
            fail(error)

    task = bar.add_task("Frames", total=video.length)
    with video, results.of_video(path, video) as add_frame:
        for found in search(readable_frames(), is_camera(path)):
            add_frame(found.frame, found)
            bar.update(task, completed=found.frame.number + 1)
    bar.remove_task(task)


def _progress_bar() -> Progress:
    return Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False),
        transient=True,
        disable=not sys.stderr.isatty(),
        # Lines for the terminal go above the bar; lines for a pipe must stay on standard output.
        redirect_stdout=sys.stdout.isatty(),
    )
