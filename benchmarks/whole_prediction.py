"""A whole `predict` on one device, from JPEG files to detections, with an untrained 80-class YOLO.

python -m benchmarks.whole_prediction --device cuda
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

import pydet
from benchmarks import machine, memory, options, report, timing
from benchmarks.photographs import write_photographs
from pydet.media.sources import read_pixels

_CLASSES = [f"class {number}" for number in range(80)]
_FILE_SIZE = 640, 480
_BATCHES = 1, 16
_PASSING = 1000


def conf_that_passes(count: int, model: pydet.YOLO, picture: Path) -> float:
    """Untrained scores mean nothing, so the threshold is set to give NMS a usual amount of work."""
    pixels, _ = model.input_format.fit(read_pixels(picture))
    _, scores = model.infer(model.candidates, pixels.unsqueeze(0))
    return float(scores.flatten().topk(count + 1).values[-1])


def main(arguments: Sequence[str] | None = None) -> None:
    parser = options.parser(__doc__)
    parser.add_argument("--pictures", type=int, default=64)
    parser.add_argument("--changes", type=json.loads, default={}, metavar="JSON", help="of the settings")
    given = parser.parse_args(arguments)
    device, described = given.device, machine.describe(given.device)
    preset = "large" if device.type == "cuda" else "default"
    torch.manual_seed(given.seed)
    model = pydet.YOLO(_CLASSES, preset, pretrained=False, **given.changes).to(device)
    records, rows = [], []
    with TemporaryDirectory() as folder:
        files = [sample.image for sample in write_photographs(Path(folder), given.pictures, _FILE_SIZE)]
        conf = conf_that_passes(_PASSING, model, files[0])
        for form, detector in ("plain", model), ("optimized", model.optimize()):
            for batch in _BATCHES:
                call = partial(detector.predict, files, conf=conf, batch=batch)
                found = sum(map(len, call())) / len(files)
                seconds = timing.medians([call], device, given.budget or 2)[0] / len(files)
                peak = memory.peak_bytes(call, device)
                records.append({"model": form, "batch": batch, "seconds": seconds, "peak_bytes": peak})
                rows.append(
                    {
                        "Model": form,
                        "Batch": str(batch),
                        "ms a picture": report.milliseconds(seconds),
                        "Peak MB": report.megabytes(peak),
                        "Detections a picture": report.number(found),
                    }
                )
                record = {"machine": described, "preset": preset, "runs": records}
                shown = [report.heading(described), report.table(rows)]
                report.save(given.out / f"prediction-{device.type}", record, shown)
    print(*shown, sep="\n\n")


if __name__ == "__main__":
    main()
