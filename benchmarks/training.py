"""Trains YOLO and Faster R-CNN briefly, offline: pictures a second, and how much of the time a GPU is idle.

python -m benchmarks.training --device cuda

On a GPU it fails if a step makes the host wait. Each detector's figures are saved as soon as they are known.
"""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, supported_activities

from benchmarks import machine, options, report
from benchmarks.photographs import write_photographs
from pydet.catalogue import detector_class
from pydet.data.dataset import Dataset
from pydet.data.training_set import TrainingSet
from pydet.detectors import Detector
from pydet.detectors.stages import GradientStage
from pydet.engine.training.batches import Batches, default_workers
from pydet.engine.training.optimiser import Optimiser, precision_on

DETECTORS = {"yolo": "YOLO", "faster-rcnn": "Faster R-CNN"}
_SECONDS = 10
_FILES, _FILE_SIZE = 64, (640, 480)
_FIRST_STEPS = 4  # in which cuDNN chooses its kernels and the allocator fills
_PROFILED_STEPS = 5
_PROGRESS = 0.01  # Early in the warm-up, since the weights are random.


def measure(model: Detector, data: Dataset, device: torch.device, seconds: float) -> dict[str, Any]:
    (stage,) = (stage for stage in model.to(device).train().stages() if isinstance(stage, GradientStage))
    optimiser, workers = Optimiser(model, stage, stage.lr, device), default_workers(device)
    batches = Batches(
        TrainingSet(data), stage.examples, stage.colour, stage.batch, (0, 0), range(stage.batch)
    )
    stream = enumerate(batches.stream(0, lambda _: _PROGRESS, workers, device))

    def step() -> None:
        number, (images, targets) = next(stream)
        optimiser.step(images, targets, number, _PROGRESS)

    for _ in range(_FIRST_STEPS):
        step()
    first_loss = sum(optimiser.take_losses().values())
    with _no_waits(device):
        step()
    optimiser.take_losses()

    start, steps = time.perf_counter(), 0
    while steps == 0 or time.perf_counter() - start < seconds:
        step()
        steps += 1
    loss = sum(optimiser.take_losses().values())  # This waits for the last step.
    step_seconds = (time.perf_counter() - start) / steps
    busy = _busy_seconds(step) if device.type == "cuda" else None
    model.predict(data[0].image)
    return {
        "batch": stage.batch,
        "workers": workers,
        "precision": str(precision_on(device)).removeprefix("torch."),
        "pictures_a_second": stage.batch / step_seconds,
        "idle": None if busy is None else max(0, 1 - busy / step_seconds),
        "first_loss": first_loss,
        "loss": loss,
    }


@contextmanager
def _no_waits(device: torch.device) -> Iterator[None]:
    if device.type == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    yield
    if device.type == "cuda":
        torch.cuda.set_sync_debug_mode("default")


def _busy_seconds(step: Callable[[], None]) -> float | None:
    """The GPU's work in one step, if the profiler sees it. Profiling slows the host, but not the kernels."""
    if ProfilerActivity.CUDA not in supported_activities():
        return None
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(_PROFILED_STEPS):
            step()
        torch.cuda.synchronize()
    work = [event for event in profiler.events() or () if not event.is_user_annotation]
    on_gpu = [event.time_range for event in work if event.device_type.name == "CUDA"]
    return covered((span.start, span.end) for span in on_gpu) / 1e6 / _PROFILED_STEPS if on_gpu else None


def covered(spans: Iterable[tuple[float, float]]) -> float:
    """The length of the spans' union."""
    total, reached = 0.0, -math.inf
    for start, end in sorted(spans):
        total, reached = total + max(0, end - max(start, reached)), max(reached, end)
    return total


def _row(kind: str, record: dict[str, Any]) -> dict[str, str]:
    return {
        "Detector": DETECTORS[kind],
        "Precision": record["precision"],
        "Batch": str(record["batch"]),
        "Workers": str(record["workers"]),
        "Pictures a second": report.number(record["pictures_a_second"]),
        "GPU idle, %": report.number(record["idle"], 100),
        "First loss": report.number(record["first_loss"]),
        "Later loss": report.number(record["loss"]),
    }


def main(arguments: Sequence[str] | None = None) -> None:
    parser = options.parser(__doc__)
    parser.add_argument("--preset", choices=["default", "large"], help="by default, large on a GPU")
    parser.add_argument("--changes", type=json.loads, default={}, metavar="JSON", help="of the settings")
    given = parser.parse_args(arguments)
    preset = given.preset or ("large" if given.device.type == "cuda" else "default")
    seconds = _SECONDS if given.budget is None else given.budget
    described, records = machine.describe(given.device), {}
    with TemporaryDirectory() as folder:
        data = write_photographs(Path(folder), _FILES, _FILE_SIZE, given.seed)
        for kind in (kind for kind in DETECTORS if given.only in kind):
            torch.manual_seed(given.seed)
            model = detector_class(kind)(data.classes, preset=preset, pretrained=False, **given.changes)
            records[kind] = measure(model, data, given.device, seconds)
            table = report.table([_row(*entry) for entry in records.items()])
            record = {"machine": described, "preset": preset, "detectors": records}
            report.publish(
                given.out / f"training-{given.device.type}", record, [report.heading(described), table]
            )
    if not records:
        parser.error(f"--only: no detector has {given.only!r} in its name")


if __name__ == "__main__":
    main()
