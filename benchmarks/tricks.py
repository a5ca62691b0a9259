"""What each trick for speed saves in a whole job, on one thread.

python -m benchmarks.tricks MODEL
"""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import torch

import pydet
from benchmarks import machine, report, timing
from benchmarks.photographs import write_photographs

_CPU = torch.device("cpu")
_SCRIPT = "import pydet, sys; pydet.load(sys.argv[1]).optimize(cache={}).predict(sys.argv[2])"


def with_and_without(job: timing.Call, name: str) -> tuple[timing.Call, timing.Call]:
    """The trick is the function `name`, which returns None where it does not apply."""

    def without() -> None:
        with mock.patch(name, return_value=None):
            job()

    return job, without


def jobs(model_file: Path, folder: Path) -> Iterator[tuple[str, str, tuple[timing.Call, ...]]]:
    model = pydet.load(model_file).optimize()
    for count, size in (5, (3999, 2999)), (50, (640, 480)):  # With odd sides, a photo is decoded in full.
        (photos := folder / str(count)).mkdir()
        data = write_photographs(photos, count, size)
        job = partial(model.predict, photos)
        work = f"Predicting {count} photos of {size[0]} x {size[1]}"
        yield "simplejpeg", work, with_and_without(job, "pydet.media.images._ordinary_jpeg")

    run = partial(
        subprocess.run, check=True, env=os.environ | {"OMP_NUM_THREADS": "1", "PYDET_CACHE": str(folder)}
    )
    commands = ([sys.executable, "-c", _SCRIPT.format(cache), model_file, photos] for cache in (True, False))
    yield "The graph cache", f"{work}, in a new process", tuple(partial(run, one) for one in commands)

    learner = pydet.YOLO(data.classes, pretrained=False, frozen_stride=4)
    job = partial(pydet.train, learner, data, epochs=1, hold_out=0, workers=0, quiet=True)
    yield (
        "cpu_training",
        "An epoch of YOLO on those photos",
        with_and_without(job, "pydet.nn.cpu_training._faster_forward"),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a model file to predict with")
    parser.add_argument("--budget", type=float, default=4, metavar="SECONDS", help="time for each timing")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for trick, work, calls in jobs(arguments.model, Path(folder)):
            calls[0]()
            fast, plain = timing.medians(calls, _CPU, arguments.budget)
            times = {"With, ms": report.milliseconds(fast), "Without, ms": report.milliseconds(plain)}
            rows.append({"Trick": trick, "Job": work, **times, "Saved": f"{1 - fast / plain:.0%}"})
    print(report.heading(machine.describe(_CPU)), report.table(rows), sep="\n\n")


if __name__ == "__main__":
    main()
