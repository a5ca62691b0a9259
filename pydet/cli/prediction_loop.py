"""Runs a model over files, with a progress bar. A file that cannot be read does not stop the others."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path

from pydet.cli.messages import USER_ERROR, complain
from pydet.cli.results import Results, is_output
from pydet.detectors.landmarks.placing import LandmarkPlacer
from pydet.errors import InputError, detectors_extra
from pydet.inference.predictor import Predictor, StreamOptions
from pydet.media.folders import files_in
from pydet.media.read_ahead import decoders_for, paired
from pydet.media.sources import Picture, read_pictures
from pydet.media.video import Video, is_camera, is_video
from pydet.structures import Detections

with detectors_extra():
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress


@dataclass(frozen=True)
class Search:
    """A model with the options of `stream`, and perhaps a second one that puts landmarks on what it finds."""

    model: Predictor
    options: StreamOptions
    landmarks: LandmarkPlacer | None

    def __call__(
        self, pictures: Iterable[Picture], is_live: bool = False
    ) -> Iterator[tuple[Picture, Detections]]:
        options: StreamOptions = {**self.options, "read_ahead": not is_live}
        for picture, found in paired(partial(self.model.stream, **options), pictures):
            if self.landmarks is not None:  # The detections keep their boxes, classes and scores.
                (placed,) = self.landmarks.predict(picture.in_full(), boxes=found)
                found = replace(found, keypoints=placed.keypoints)
            yield picture, found.to("cpu")


def gather_files(sources: Sequence[Path], recursive: bool, out: Path | None) -> list[Path]:
    """The named files, and those in the named folders that are no results in `out`, in the order given."""
    files, is_result = [], None if out is None else partial(is_output, out.resolve())
    for source in sources:
        if not (source.exists() or is_camera(source)):
            raise InputError(f"{source}: no such file or folder")
        files += files_in(source, recursive, is_result) if source.is_dir() else [source]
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
                threads = decoders_for(search.model.device)
                side = search.model.least_side(search.options["size"], search.options["tile"])
                pictures = read_pictures(alike, every=every, threads=threads, on_error=fail, least_side=side)
                for picture, found in search(pictures):
                    results.add_picture(picture, found)
    return USER_ERROR if failures else 0


def _predict_video(
    search: Search, path: Path, every: int, results: Results, bar: Progress, fail: Callable[[Exception], None]
) -> None:
    try:
        video = Video(path)
    except InputError as error:
        return fail(error)

    task = bar.add_task("Frames", total=video.length)
    with video, results.of_video(video) as add_frame:
        for _, found in search(read_pictures([video], every=every, on_error=fail), is_camera(path)):
            assert found.frame is not None
            add_frame(found)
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
