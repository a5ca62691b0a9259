"""torchvision's Faster R-CNN with and without `pydet.patch_torchvision()`: a training step, and inference.

python -m benchmarks.faster_rcnn [--device cuda]
"""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any
from unittest import mock

import torch
import torchvision
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import pydet
from benchmarks import machine, options, timing

SIDE, IMAGES, OBJECTS, CLASSES = 320, 2, 8, 21
TOLERANCE = 0.01
LEAST_TURNS = 5

Targets = list[dict[str, Tensor]]


def build(device: torch.device, seed: int) -> tuple[FasterRCNN, list[Tensor], Targets]:
    """ResNet-18 with an FPN and the default heads, untrained, and a batch of noise with boxes on it."""
    torch.manual_seed(seed)
    backbone = resnet_fpn_backbone(
        backbone_name="resnet18", weights=None, norm_layer=nn.BatchNorm2d, trainable_layers=5
    )
    model = FasterRCNN(backbone, CLASSES, min_size=SIDE, max_size=SIDE).to(device)
    images, targets = list(torch.rand(IMAGES, 3, SIDE, SIDE).to(device)), []
    for _ in images:
        corner = torch.rand(OBJECTS, 2) * SIDE / 2
        boxes = torch.cat([corner, corner + SIDE * (0.05 + 0.45 * torch.rand(OBJECTS, 2))], 1)
        targets.append({"boxes": boxes.to(device), "labels": torch.randint(1, CLASSES, [OBJECTS]).to(device)})
    return model, images, targets


def training_step(model: FasterRCNN, images: list[Tensor], targets: Targets) -> timing.Call:
    optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9)  # so that all steps do the same work

    def step() -> list[Tensor]:
        torch.manual_seed(0)  # for the samplers
        optimizer.zero_grad()
        losses = list(model.train()(images, targets).values())
        sum(losses).backward()
        optimizer.step()
        return [*losses, *(parameter.grad for parameter in model.parameters())]

    return step


def inference(model: FasterRCNN, images: list[Tensor], _: Targets) -> timing.Call:
    return torch.no_grad()(lambda: model.eval()(images))


def largest_relative_error(ours: list[Tensor], theirs: list[Tensor]) -> float:
    """Over the losses and the parameters' gradients."""
    pairs = zip(ours, theirs, strict=True)
    return torch.stack([(a - b).norm() / b.norm().clamp(min=1e-12) for a, b in pairs]).max().item()


def share_unmatched(ours: list[dict[str, Tensor]], theirs: list[dict[str, Tensor]]) -> float:
    """Of the detections of both. Order does not count, since rounding can swap scores that nearly tie."""
    matched = []
    for a, b in zip(ours, theirs, strict=True):
        same = (a["boxes"][:, None] - b["boxes"]).abs().amax(2) < 0.01
        same &= ((a["scores"][:, None] - b["scores"]).abs() < 1e-4) & (a["labels"][:, None] == b["labels"])
        matched += [same.any(0), same.any(1)]
    return (~torch.cat(matched)).float().mean().item()  # NaN, which fails, if nothing was detected


CASES: dict[str, tuple[Callable[..., timing.Call], Callable[[Any, Any], float]]] = {
    "training step": (training_step, largest_relative_error),
    "inference": (inference, share_unmatched),
}


def difference(call: timing.Call, measure: Callable[[Any, Any], float]) -> float:
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        with mock.patch.object(torchvision.ops.boxes, "batched_nms", _nms_class_by_class):
            theirs = call()
        with pydet.patch_torchvision():
            return measure(call(), theirs)


def seconds(call: timing.Call, device: torch.device, budget: float) -> tuple[float, float]:
    """The medians patched and unpatched. They alternate call by call, so that drift reaches both alike."""
    synchronize = torch.get_device_module(device).synchronize

    def turn(patched: bool) -> float:
        with pydet.patch_torchvision() if patched else nullcontext():
            synchronize()
            start = time.perf_counter()
            call()
            synchronize()
            return time.perf_counter() - start

    ours, theirs = [], []
    while len(ours) < LEAST_TURNS or sum(ours) + sum(theirs) < 2 * budget:
        ours.append(turn(patched=True))
        theirs.append(turn(patched=False))
    return statistics.median(ours), statistics.median(theirs)


def _nms_class_by_class(boxes: Tensor, scores: Tensor, labels: Tensor, iou_threshold: float) -> Tensor:
    """torchvision's own leaves tied scores in any order, and so changes which proposals are sampled."""
    kept = torch.zeros_like(scores, dtype=torch.bool)
    for label in labels.unique():
        members = torch.where(labels == label)[0]
        kept[members[torchvision.ops.nms(boxes[members], scores[members], iou_threshold)]] = True
    ranking = scores.argsort(descending=True, stable=True)
    return ranking[kept[ranking]]


def main() -> None:
    parser = options.parser(__doc__.splitlines()[0])
    parser.add_argument("--threads", type=options.thread_count, default=machine.cores())
    given = parser.parse_args()
    device = given.device
    budget = given.budget or (1.5 if device.type == "cuda" else 15)
    torch.set_num_threads(given.threads)

    rows = []
    for name, (prepare, measure) in options.selected(CASES.items(), given.only):
        call = prepare(*build(device, given.seed))
        error = difference(call, measure)
        if not error <= TOLERANCE:
            raise SystemExit(f"{name}: the patched results differ by {error:.2g}, more than {TOLERANCE}")
        ours, theirs = seconds(call, device, budget)
        rows.append({"case": name, "patched": ours, "unpatched": theirs, "difference": error})

    print("| Case | Patched, ms | Unpatched, ms | Speed-up | Difference |\n|---|---:|---:|---:|---:|")
    for name, ours, theirs, error in (row.values() for row in rows):
        print(f"| {name} | {1000 * ours:.1f} | {1000 * theirs:.1f} | {theirs / ours:.2f}x | {error:.0e} |")
    setting = {
        "side": SIDE,
        "images": IMAGES,
        "classes": CLASSES,
        "threads": given.threads,
        "seed": given.seed,
    }
    report = {"machine": machine.describe(device), "setting": setting, "seconds": rows}
    (given.out / f"faster-rcnn-{device.type}.json").write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
