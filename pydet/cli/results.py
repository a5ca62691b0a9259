"""What `pydet predict` prints and writes. No file is ever replaced."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from pydet.errors import InputError, printable
from pydet.files import creating, numbered
from pydet.media.crops import save_crops
from pydet.media.drawing import draw
from pydet.media.images import read_image
from pydet.media.video import Frame, Video, is_camera
from pydet.media.video.writer import VideoWriter
from pydet.structures import Detections, Sample

if TYPE_CHECKING:
    from pydet.data.writing import DatasetWriter

_KEPT_SUFFIXES = (".jpeg", ".jpg", ".png")


@dataclass(frozen=True)
class Results:
    out: Path | None
    as_json: bool
    labels: "DatasetWriter | None"
    crops: bool

    def add_picture(self, pixels: Tensor, found: Detections) -> None:
        assert found.source is not None
        path, image, drawing = found.source, pixels.permute(1, 2, 0).numpy(), None
        if self.out is not None:
            name = path.name if path.suffix.lower() in _KEPT_SUFFIXES else f"{path.stem}.png"
            with creating(self.out / name) as drawing:
                draw(image, found).save(drawing, quality=95)
        self._keep(path, image, found, path.stem)
        if self.as_json:
            _print_json({"image": str(path)}, found)
        else:
            _print_summary(path, _counted(Counter(found.names)), drawing)

    @contextmanager
    def of_video(self, path: Path, video: Video) -> Iterator[Callable[[Frame, Detections], None]]:
        """Gives a function that takes each frame. Whatever ends the block, the frames so far are kept."""
        stem, most, frames = "camera" if is_camera(path) else path.stem, Counter[str](), count()
        drawing = None
        with ExitStack() as stack:
            if self.out is not None:
                with creating(self.out / f"{stem}.mp4") as drawing:
                    stack.callback(_remove_if_empty, drawing)
                writer = stack.enter_context(VideoWriter(drawing, video))

            def add_frame(frame: Frame, found: Detections) -> None:
                if drawing is not None:
                    writer.write(draw(frame.image, found), frame)
                self._keep(frame.image, frame.image, found, f"{stem}-{frame.number:06}")
                if self.as_json:
                    _print_json(
                        {"video": str(path), "frame": frame.number, "time": round(frame.time, 6)}, found
                    )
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
            save_crops(read_image(image), found, self.out / "crops", stem)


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
    with dataset_writer(folder, labels, classes) as writer:
        yield Results(out, as_json, writer, crops)
    if not as_json and folder.is_dir():
        print(printable(f"The model-labelled dataset is in {folder}"))


def _remove_if_empty(path: Path) -> None:
    if path.stat().st_size == 0:
        path.unlink()


def _print_json(place: dict[str, Any], found: Detections) -> None:
    detections = [
        {"label": name, "score": round(score, 6), "box": [round(coordinate, 2) for coordinate in box]}
        for name, score, box in zip(found.names, found.scores.tolist(), found.boxes.tolist(), strict=True)
    ]
    if found.keypoints is not None:
        for detection, points in zip(detections, found.keypoints.tolist(), strict=True):
            detection["keypoints"] = [[round(x, 2), round(y, 2)] for x, y in points]
    print(json.dumps(place | {"detections": detections}), flush=True)


def _counted(objects: Counter[str]) -> str:
    return ", ".join(f"{number} {name}" for name, number in objects.items()) or "nothing found"


def _print_summary(path: Path, summary: str, drawing: Path | None) -> None:
    print(printable(f"{path}: {summary}" + (f" -> {drawing}" if drawing else "")), flush=True)
