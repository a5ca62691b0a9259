"""Prints, as JSON, by how many MiB several large calls raise this process's peak memory. Linux only."""

import json
from pathlib import Path

import torch

from pydet import ops

from . import inputs


def peak_mib():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def growth_over_repeated_calls():
    """Lists cross the stable ABI as objects on the heap, which the callee must free, with their tensors."""
    rois = inputs.floats([[0, 0, 0, 3, 3]])

    def repeat(times):
        for _ in range(times):
            levels = [torch.ones(1, 1, 2, 2, requires_grad=True) for _ in range(4)]
            ops.multiscale_roi_align(levels, rois, 1, [1, 2, 4, 8]).backward()
        return peak_mib()

    warm = repeat(500)
    return repeat(10_000) - warm


def main():
    g = inputs.rng()
    boxes, scores = inputs.scattered(100_000, g, canvas=10_000), torch.rand(100_000, generator=g)
    features, huge = torch.ones(1, 8, 64, 64), inputs.floats([[0, 0, 0, 1e6, 1e6]])
    turned = inputs.rotated(100_000, g)
    predictions = (
        boxes[None, :1000],
        torch.zeros(1, 1000).long(),
        boxes[:, :2],
        boxes[None],
        scores[None, :, None],
    )
    # The peak never falls, so the call that needs most comes last.
    calls = {
        "roi_align": lambda: ops.roi_align(features, huge, 7),
        "match_anchors": lambda: ops.match_anchors(boxes[:5000], boxes, 0.7, 0.3, True),
        "assign_atss": lambda: ops.assign_atss(boxes[None, :1000], boxes, [len(boxes)]),
        "assign_task_aligned": lambda: ops.assign_task_aligned(*predictions),
        "nms": lambda: ops.nms(boxes, scores, 0.5),
        "soft_nms": lambda: ops.soft_nms(boxes[:10_000], scores[:10_000]),
        "rotated nms": lambda: ops.nms(turned, scores, 0.5, "cxcywhr"),
        "box_iou": lambda: ops.box_iou(boxes[:100], boxes),
    }
    growth = {"repeated calls": growth_over_repeated_calls()}
    start = peak_mib()
    for name, call in calls.items():
        call()
        growth[name] = peak_mib() - start
    print(json.dumps(growth))


if __name__ == "__main__":
    main()
