"""A darknet network in pydet beside OpenCV 4's dnn, on one thread and on all.

python -m benchmarks.darknet yolo-fastest-1.1.cfg
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch

import pydet
from benchmarks import machine, timing
from pydet.inference.onnx_runtime import OnRuntime

TOLERANCE = 1e-3
CPU = torch.device("cpu")


def compare(cfg: Path, weights: Path, thread_counts: list[int], budget: float) -> list[dict[str, Any]]:
    """Times the networks alone, from the input tensor to the heads' raw outputs, once those agree."""
    model = pydet.load(cfg, weights=weights)
    shape = (1, model.input_format.channels, *model.input_format.size)
    images = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    rows = []
    for threads in thread_counts:
        torch.set_num_threads(threads)
        cv2.setNumThreads(threads)
        calls = [_pydet_call(model, images), _opencv_call(cfg, weights, images.numpy())]
        pairs = zip(*(call() for call in calls), strict=True)
        difference = float(np.max([np.abs(ours.numpy() - theirs).max() for ours, theirs in pairs]))
        if not difference <= TOLERANCE:
            raise SystemExit(f"{cfg}: raw outputs differ by {difference:.2g}, more than {TOLERANCE}")
        ours, theirs = timing.medians(calls, CPU, budget, settle=threads > 1)
        rows.append({"threads": threads, "pydet": ours, "opencv": theirs, "difference": difference})
    return rows


def _pydet_call(model: torch.nn.Module, images: torch.Tensor) -> timing.Call:
    """On the runtime that `optimize` uses."""
    network = OnRuntime(model, model.forward, cache=None)
    return lambda: network(images)


def _opencv_call(cfg: Path, weights: Path, images: np.ndarray) -> timing.Call:
    network = cv2.dnn.readNetFromDarknet(str(cfg), str(weights))
    # OpenCV starts each head with a permute layer, right after the raw output.
    names = network.getLayerNames()
    raw_outputs = [names[index - 1] for index, name in enumerate(names) if name.startswith("permute_")]

    def call() -> Any:
        network.setInput(images)
        return network.forward(raw_outputs)

    return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cfg", type=Path)
    parser.add_argument("--weights", type=Path, help="by default, the .weights with the cfg's name")
    parser.add_argument("--budget", type=float, default=3, metavar="SECONDS", help="time for each timing")
    parser.add_argument("--out", type=Path, default=Path("build/benchmarks"), metavar="DIR")
    options = parser.parse_args()
    if not hasattr(cv2.dnn, "readNetFromDarknet"):
        parser.error(f"OpenCV {cv2.__version__} has no darknet reader; install 'opencv-python-headless<5'")

    weights = options.weights or options.cfg.with_suffix(".weights")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
        rows = compare(options.cfg, weights, sorted({1, machine.cores()}), options.budget)
    except (pydet.InputError, OSError) as error:
        parser.error(str(error))

    print(f"| Threads | pydet, ms | OpenCV {cv2.__version__}, ms | Speed-up | Largest difference |")
    print("|---:|---:|---:|---:|---:|")
    for row in rows:
        threads, ours, theirs, difference = row.values()
        times = f"{1000 * ours:.2f} | {1000 * theirs:.2f}"
        print(f"| {threads} | {times} | {theirs / ours:.2f}x | {difference:.0e} |")
    report = {"model": options.cfg.name, "machine": machine.describe(CPU), "opencv": cv2.__version__}
    (options.out / "darknet.json").write_text(json.dumps(report | {"seconds": rows}, indent=2) + "\n")


if __name__ == "__main__":
    main()
