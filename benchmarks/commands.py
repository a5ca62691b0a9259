"""Every command and its Python call, on one thread, beside the least that their work needs.

python -m benchmarks.commands MODEL
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from shutil import copytree
from tempfile import TemporaryDirectory
from typing import NamedTuple
from unittest import mock

import av
import numpy as np
import simplejpeg
import torch

import pydet
from benchmarks import machine, report
from benchmarks.photographs import write_photographs
from benchmarks.timing import Call
from pydet.inference.predictor import Predictor
from pydet.media.images import read_array

_PHOTOS = {"small": (4, (640, 480)), "many": (400, (640, 480)), "large": (20, (4000, 3000))}
_FRAMES, _FRAME_SIZE = 150, (1920, 1080)
_FRESH = "NEW"  # In a command, it stands for a path that does not exist yet.


class Job(NamedTuple):
    command: Sequence[object]
    input: str
    python: Call | None = None
    least: Call | None = None


class Bench:
    """The inputs, and the steps that no program could do without."""

    def __init__(self, model_file: Path, folder: Path, seed: int) -> None:
        self.file, self.folder, self.seed = model_file, folder, seed
        self.model: Predictor = pydet.load(model_file).optimize()
        self._numbers = count()

    def fresh(self) -> Path:
        return self.folder / f"new-{next(self._numbers)}"

    def dataset(self, pictures: int, size: tuple[int, int]) -> Path:
        (photos := self.fresh()).mkdir()
        data = write_photographs(photos, pictures, size, self.seed)
        labels = [label % len(self.model.classes) for label in range(len(data.classes))]
        data = data.relabelled(labels, self.model.classes[: len(labels)])
        pydet.write_dataset(replace(data, known_identities=None), out := self.fresh())
        return out

    def video(self, frames: int) -> Path:
        """A camera pans over a photograph."""
        width, height = _FRAME_SIZE
        (photo,) = self.dataset(1, (width + 2 * frames, height)).glob("images/*")
        pixels, path = read_array(photo), self.fresh().with_suffix(".mp4")
        with av.open(path, "w") as file:
            stream = file.add_stream("h264", 30, {"preset": "veryfast"}, width=width, height=height)
            for left in range(0, 2 * frames, 2):
                view = np.ascontiguousarray(pixels[:, left : left + width])
                file.mux(stream.encode(av.VideoFrame.from_ndarray(view)))
            file.mux(stream.encode(None))
        return path

    def network(self, passes: int) -> None:
        pixels = torch.zeros(1, self.model.input_format.channels, *self.model.input_format.size)
        for _ in range(passes):
            self.model.detect(pixels, conf=1, iou=0.5, max_det=1)

    def search_photos(self, photos: Sequence[Path], models: int = 1) -> None:
        height, width = self.model.input_format.size
        for photo in photos:
            simplejpeg.decode_jpeg(photo.read_bytes(), min_height=height, min_width=width)
        self.network(models * len(photos))

    def search_video(self, path: Path, out: bool) -> None:
        with av.open(path) as file, av.open(self.fresh(), "w", "mp4") as copy:
            width, height = _FRAME_SIZE
            stream = copy.add_stream("h264", 30, {"preset": "ultrafast"}, width=width, height=height)
            for frame in file.decode(video=0):
                self.network(1)
                copy.mux(stream.encode(frame) if out else [])


def dataset_jobs(bench: Bench, data: Path, name: str) -> Iterator[Job]:
    file, model, photos = bench.file, bench.model, sorted(data.glob("images/*"))
    read, search = partial(pydet.read_dataset, data), partial(bench.search_photos, photos)
    yield Job(["data", data], name, read, lambda: deque(map(Path.read_bytes, photos), 0))
    yield Job(
        ["convert", data, "--to", "voc", "--out", _FRESH],
        name,
        lambda: pydet.write_dataset(read(), bench.fresh(), "voc"),
        lambda: copytree(data, bench.fresh()),
    )
    yield Job(["predict", file, data / "images"], name, partial(model.predict, photos), search)
    yield Job(["val", file, data], name, lambda: pydet.evaluate(model, read()), search)
    yield Job(
        ["compare", file, file, data], name, lambda: pydet.compare(model, model, read()), partial(search, 2)
    )


def other_jobs(bench: Bench, data: Path, name: str, frames: int) -> Iterator[Job]:
    file, photo, video = bench.file, next(data.glob("images/*")), bench.video(frames)
    clip, search = f"{frames} frames of 1080p", partial(bench.search_video, video)

    def train() -> None:
        dataset = pydet.read_dataset(data)
        model = pydet.YOLO(dataset.classes, pretrained=False)
        pydet.train(model, dataset, epochs=1, workers=0, out=bench.fresh(), quiet=True)

    yield Job(["predict", file, video], clip, partial(bench.model.predict, video), partial(search, False))
    yield Job(["predict", file, video, "--out", _FRESH], f"{clip}, drawn", least=partial(search, True))
    yield Job(["train", "yolo", data, "--scratch", "--epochs=1", "--workers=0", "--out", _FRESH], name, train)
    yield Job(["export", file, "--onnx", _FRESH], "", lambda: pydet.export(pydet.load(file), bench.fresh()))
    yield Job(["anchors", data, "--out", _FRESH], name)
    yield Job(["propose", photo, "--out", _FRESH], "1 photo", partial(pydet.selective_search, photo))
    yield Job(["models"], "")
    yield Job(["info"], "")


def jobs(bench: Bench, scale: float) -> Iterator[Job]:
    inputs = {}
    for kind, (pictures, size) in _PHOTOS.items():
        pictures = max(4, round(scale * pictures))
        inputs[kind] = bench.dataset(pictures, size), f"{pictures} photos of {size[0]} x {size[1]}"
        yield from dataset_jobs(bench, *inputs[kind])
    yield from other_jobs(bench, *inputs["many"], max(2, round(scale * _FRAMES)))


def seconds(call: Call | None, repeats: int) -> float | None:
    """The fastest of the runs, so that caches are as warm as in a user's second command."""
    times = []
    for _ in range(repeats if call else 0):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times, default=None)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model file to predict with")
    parser.add_argument("--only", nargs="+", metavar="COMMAND", help="time only these commands")
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("--scale", type=float, default=1, help="of the numbers of photos and frames")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args(arguments)
    torch.set_num_threads(1)
    rows = []
    with (
        TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, OMP_NUM_THREADS="1", CUDA_VISIBLE_DEVICES="", PYDET_CACHE=folder),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter("ignore")
        bench = Bench(given.model.resolve(), Path(folder), given.seed)

        def python(*words: object) -> None:
            line = [str(bench.fresh() if word == _FRESH else word) for word in words]
            subprocess.run([sys.executable, *line], check=True, capture_output=True)

        start_up = seconds(partial(python, "-c", "import os, torch; os._exit(0)"), given.repeats)
        for job in jobs(bench, given.scale):
            if not given.only or job.command[0] in given.only:
                shell = partial(python, "-m", "pydet", *job.command)
                calls = {"Shell, s": shell, "Python, s": job.python, "Least, s": job.least}
                times = {title: report.number(seconds(call, given.repeats)) for title, call in calls.items()}
                rows.append({"Command": job.command[0], "Input": job.input, **times})
    heading = report.heading(machine.describe(torch.device("cpu")))
    print(heading, report.table(rows), f"Importing torch takes {start_up:.2f} s.", sep="\n\n")


if __name__ == "__main__":
    main()
