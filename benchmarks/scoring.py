"""The processor time and memory of scoring on one thread, without the time of any model.

python -m benchmarks.scoring

It uses only `pydet.evaluate`, so it also runs with an earlier pydet first on PYTHONPATH.
"""

from __future__ import annotations

import argparse
import contextlib
import io
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

import pydet
from benchmarks import machine, memory, report
from pydet.data.dataset import Dataset

_CPU = torch.device("cpu")
_TWELVE = "ap ap50 ap75 ap_small ap_medium ap_large ar1 ar10 ar100 ar_small ar_medium ar_large".split()  # noqa: SIM905

Case = tuple[list[pydet.Sample], list[pydet.Detections], int]


def everyday(pictures: int, classes: int = 80, detections: int = 100) -> Case:
    """Like COCO: seven objects in a picture, of all sizes, and some classes far more common than others."""
    rng, samples, results = np.random.default_rng(0), [], []
    shares = 1 / np.arange(1, classes + 1)

    def anywhere(count: int) -> tuple[np.ndarray, np.ndarray]:
        sides = np.exp(rng.uniform(np.log(10), np.log(300), (count, 1)) + rng.normal(0, 0.2, (count, 2)))
        corners = rng.uniform(0, 1, (count, 2)) * (640 - sides)
        return np.hstack([corners, corners + sides]), rng.choice(classes, count, p=shares / shares.sum())

    for _ in range(pictures):
        boxes, labels = anywhere(min(rng.geometric(1 / 7), detections))
        near = rng.integers(len(boxes), size=min(3 * len(boxes), detections))
        roughness = rng.uniform(0.01, 0.25, len(near))
        sides = np.tile(boxes[near, 2:] - boxes[near, :2], 2)
        moved = boxes[near] + rng.normal(0, roughness[:, None], sides.shape).clip(-0.45, 0.45) * sides
        strays, stray_labels = anywhere(detections - len(near))
        scores = np.append((1 - 3 * roughness) * rng.beta(4, 2, len(near)), rng.beta(1, 12, len(strays)))
        samples.append(_sample(boxes, labels, crowd=rng.random(len(boxes)) < 0.01))
        results.append(_found(np.vstack([moved, strays]), scores, np.append(labels[near], stray_labels)))
    return samples, results, classes


def crowded(objects: int) -> Case:
    """One picture, with a rough detection of each object."""
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 30 * objects**0.5, (objects, 2))
    boxes, labels = np.hstack([corners, corners + rng.uniform(10, 20, corners.shape)]), np.zeros(objects, int)
    return (
        [_sample(boxes, labels)],
        [_found(boxes + rng.normal(0, 1, boxes.shape), rng.random(objects), labels)],
        1,
    )


def _sample(boxes: np.ndarray, labels: np.ndarray, **more: Any) -> pydet.Sample:
    return pydet.Sample(np.zeros((8, 8, 3), np.uint8), boxes, labels, **more)


def _found(boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> pydet.Detections:
    return pydet.Detections(torch.tensor(boxes).float(), torch.tensor(scores).float(), torch.tensor(labels))


def scoring(case: Case) -> Callable[..., Any]:
    """`pydet.evaluate` with a model that gives the stored detections."""
    samples, results, classes = case
    names = tuple(f"class {label}" for label in range(classes))
    stored = {id(sample.image): found for sample, found in zip(samples, results, strict=True)}
    model = pydet.SlidingWindow(names)
    vars(model)["predict_samples"] = lambda given, **_: [stored[id(sample.image)] for sample in given]
    return lambda **options: pydet.evaluate(model, Dataset(samples, names, checked=True), **options)


def by_pycocotools(case: Case) -> list[float]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    def records(sources: Sequence[Any], key: str, column: str) -> list[dict[str, Any]]:
        return [
            {"image_id": image, "category_id": label, "bbox": [x, y, x2 - x, y2 - y], key: value}
            for image, one in enumerate(sources)
            for (x, y, x2, y2), label, value in zip(
                one.boxes.tolist(), one.labels.tolist(), getattr(one, column).tolist(), strict=True
            )
        ]

    samples, results, classes = case
    objects = enumerate(records(samples, "iscrowd", "crowd"), start=1)
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = {
            "info": {},
            "images": [{"id": image} for image in range(len(samples))],
            "categories": [{"id": label} for label in range(classes)],
            "annotations": [one | {"id": n, "area": one["bbox"][2] * one["bbox"][3]} for n, one in objects],
        }
        truth.createIndex()
        scorer = COCOeval(truth, truth.loadRes(records(results, "score", "scores")), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return scorer.stats.tolist()


def measure(call: Callable[[], Any], repeats: int) -> dict[str, Any]:
    """The least time and the most memory."""
    seconds, peaks = [], []
    for _ in range(repeats):
        start = time.process_time()
        peaks.append(memory.peak_bytes(call, _CPU))
        seconds.append(time.process_time() - start)
    return {"seconds": min(seconds), "peak_bytes": max(filter(None, peaks), default=None)}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, default=5000, help="each with 100 detections")
    parser.add_argument("--objects", type=int, default=10_000, help="in the crowded picture")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--check", action="store_true", help="compare with pycocotools, which takes minutes")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), metavar="DIR")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)
    cases = {
        f"{options.pictures} pictures, 80 classes": (usual := everyday(options.pictures)),
        f"{options.pictures} pictures, one class": everyday(options.pictures, classes=1),
        f"One picture of {options.objects} objects": crowded(options.objects),
    }
    with TemporaryDirectory() as folder:
        jobs: dict[str, Callable[[Callable[..., Any]], Any]] = {
            "Figures": lambda evaluate: evaluate(),
            "With intervals": lambda evaluate: evaluate().as_json(),
            "With the report": lambda evaluate: evaluate(report=folder),
        }
        runs = [
            {"case": name, "job": title, **measure(partial(job, scoring(case)), options.repeats)}
            for name, case in cases.items()
            for title, job in jobs.items()
        ]
    rows = [
        {
            "Case": run["case"],
            "Job": run["job"],
            "Processor time, ms": report.milliseconds(run["seconds"]),
            "Memory, MB": report.megabytes(run["peak_bytes"]),
        }
        for run in runs
    ]
    record = {"machine": machine.describe(_CPU), "runs": runs}
    shown = [report.heading(record["machine"]), report.table(rows)]
    if options.check:
        scores = scoring(usual)()
        record["difference"] = np.abs(
            np.subtract([scores[name] for name in _TWELVE], by_pycocotools(usual))
        ).max()
        shown.append(f"The twelve figures differ from pycocotools' by at most {record['difference']:.1e}.")
    report.publish(options.out / "scoring", record, shown)


if __name__ == "__main__":
    main()
