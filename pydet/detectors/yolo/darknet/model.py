"""A detector read from darknet's files."""

import math
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from pydet import ops
from pydet.data.resizing import InputFormat
from pydet.data.text import read_class_names
from pydet.detectors.base import Detector
from pydet.detectors.yolo.darknet.architecture import Architecture, read_architecture
from pydet.detectors.yolo.darknet.network import Network
from pydet.detectors.yolo.darknet.weights import load_weights
from pydet.errors import InputError
from pydet.structures import Detections


class DarknetYOLO(Detector):
    """YOLOv2, v3 or v4, or a tiny or mobile variant, as its cfg describes it."""

    def __init__(self, architecture: Architecture, classes: Sequence[str]) -> None:
        image, layers, heads = architecture.image, architecture.layers, architecture.heads
        stride = math.lcm(*(math.ceil(layer.shape.stride) for layer in layers))
        super().__init__(classes, InputFormat(image.grid, image.channels, stride, architecture.letterbox))
        self.heads = tuple(heads.values())
        self.network = Network(
            [layer.module for layer in layers], [layer.sources for layer in layers], outputs=list(heads)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        """Maps images [B,C,H,W] in 0 to 1 to the input of each [yolo] or [region] layer, undecoded."""
        return self.network(images)

    def decode(self, outputs: Sequence[Tensor], input_size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """Every candidate of every head: xyxy boxes [B,N,4] in input pixels, and scores [B,N,C]."""
        decoded = [head.decode(raw, input_size) for head, raw in zip(self.heads, outputs, strict=True)]
        boxes, scores = zip(*decoded, strict=True)
        return torch.cat(boxes, dim=1), torch.cat(scores, dim=1)

    def detect(self, images: Tensor, *, conf: float, iou: float, max_det: int) -> list[Detections]:
        boxes, scores = self.decode(self(images), (images.shape[2], images.shape[3]))
        max_det = min(max_det, scores[0].numel())
        indices, labels, counts = ops.nms_padded(boxes, scores, iou, score_threshold=conf, max_det=max_det)
        found = []
        for image, count in enumerate(counts.tolist()):
            index, label = indices[image, :count], labels[image, :count]
            found.append(Detections(boxes[image, index], scores[image, index, label], label, self.classes))
        return found


def load_darknet(cfg: Path, weights: Path | None = None, names: Path | None = None) -> DarknetYOLO:
    """Reads a model in evaluation mode. Files that are not given are looked for beside the cfg."""
    # Nothing is allocated until the weights' length has confirmed the sizes in the cfg.
    with torch.device("meta"):
        architecture = read_architecture(cfg)

    weights = weights or _beside(cfg, ".weights")
    if weights is None:
        raise InputError(f"{cfg}: no {cfg.stem}.weights beside it; name the file with --weights or weights=")
    load_weights(architecture, weights)

    count = next(iter(architecture.heads.values())).class_count
    names = names or _beside(cfg, ".names")
    classes = read_class_names(names) if names else [str(label) for label in range(count)]
    if len(classes) != count:
        raise InputError(f"{names}: has {len(classes)} names, one a line, but {cfg.name} has {count} classes")

    return DarknetYOLO(architecture, classes).eval()


def _beside(cfg: Path, suffix: str) -> Path | None:
    """The file with the cfg's own stem, or else the only one in its folder that no other cfg claims."""
    if cfg.with_suffix(suffix).exists():
        return cfg.with_suffix(suffix)
    unclaimed = sorted(
        path
        for path in cfg.parent.iterdir()
        if path.suffix.lower() == suffix
        and not path.name.startswith(".")
        and (path.stem == cfg.stem or not path.with_suffix(".cfg").exists())
    )
    if len(unclaimed) > 1:
        listed, option = ", ".join(path.name for path in unclaimed), suffix[1:]
        raise InputError(f"{cfg}: {listed} are all beside it; choose one with --{option} or {option}=")
    return unclaimed[0] if unclaimed else None
