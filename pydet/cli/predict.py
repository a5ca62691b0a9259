"""`pydet predict`: files and folders in; a report and pictures out."""

import json
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from pydet.cli.messages import USER_ERROR, complain
from pydet.data.images import list_images, read_image
from pydet.detectors import Detector
from pydet.drawing import draw
from pydet.errors import InputError, detectors_extra, printable
from pydet.files import creating
from pydet.structures import Detections

with detectors_extra():
    from PIL.Image import Image
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

Finder = Callable[[Image], list[Detections]]

_KEPT_SUFFIXES = (".jpeg", ".jpg", ".png")


def gather_images(sources: Sequence[Path]) -> list[Path]:
    """The named files and the pictures in the named folders, in the order given."""
    images = []
    for source in sources:
        if not source.exists():
            raise InputError(f"{source}: no such file or folder")
        inside = list_images(source) if source.is_dir() else [source]
        if not inside:
            raise InputError(f"{source}: no pictures in this folder (folders inside it are not searched)")
        images += inside
    return images


def with_landmarks(find: Finder, model: Detector, path: Path) -> Finder:
    """The detections keep their boxes, classes and scores."""
    if not model.uses_keypoints:
        raise InputError(f"{path}: --landmarks needs a landmarks model, and this is a {model.kind} model")

    def find_with_points(image: Image) -> list[Detections]:
        (found,) = find(image)
        (placed,) = model.predict(image, boxes=found)  # type: ignore[call-arg]
        return [replace(found, keypoints=placed.keypoints)]

    return find_with_points


def predict_each(find: Finder, images: Sequence[Path], out: Path | None, as_json: bool) -> int:
    """Reports on every image that can be read, and gives the exit status."""
    if out is not None:
        if out.is_file():
            raise InputError(f"{out}: --out needs a folder, and this is a file")
        out.mkdir(parents=True, exist_ok=True)
    status = 0
    with _progress_bar() as bar:
        for path in bar.track(images, description="Detecting"):
            try:
                image = read_image(path)
            except InputError as error:
                complain(error)
                status = USER_ERROR
                continue
            (found,) = find(image)
            picture = None if out is None else _save_as_new(draw(image, found), out, path)
            print(_json_line(path, found) if as_json else _summary(path, found, picture))
            sys.stdout.flush()
    return status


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


def _save_as_new(picture: Image, folder: Path, source: Path) -> Path:
    name = source.name if source.suffix.lower() in _KEPT_SUFFIXES else f"{source.stem}.png"
    with creating(folder / name) as path:
        picture.save(path, quality=95)
    return path


def _json_line(path: Path, found: Detections) -> str:
    detections = [
        {"label": name, "score": round(score, 6), "box": [round(coordinate, 2) for coordinate in box]}
        for name, score, box in zip(found.names, found.scores.tolist(), found.boxes.tolist(), strict=True)
    ]
    if found.keypoints is not None:
        for detection, points in zip(detections, found.keypoints.tolist(), strict=True):
            detection["keypoints"] = [[round(x, 2), round(y, 2)] for x, y in points]
    return json.dumps({"image": str(path), "detections": detections})


def _summary(path: Path, found: Detections, picture: Path | None) -> str:
    objects = ", ".join(f"{number} {name}" for name, number in Counter(found.names).items())
    return printable(f"{path}: {objects or 'nothing found'}" + (f" -> {picture}" if picture else ""))
