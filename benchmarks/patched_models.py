"""Training steps and inference of torchvision's and transformers' detectors, with and without the patch.

python -m benchmarks.patched_models [--device cuda]
"""

from __future__ import annotations

import json
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch import Tensor, nn

import pydet
from benchmarks import machine, options, timing, transformers_models
from pydet import ops

SIDE, IMAGES, CLASSES = 224, 2, 80
MATCHER_IMAGES, QUERIES = 16, 300
TOLERANCE = 1e-4
LEAST_TURNS = 5


class Case(NamedTuple):
    patch: str  # the name of pydet's function
    prepare: Callable[[int, torch.device], timing.Call]  # The call gives a list of tensors to compare.
    objects: int


def scene(objects: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """One image's boxes as "cxcywh", in parts of its side, and their labels."""
    sides = 0.04 + 0.4 * torch.rand(objects, 1) ** 2 * (0.5 + torch.rand(objects, 2))
    centres = sides / 2 + (1 - sides) * torch.rand(objects, 2)
    return torch.cat([centres, sides], 1).to(device), torch.randint(1, CLASSES, [objects]).to(device)


def training_step(model: nn.Module, losses: Callable[[], list[Tensor]]) -> timing.Call:
    optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9)  # so that all steps do the same work

    def step() -> list[Tensor]:
        torch.manual_seed(0)  # for dropout and denoising
        optimizer.zero_grad()
        terms = losses()
        sum(terms).backward()
        optimizer.step()
        return terms

    return step


def of_torchvision(name: str, objects: int, device: torch.device, loss_alone: bool = False) -> timing.Call:
    """RetinaNet and FCOS have a ResNet-18 FPN and the default heads, 256 channels wide."""
    from torchvision.models import detection
    from torchvision.ops.feature_pyramid_network import LastLevelP6P7

    if name == "SSDlite":
        model = detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=CLASSES)
    else:
        backbone = detection.backbone_utils.resnet_fpn_backbone(
            backbone_name="resnet18",
            weights=None,
            norm_layer=nn.BatchNorm2d,
            trainable_layers=5,
            returned_layers=[2, 3, 4],
            extra_blocks=LastLevelP6P7(256, 256),
        )
        model = getattr(detection, name)(backbone, CLASSES, min_size=SIDE, max_size=SIDE)
    images = list(torch.rand(IMAGES, 3, SIDE, SIDE).to(device))
    targets = [
        {"boxes": SIDE * ops.box_convert(boxes, "cxcywh", "xyxy"), "labels": labels}
        for boxes, labels in (scene(objects, device) for _ in images)
    ]
    model.to(device).train()
    if not loss_alone:
        return training_step(model, lambda: list(model(images, targets).values()))
    with torch.no_grad(), mock.patch.object(model, "compute_loss") as compute_loss:
        model(images, targets)
    arguments = compute_loss.call_args.args
    head_outputs = nn.ParameterDict(arguments[1])

    def loss_and_gradient() -> list[Tensor]:
        head_outputs.zero_grad()
        terms = list(model.compute_loss(arguments[0], head_outputs, *arguments[2:]).values())
        sum(terms).backward()
        return terms

    return loss_and_gradient


def of_transformers(
    name: str, objects: int, device: torch.device, size: tuple[int, int] = (SIDE, SIDE), images: int = IMAGES
) -> timing.Call:
    """With no objects it is inference, and otherwise a step with a loss on each layer of the decoder."""
    model, pixels = (
        transformers_models.build(name, CLASSES).to(device),
        torch.rand(images, 3, *size).to(device),
    )
    if objects:
        labels = _labels(images, objects, device)
        return training_step(model.train(), lambda: [model(pixel_values=pixels, labels=labels).loss])
    return torch.no_grad()(lambda: [transformers_models.infer(model.eval(), pixels).square().mean()])


def rt_detr_matcher(objects: int, device: torch.device) -> timing.Call:
    from transformers import RTDetrConfig
    from transformers.loss.loss_rt_detr import RTDetrHungarianMatcher

    matcher, labels = RTDetrHungarianMatcher(RTDetrConfig()), _labels(MATCHER_IMAGES, objects, device)
    outputs = {
        "logits": (torch.randn(MATCHER_IMAGES, QUERIES, CLASSES) - 4).to(device),
        "pred_boxes": torch.stack([scene(QUERIES, device)[0] for _ in labels]),
    }
    return lambda: [side for image in matcher(outputs, labels) for side in image]


