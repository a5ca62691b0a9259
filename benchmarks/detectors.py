"""The detectors side by side on one dataset: AP, training time, and time a picture by phase.

python -m benchmarks.detectors bccd --split trainval

It reuses the finished runs of benchmarks.accuracy in its folder, and trains the others.
"""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import torch

import pydet
from benchmarks import accuracy, machine, report, runs

NAMES = {
    "sliding-window": "Sliding windows",
    "rcnn": "R-CNN",
    "fast-rcnn": "Fast R-CNN",
    "faster-rcnn": "Faster R-CNN",
    "yolo": "YOLO",
}


def main(arguments: Sequence[str] | None = None) -> None:
    parser = runs.parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=list(NAMES), help="only these detectors")
    options = parser.parse_args(arguments)
    try:
        test = pydet.read_dataset(options.data, options.test_split)
        for detector in options.only:  # A run that is in the way should show now, and not in an hour.
            runs.finished(detector, options)
        records = [accuracy.measure(detector, test, options) for detector in options.only]
    except (pydet.InputError, OSError) as error:
        parser.error(str(error))

    described = machine.describe(torch.device("cpu"))
    rows = [row for record in records for row in accuracy.rows(NAMES[record["detector"]], record)]
    shown = [report.heading(described), accuracy.caption(options, test), report.table(rows)]
    report.publish(runs.dataset_folder(options) / "detectors", {"machine": described, "runs": records}, shown)


if __name__ == "__main__":
    main()
