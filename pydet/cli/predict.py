"""`pydet predict`: pictures, folders and videos in; a report, drawings, labels and crops out."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from pydet.cli.messages import USER_ERROR, complain
from pydet.cli.results import Results
from pydet.data.images import read_image
from pydet.data.read_ahead import decoders_for, mapped_ahead
from pydet.data.sources import files_in
from pydet.data.video import Video, is_camera, is_video
from pydet.detectors import Detector
from pydet.errors import InputError, detectors_extra
from pydet.structures import Detections

with detectors_extra():
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

Key = TypeVar("Key")


@dataclass(frozen=True)
class Search:
    """A model with the options of `stream`, and perhaps a second one that puts landmarks on what it finds."""

    model: Detector
    options: dict[str, Any]
    landmarks: Detector | None

    def __call__(
        self, pictures: Iterable[tuple[Key, np.ndarray]]
    ) -> Iterator[tuple[Key, np.ndarray, Detections]]:
        waiting: deque[tuple[Key, np.ndarray]] = deque()

        def images() -> Iterator[np.ndarray]:
            for picture in pictures:
                waiting.append(picture)
                yield picture[1]

        for found in self.model.stream(images(), **self.options):
            key, image = waiting.popleft()
            if self.landmarks is not None:  # The detections keep their boxes, classes and scores.
                found = replace(found, keypoints=self.landmarks.predict(image, boxes=found)[0].keypoints)
            yield key, image, found.to("cpu")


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
                for path, image, found in search(_readable(alike, decoders_for(search.model.device), fail)):
                    results.add_picture(path, image, found)
    return USER_ERROR if failures else 0


def _readable(
    paths: Iterable[Path], threads: int, fail: Callable[[Exception], None]
) -> Iterator[tuple[Path, np.ndarray]]:
    for outcome in mapped_ahead(_read, paths, threads, batch=1):
        if isinstance(outcome, InputError):
            fail(outcome)
        else:
            yield outcome


def _read(path: Path) -> tuple[Path, np.ndarray] | InputError:
    try:
        return path, np.array(read_image(path))
    except InputError as error:
        return error


def _predict_video(
    search: Search, path: Path, every: int, results: Results, bar: Progress, fail: Callable[[Exception], None]
) -> None:
    try:
        video = Video(path)
    except InputError as error:
        return fail(error)
    task = bar.add_task("Frames", total=video.length)
    with video, results.of_video(path, video) as add_frame:
        for frame, _, found in search((frame, frame.image) for frame in video.frames(every)):
            add_frame(frame, found)
            bar.update(task, completed=frame.number + 1)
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
