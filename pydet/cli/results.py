"""What `pydet predict` prints and writes. No file is ever replaced."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL.Image import Image
from PIL.PngImagePlugin import PngInfo

from pydet.cli.stopping import closed_uninterrupted, uninterrupted
from pydet.errors import InputError, printable
from pydet.files import creating, numbered
from pydet.media.crops import save_crops
from pydet.media.drawing import draw
from pydet.media.images import read_image, save_image
from pydet.media.sources import Picture
from pydet.media.video import Frame, Video, is_camera
from pydet.media.video.writer import VideoWriter
from pydet.structures import Detections, Sample

if TYPE_CHECKING:
    from pydet.data.writing import DatasetWriter

_KEPT_SUFFIXES = (".jpeg", ".jpg", ".png")
_FOLDERS = re.compile(r"crops|dataset(-\d+)?")
_MARK = "Detections drawn by pydet"
_MARK_WITHIN_BYTES = 1024  # of a picture's start, or of a video's end


@dataclass(frozen=True)
class Results:
    out: Path | None
    as_json: bool
    labels: "DatasetWriter | None"
    crops: bool
    tried: Counter[Path] = field(default_factory=Counter)

    def add_picture(self, picture: Picture, found: Detections) -> None:
        """Each frame of an animation counts as a picture."""
        assert found.source is not None
        path, frame, drawing = found.source, found.frame, None
        if self.out is not None:
            stem, image = _numbered(path.stem, frame), picture.in_full().permute(1, 2, 0).numpy()
            suffix = path.suffix if path.suffix.lower() in _KEPT_SUFFIXES else ".png"
            with uninterrupted():
                with creating(self.out / f"{stem}{suffix}", self.tried) as drawing:
                    _save_marked(draw(image, found), drawing)
                self._keep(path if frame is None else image, image, found, stem)
        if self.as_json:
            _print_json("image", found)
        else:
            place = path if frame is None else f"{path}, frame {frame.number}"
            _print_summary(place, _counted(Counter(found.names)), drawing)

    @contextmanager
    def of_video(self, video: Video) -> Iterator[Callable[[Detections], None]]:
        """Gives a function that takes each frame. Whatever ends the block, the frames so far are kept."""
        path = Path(video.name)
        stem, most, frames = "camera" if is_camera(path) else path.stem, Counter[str](), count()
        drawing = None
        with ExitStack() as stack:
            if self.out is not None:
                with uninterrupted(), creating(self.out / f"{stem}.mp4", self.tried) as drawing:
                    writer = stack.enter_context(closed_uninterrupted(VideoWriter(drawing, video, _MARK)))

            def add_frame(found: Detections) -> None:
                frame = found.frame
                assert frame is not None
                with uninterrupted():
                    if drawing is not None:
                        writer.write(frame.image, frame, found)
                    self._keep(frame.image, frame.image, found, _numbered(stem, frame))
                if self.as_json:
                    _print_json("video", found)
                most.update(Counter(found.names) - most)
                next(frames)

            yield add_frame
        if (total := next(frames)) and not self.as_json:
            objects = f"up to {_counted(most)} in a frame" if most else _counted(most)
            _print_summary(path, f"{total} frames, {objects}", drawing)

    def _keep(self, source: Path | np.ndarray, image: np.ndarray, found: Detections, stem: str) -> None:
        if self.labels is not None:
            size = image.shape[1], image.shape[0]
            self.labels.add(
                Sample(source, found.boxes, found.labels, found.keypoints, size=size), found.scores, stem
            )
        if self.crops and self.out is not None:
            save_crops(read_image(image), found, self.out / "crops", stem, self.tried)


def check_outputs(out: Path | None, labels: str | None, crops: bool) -> None:
    if out is None and (labels or crops):
        raise InputError(f"--{'labels' if labels else 'crops'} needs --out, a folder to write into")
    if out is not None and out.is_file():
        raise InputError(f"{out}: --out needs a folder, and this is a file")


@contextmanager
def open_results(
    out: Path | None, as_json: bool, labels: str | None, crops: bool, classes: Sequence[str]
) -> Iterator[Results]:
    if out is not None:
        out.mkdir(parents=True, exist_ok=True)
    if out is None or labels is None:
        yield Results(out, as_json, None, crops)
        return

    from pydet.data.writing import dataset_writer  # It brings every format's parser.

    folder = next(folder for folder in numbered(out / "dataset") if not folder.exists())
    errors = []
    with closed_uninterrupted(dataset_writer(folder, labels, classes)) as writer:
        try:
            yield Results(out, as_json, writer, crops)
        except Exception as error:  # The labels so far are kept.
            errors.append(error)
    if not as_json and folder.is_dir():
        print(printable(f"The model-labelled dataset is in {folder}"))
    if errors:
        raise errors[0]


def is_output(out: Path, path: Path) -> bool:
    """Whether this is `out`, or results in it. It may hold sources too, so drawings are known by a mark."""
    if path.parent != out:
        return path == out
    if not path.is_file():
        return _FOLDERS.fullmatch(path.name) is not None
    with suppress(OSError), path.open("rb") as file:  # Its reader will say what is wrong.
        start = file.read(_MARK_WITHIN_BYTES)
        file.seek(max(0, path.stat().st_size - _MARK_WITHIN_BYTES))
        return _MARK.encode() in start + file.read()
    return False


def _save_marked(drawing: Image, path: Path) -> None:
    (text := PngInfo()).add_text("Comment", _MARK)
    save_image(drawing, path, quality=95, comment=_MARK, pnginfo=text)


def _numbered(stem: str, frame: Frame | None) -> str:
    return stem if frame is None else f"{stem}-{frame.number:06}"


def _print_json(kind: str, found: Detections) -> None:
    values = found.to_dict()
    print(json.dumps({kind: values.pop("source"), **values}), flush=True)


def _counted(objects: Counter[str]) -> str:
    return ", ".join(f"{number} {name}" for name, number in objects.items()) or "nothing found"


def _print_summary(source: Path | str, summary: str, drawing: Path | None) -> None:
    print(printable(f"{source}: {summary}" + (f" -> {drawing}" if drawing else "")), flush=True)
