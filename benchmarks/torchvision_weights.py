"""pydet's ResNet-50 FPN Faster R-CNN beside torchvision's, with the same weights, at 800 pixels on the CPU.

python -m benchmarks.torchvision_weights picture.jpg [--weights FILE]

Without a file, both get random weights under which they report 100 detections.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor, nn
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops import FrozenBatchNorm2d

import pydet
from benchmarks import machine, report, timing
from benchmarks.options import thread_count
from pydet import ops
from pydet.media.images import read_image
from pydet.transforms.augmentation import to_pixels

TORCHVISION_LIMITS = {"conf": 0.05, "iou": 0.5, "max_det": 100}


def torchvision_model(slots: int, eps: float) -> FasterRCNN:
    """As torchvision builds it for trained weights, with frozen norms."""
    backbone = resnet_fpn_backbone(
        backbone_name="resnet50", weights=None, norm_layer=lambda channels: FrozenBatchNorm2d(channels, eps)
    )
    return FasterRCNN(backbone, num_classes=slots).eval()


@torch.no_grad()
def randomise(model: FasterRCNN) -> None:
    """Keeps the features near unit size, and spreads the scores so that rounding seldom reorders them."""
    for name, norm in model.named_modules():
        if isinstance(norm, FrozenBatchNorm2d):
            norm.weight.uniform_(0.5, 1.5).mul_(0.3 if name.endswith("bn3") else 1)
            norm.running_var.uniform_(0.5, 1.5)
            norm.running_mean.normal_(0, 0.1)
            norm.bias.normal_(0, 0.1)
    nn.init.normal_(model.roi_heads.box_predictor.cls_score.weight, std=0.1)


def differences(ours: pydet.Detections, theirs: dict[str, Tensor]) -> tuple[int, float, float]:
    """How many detections the two share, and among those the largest differences in pixels and in score."""
    overlap, nearest = (
        ops.box_iou(ours.boxes, theirs["boxes"]) * (ours.labels[:, None] + 1 == theirs["labels"])
    ).max(1)
    shared = overlap > 0.9
    boxes = (ours.boxes - theirs["boxes"][nearest])[shared].abs().max()
    return (
        int(shared.sum()),
        float(boxes),
        float((ours.scores - theirs["scores"][nearest])[shared].abs().max()),
    )


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("picture", type=Path)
    parser.add_argument("--weights", type=Path, help="the published COCO state dict")
    parser.add_argument("--threads", type=thread_count, default=1)
    parser.add_argument("--budget", type=float, default=20, metavar="SECONDS", help="time for each model")
    options = parser.parse_args(arguments)
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)

    theirs = torchvision_model(91, eps=0.0)
    if options.weights:
        theirs.load_state_dict(torch.load(options.weights, weights_only=True))
    else:
        randomise(theirs)
    with TemporaryDirectory() as folder:
        torch.save(theirs.state_dict(), Path(folder, "weights.pth"))
        Path(folder, "slots.txt").write_text("\n".join(map(str, range(1, 91))))  # so that no slot is hidden
        ours = pydet.load(Path(folder, "weights.pth"), names=Path(folder, "slots.txt")).optimize()

    image = read_image(options.picture)
    calls = [
        torch.inference_mode()(lambda: theirs([to_pixels(image)])[0]),
        lambda: ours.predict(image, **TORCHVISION_LIMITS)[0],
    ]
    expected, found = (call() for call in calls)
    shared, pixels, score = differences(found, expected)
    slow, fast = timing.medians(calls, torch.device("cpu"), options.budget)
    row = {
        "torchvision, ms": report.milliseconds(slow),
        "pydet, ms": report.milliseconds(fast),
        "Times as fast": report.number(slow / fast),
        "Same detections": f"{shared} of {len(expected['boxes'])}",
        "Largest difference": f"{pixels:.1e} px, {score:.1e} in score",
    }
    print(report.heading(machine.describe(torch.device("cpu"))), report.table([row]), sep="\n\n")


if __name__ == "__main__":
    main()