def _labels(images: int, objects: int, device: torch.device) -> list[dict[str, Tensor]]:
    return [dict(zip(["boxes", "class_labels"], scene(objects, device), strict=True)) for _ in range(images)]


CASES = {
    "RetinaNet step": Case("patch_torchvision", partial(of_torchvision, "RetinaNet"), 50),
    "RetinaNet loss": Case("patch_torchvision", partial(of_torchvision, "RetinaNet", loss_alone=True), 50),
    "FCOS step": Case("patch_torchvision", partial(of_torchvision, "FCOS"), 50),
    "FCOS loss": Case("patch_torchvision", partial(of_torchvision, "FCOS", loss_alone=True), 50),
    "SSDlite step": Case("patch_torchvision", partial(of_torchvision, "SSDlite"), 50),
    "DETR step": Case("patch_transformers", partial(of_transformers, "Detr"), 50),
    "RT-DETR step": Case("patch_transformers", partial(of_transformers, "RTDetr"), 50),
    **{
        f"{title} {'step' if objects else 'inference'} at {size[0]} x {size[1]}": Case(
            "patch_transformers", partial(of_transformers, name, size=size, images=1), objects
        )
        for title, name, size, objects in [
            ("Deformable DETR", "DeformableDetr", (480, 640), 10),
            ("Deformable DETR", "DeformableDetr", (480, 640), 0),
            ("RT-DETR", "RTDetr", (480, 640), 0),
            ("D-FINE", "DFine", (480, 640), 0),
            ("RF-DETR", "RfDetr", (560, 560), 0),
            ("Mask2Former", "Mask2Former", (480, 640), 0),
            ("Grounding DINO", "GroundingDino", (480, 640), 0),
        ]
    },
    "RT-DETR matcher, crowded": Case("patch_transformers", rt_detr_matcher, 100),
    "RT-DETR matcher, sparse": Case("patch_transformers", rt_detr_matcher, 10),
}


def difference(ours: list[Tensor], theirs: list[Tensor]) -> float:
    """The largest among the losses, as a part of each. An index that differs counts as 1."""
    errors = [
        (a - b).abs() / b.abs() if a.is_floating_point() else (a != b).any().float()
        for a, b in zip(ours, theirs, strict=True)
    ]
    return torch.stack(errors).max().item()


def measure(
    call: timing.Call, patch: Callable[[], Any], device: torch.device, budget: float
) -> dict[str, float]:
    """The medians patched and unpatched. They alternate call by call, so that drift reaches both alike."""
    synchronize = torch.get_device_module(device).synchronize

    def turn(context: Callable[[], Any]) -> tuple[float, list[Tensor]]:
        with context():
            synchronize()
            start = time.perf_counter()
            results = call()
            synchronize()
            return time.perf_counter() - start, results

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        error = difference(turn(patch)[1], turn(nullcontext)[1])
    if not error <= TOLERANCE:
        raise SystemExit(f"the patched results differ by {error:.2g}, more than {TOLERANCE}")
    ours, theirs = [], []
    while len(ours) < LEAST_TURNS or sum(ours) + sum(theirs) < 2 * budget:
        ours.append(turn(patch)[0])
        theirs.append(turn(nullcontext)[0])
    return {"patched": statistics.median(ours), "unpatched": statistics.median(theirs), "difference": error}


def main() -> None:
    parser = options.parser(__doc__.splitlines()[0])
    parser.add_argument("--threads", type=options.thread_count, default=1)
    given = parser.parse_args()
    torch.set_num_threads(given.threads)

    rows = []
    print("| Case | Objects | Patched, ms | Unpatched, ms | Speed-up | Difference |\n|---|" + "---:|" * 5)
    for name, case in options.selected(CASES.items(), given.only):
        torch.manual_seed(given.seed)
        call = case.prepare(case.objects, given.device)
        row = measure(call, getattr(pydet, case.patch), given.device, given.budget or 0.3)
        rows.append({"case": name, "objects": case.objects, **row})
        ours, theirs, error = row.values()
        times = f"{1000 * ours:.1f} | {1000 * theirs:.1f} | {theirs / ours:.2f}x"
        print(f"| {name} | {case.objects} | {times} | {error:.0e} |", flush=True)

    setting = {
        "side": SIDE,
        "images": IMAGES,
        "classes": CLASSES,
        "threads": given.threads,
        "seed": given.seed,
    }
    report = {"machine": machine.describe(given.device), "setting": setting, "seconds": rows}
    (given.out / f"patched-models-{given.device.type}.json").write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
