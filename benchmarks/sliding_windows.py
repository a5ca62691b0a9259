"""The two forms of a sliding-window detector, on one thread: how far their scores differ, and their times.

python -m benchmarks.sliding_windows best.safetensors picture.jpg
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

import pydet
from benchmarks import report, timing
from pydet.media.sources import read_pixels


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--budget", type=float, default=10, metavar="SECONDS", help="time for each form")
    options = parser.parse_args(arguments)
    torch.set_num_threads(1)
    model = pydet.load(options.model)
    pixels = model.input_format.fit(read_pixels(options.picture))[0].unsqueeze(0)

    @torch.inference_mode()
    def scores(convolutional: bool) -> Tensor:
        model.convolutional = convolutional
        return model(pixels)[1].softmax(dim=2)

    apart, together = scores(False), scores(True)
    forms = [partial(scores, False), partial(scores, True)]
    slow, fast = timing.medians(forms, torch.device("cpu"), options.budget)
    row = {
        "Windows": str(apart.shape[1]),
        "One by one, ms": report.milliseconds(slow),
        "Convolutional, ms": report.milliseconds(fast),
        "Times as fast": report.number(slow / fast),
        "Largest difference": f"{float((apart - together).abs().max()):.1e}",
    }
    print(report.table([row]))


if __name__ == "__main__":
    main()
