"""Selective search beside OpenCV's, on one thread: time, recall and mean best overlap.

python -m benchmarks.selective_search tiny_coco --split val2017

OpenCV's is in the package opencv-contrib-python-headless.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import pydet
from benchmarks import machine, report
from pydet import ops
from pydet.media.images import read_image

COUNTS = (1000, 2000, None)

Search = Callable[[np.ndarray], Tensor]


def opencv_search(mode: str) -> Search:
    import cv2

    if not hasattr(cv2, "ximgproc"):
        raise SystemExit("this OpenCV has no selective search: pip install opencv-contrib-python-headless")
    cv2.setNumThreads(1)

    def search(rgb: np.ndarray) -> Tensor:
        searcher = cv2.ximgproc.segmentation.createSelectiveSearchSegmentation()
        searcher.setBaseImage(np.ascontiguousarray(rgb[..., ::-1]))
        (
            searcher.switchToSelectiveSearchFast
            if mode == "fast"
            else searcher.switchToSelectiveSearchQuality
        )()
        return ops.box_convert(torch.from_numpy(searcher.process()).float(), "xywh", "xyxy")

    return search


def measure(searches: dict[str, Search], data: Sequence[pydet.Sample]) -> dict[str, dict[str, float]]:
    """The searches take turns on each picture. Crowds are left out."""
    seconds, boxes = dict.fromkeys(searches, 0.0), dict.fromkeys(searches, 0)
    best: dict[tuple[str, int | None], list[Tensor]] = {
        (name, count): [] for name in searches for count in COUNTS
    }
    for sample in data:
        rgb = np.asarray(read_image(sample.image))
        for name, search in searches.items():
            start = time.perf_counter()
            found = search(rgb)
            seconds[name] += time.perf_counter() - start
            boxes[name] += len(found)
            for count in COUNTS:
                best[name, count].append(
                    ops.box_iou(sample.boxes[~sample.ignored], found[:count]).amax(dim=1)
                )

    figures = {
        name: {"Seconds": seconds[name] / len(data), "Boxes": boxes[name] / len(data)} for name in searches
    }
    for (name, count), parts in best.items():
        overlaps = torch.cat(parts)
        figures[name][f"Recall, {count or 'all'}"] = float((overlaps >= 0.5).float().mean())
        figures[name][f"Overlap, {count or 'all'}"] = float(overlaps.mean())
    return figures


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split")
    parser.add_argument("--modes", nargs="+", default=["single", "fast", "quality"], help="pydet's")
    parser.add_argument(
        "--opencv", nargs="*", default=["fast"], choices=["fast", "quality"], help="its modes"
    )
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), metavar="DIR")
    options = parser.parse_args(arguments)
    options.out.mkdir(parents=True, exist_ok=True)
    torch.set_num_threads(1)

    searches = {f"OpenCV, {mode}": opencv_search(mode) for mode in options.opencv}
    searches |= {f"pydet, {mode}": partial(pydet.selective_search, mode=mode) for mode in options.modes}
    figures = measure(searches, pydet.read_dataset(options.data, options.split))
    rows = [
        {"Search": name, **{title: report.number(value) for title, value in row.items()}}
        for name, row in figures.items()
    ]
    described = machine.describe(torch.device("cpu"))
    shown = [report.heading(described), report.table(rows)]
    report.publish(options.out / "selective_search", {"machine": described, "figures": figures}, shown)


if __name__ == "__main__":
    main()
