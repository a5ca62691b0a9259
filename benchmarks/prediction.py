"""From JPEG files to detections: a plain model, an optimized one, and a script of OpenCV and ONNX Runtime.

python -m benchmarks.prediction MODEL FOLDER
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch

import pydet
from benchmarks import machine, report, timing
from pydet import defaults
from pydet.detectors import Detector
from pydet.inference.onnx_runtime import open_session
from pydet.media.folders import files_in
from pydet.transforms.resizing import InputFormat

_MOST_PICTURES = 24
_GREY = 128, 128, 128
_CPU = torch.device("cpu")
_TITLES = {
    "plain": "Plain, ms",
    "optimized": "Optimized, ms",
    "one by one": "Optimized, a call for each, ms",
    "script": "Script, ms",
}


def script(graph: bytes, wanted: InputFormat, pictures: Sequence[Path]) -> timing.Call:
    """What people write by hand around an exported network. It gives each picture's number of objects."""
    session = open_session(graph, torch.get_num_threads())

    def detect(path: Path) -> int:
        image = cv2.imread(str(path))
        place = wanted.place(image.shape[1::-1])
        image = cv2.resize(image, place.size)
        if wanted.letterbox:
            (left, top), (right, bottom) = (
                place.corner,
                np.subtract(wanted.size[::-1], place.size) - place.corner,
            )
            image = cv2.copyMakeBorder(image, top, bottom, left, right, cv2.BORDER_CONSTANT, value=_GREY)
        blob = cv2.dnn.blobFromImage(image, 1 / 255, swapRB=True)
        (boxes,), (scores,) = session.run(None, {"images": blob})
        rows, labels = np.nonzero(scores > defaults.CONF)
        corners = boxes[rows, labels] if boxes.ndim == 3 else boxes[rows]
        corners = (corners - 2 * place.corner) * np.tile(np.divide(place.original_size, place.size), 2)
        sized = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
        return len(cv2.dnn.NMSBoxesBatched(sized, scores[rows, labels], labels, defaults.CONF, defaults.IOU))

    return lambda: list(map(detect, pictures))


def _counting(model: Detector, pictures: Sequence[Path]) -> list[int]:
    return [len(found) for found in model.stream(pictures)]


def measure(model: Detector, graph: bytes, pictures: Sequence[Path], threads: int, budget: float) -> dict:
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)
    optimized = model.optimize()
    calls: dict[str, Callable[[], list[int]]] = {
        "plain": partial(_counting, model, pictures),
        "optimized": partial(_counting, optimized, pictures),
        "one by one": lambda: [len(optimized.predict(path)[0]) for path in pictures],
        "script": script(graph, model.input_format, pictures),
    }
    objects = {name: sum(call()) for name, call in calls.items()}
    seconds = timing.medians(list(calls.values()), _CPU, budget, settle=threads > 1)
    times = {name: total / len(pictures) for name, total in zip(calls, seconds, strict=True)}
    return {"threads": threads, "seconds": times, "objects": objects}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--budget", type=float, default=3, metavar="SECONDS", help="time for each timing")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), metavar="DIR")
    options = parser.parse_args(arguments)
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        model, pictures = (
            pydet.load(options.model),
            files_in(options.folder, recursive=False)[:_MOST_PICTURES],
        )
        with TemporaryDirectory() as folder:
            pydet.export(model, path := Path(folder, "model.onnx"), nms=False)
            graph = path.read_bytes()
    except (pydet.InputError, OSError) as error:
        parser.error(str(error))

    records = [
        measure(model, graph, pictures, count, options.budget) for count in sorted({1, machine.cores()})
    ]
    rows = [
        {
            "Threads": str(record["threads"]),
            **{title: report.milliseconds(record["seconds"][name]) for name, title in _TITLES.items()},
            "Objects found by each": " / ".join(map(str, record["objects"].values())),
        }
        for record in records
    ]
    described = machine.describe(_CPU, ["onnxruntime"])
    record = {"machine": described, "model": options.model.name, "runs": records}
    report.publish(options.out / "prediction", record, [report.heading(described), report.table(rows)])


if __name__ == "__main__":
    main()
