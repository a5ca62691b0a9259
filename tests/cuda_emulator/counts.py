"""Count the memory sectors, atomics and launches of the CUDA kernels. These are not timings.

Example: python -m tests.cuda_emulator.counts --only backward
"""

from __future__ import annotations

import argparse
import ctypes
import json
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import torch

from benchmarks import dense_heads, report, workloads
from benchmarks.assignment import assigner_cases
from pydet import ops
from pydet.inference.suppression import survivors_after_counting

from .checkers import RACE
from .compiler import build_pydet

CHANNELS = 128


class Counts(NamedTuple):
    """The last two tell the serial depth: the most of any one block or thread, summed over the launches."""

    read: int
    written: int
    atomic_sectors: int
    atomics: int
    launches: int
    barriers: int
    accesses: int


class Case(NamedTuple):
    name: str
    outputs: int
    call: Callable[[], object]


def count(library: ctypes.CDLL, call: Callable[[], object]) -> Counts:
    totals = (ctypes.c_int64 * len(Counts._fields))()
    library.emulator_start_counting()
    call()
    library.emulator_stop_counting(totals)
    return Counts(*totals)


def cases() -> Iterator[Case]:
    """The benchmark's inputs, with fewer RoIs and smaller maps in about the same proportion."""
    g = workloads.rng(0)
    features = torch.randn(2, CHANNELS, 40, 60, generator=g)
    rois = workloads.rois(160, 2, g, 224) * torch.tensor([1, 0.4, 0.4, 0.4, 0.4])
    rois[:, 3:] = rois[:, 1:3] + (rois[:, 3:] - rois[:, 1:3]) / 0.4
    align = partial(ops.roi_align, output_size=7, spatial_scale=1 / 8, sampling_ratio=2, aligned=True)
    yield from _both_ways("roi align", partial(align, boxes=rois), features)
    yield from _both_ways("roi align, all RoIs in one image", partial(align, boxes=rois[:80]), features)

    levels = [torch.randn(1, 32, 800 // stride, 1216 // stride, generator=g) for stride in workloads.STRIDES]
    large = workloads.objects(4000, g, largest=900)
    large = large[ops.box_area(large) > 100**2][:400]
    pyramid = partial(ops.multiscale_roi_align, output_size=7, strides=workloads.STRIDES, sampling_ratio=2)
    yield from _both_ways("pyramid, few small RoIs", lambda *maps: pyramid(list(maps), [large]), *levels)

    scenes = {
        "40 objects": workloads.candidates(1000, workloads.objects(40, g), g)[:2],
        "spread out": workloads.spread_out(1000, g),
    }
    for scene, (boxes, scores) in scenes.items():
        for method in "gaussian", "linear":
            yield Case(
                f"soft nms, {method}, {scene}",
                len(boxes),
                partial(ops.soft_nms, boxes, scores, method=method),
            )

    batch = dense_heads.batch(1, 2, g, 640)
    for assigner in assigner_cases(batch, with_peers=False):
        yield Case(assigner.name, len(batch.points), assigner.call)

    # The 8,400 boxes and 80 classes of the large YOLO.
    scores = torch.zeros_like(batch.scores)
    scores.view(-1)[torch.randperm(scores.numel(), generator=g)[:1000]] = 0.5
    nms = partial(survivors_after_counting, batch.boxes, scores, 0.25, 0.5, scores.numel())
    yield Case("nms in predict, 1,000 pass", 1000, nms)


def _both_ways(name: str, pool: Callable[..., torch.Tensor], *maps: torch.Tensor) -> Iterator[Case]:
    """The result that the backward pass starts from is made now, by the CPU's kernels."""
    leaves = [features.detach().requires_grad_() for features in maps]
    pooled = pool(*leaves)
    yield Case(f"{name}, forward", pooled.numel(), partial(pool, *maps))
    yield Case(
        f"{name}, backward", pooled.numel(), partial(torch.autograd.grad, pooled, leaves, pooled.detach())
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tests.cuda_emulator.counts", description=__doc__)
    parser.add_argument("--only", default="", metavar="WORD", help="only cases whose name contains this")
    parser.add_argument("--json", action="store_true", help="print the totals as JSON")
    options = parser.parse_args()
    chosen = [case for case in cases() if options.only in case.name]
    if not chosen:
        parser.error(f"--only: no case has {options.only!r} in its name")

    path = str(build_pydet(RACE))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        torch.ops.load_library(path)
    ops.box_iou(torch.zeros(0, 4), torch.zeros(0, 4))  # The device's first use has a launch of its own.
    counted = [(case, count(ctypes.CDLL(path), case.call)) for case in chosen]
    if options.json:
        print(
            json.dumps({case.name: {"outputs": case.outputs, **counts._asdict()} for case, counts in counted})
        )
    else:
        print("Sectors and atomics are for each output.\n")
        print(report.table([_row(case, counts) for case, counts in counted]))


def _row(case: Case, counts: Counts) -> dict[str, str]:
    each = [f"{total / case.outputs:.2f}" for total in counts[:4]]
    titles = (
        "Sectors read",
        "Written",
        "Of atomics",
        "Atomics",
        "Launches",
        "Serial barriers",
        "Serial accesses",
    )
    return {"Case": case.name} | dict(zip(titles, [*each, *map(str, counts[4:])], strict=True))


if __name__ == "__main__":
    main()
