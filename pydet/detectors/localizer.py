"""Classification with localisation: one vector (Pc, bx, by, bw, bh, classes) for a whole picture.

Pc is the objectness: the probability that the picture shows an object.
"""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pydet import ops
from pydet.data.dataset import Dataset
from pydet.data.training_set import TrainingSet
from pydet.detectors.base import Detector
from pydet.detectors.class_layers import ClassRows
from pydet.detectors.presets import BackboneSettings, choose_settings, require
from pydet.detectors.stages import Stage
from pydet.nn import ConvBlock
from pydet.nn.backbone import Pretrained
from pydet.nn.blocks import DenseHead
from pydet.nn.constants import constant
from pydet.nn.losses import Mean
from pydet.nn.pyramid import FeaturePyramid, cell_centres
from pydet.structures import Detections, Sample, Targets
from pydet.transforms.augmentation import Augmentation, Draw
from pydet.transforms.cutouts import background_box
from pydet.transforms.resizing import InputFormat

_BOX_WEIGHT = 5.0
_SURE_FROM_PC = 0.5


@dataclass(frozen=True)
class Settings(BackboneSettings):
    """docs/detectors/localizer.md describes each."""

    backbone: str | nn.Module = "mobilenetv3_large_100.ra_in1k"
    frozen_stride: int = 8
    size: int = 224
    strides: tuple[int, ...] = (16, 32)
    width: int = 96
    classic: bool = False
    backgrounds: float = 0.1
    zoom: float = 1.3
    flip: float = 0.5
    batch: int = 8
    epochs: int = 40

    def __post_init__(self) -> None:
        require(self, width=(1, 4096), backgrounds=(0, 1))


PRESETS = {
    "default": Settings(),
    "large": Settings(backbone="resnet50.a1_in1k", size=384, width=256, batch=32, epochs=60),
    "paper": Settings(backbone="resnet18.a1_in1k", strides=(32,), classic=True),
}


class Localizer(Detector):
    """Finds the one object in a picture, or that there is none. Of several, it learns the largest.

    Args:
        preset: "default" trains well on a CPU, "large" is for GPUs, and "paper" has the classic dense head.
        pretrained: True for the backbone's published weights, a file that holds them, or False.
        changes: Any of `Settings`.
    """

    kind = "localizer"
    settings: Settings
    networks = ("features.forward",)

    def __init__(
        self,
        classes: Sequence[str],
        preset: str = "default",
        *,
        pretrained: Pretrained = True,
        **changes: Any,
    ) -> None:
        settings = choose_settings(PRESETS, preset, pretrained, changes)
        super().__init__(classes, InputFormat((1, 1), antialias=True).resized(settings.size))
        self.settings = settings
        self.features = FeaturePyramid(
            settings.build_backbone(settings.strides, settings.size, pretrained), settings.width, 1
        )
        width, count = settings.width, len(classes)
        self.head = DenseHead(width, 7, 5 + count) if settings.classic else _VotingHead(width, count)

    def forward(self, images: Tensor) -> Tensor:
        """[B, 5 + C]: the logit of Pc, the box as fractions of the image, and the class logits."""
        y = self.head(self.features(images)[0])
        return torch.cat([y[:, :1], y[:, 1:5].sigmoid(), y[:, 5:]], dim=1) if self.settings.classic else y

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """One box. The likeliest class has Pc as its score, and the others 0."""
        y = self(images).float()
        boxes = ops.box_convert(y[:, 1:5], "cxcywh", "xyxy") * _extent(images)
        is_likeliest = y[:, 5:].argmax(dim=1, keepdim=True) == torch.arange(
            len(self.classes), device=y.device
        )
        return boxes.unsqueeze(1), (y[:, :1].sigmoid() * is_likeliest).unsqueeze(1)

    def loss_terms(self, images: Tensor, targets: Targets) -> dict[str, Mean]:
        """L = CE(Pc, [object]) + [object] (5 |b - b*| + CE(classes)). The classic form squares b - b*."""
        y, pictures = self(images).float(), torch.arange(len(images), device=images.device)
        largest = ops.box_area(targets.boxes).argmax(dim=1)
        labels = targets.labels[pictures, largest]
        has_object = labels >= 0
        known = has_object | (ops.box_area(targets.ignored) == 0).all(dim=1)

        error = y[:, 1:5] - ops.box_convert(
            targets.boxes[pictures, largest] / _extent(images), "xyxy", "cxcywh"
        )
        distance = (error.square() if self.settings.classic else error.abs()).sum(dim=1)
        pc = F.binary_cross_entropy_with_logits(y[:, 0], has_object.float(), known.float(), reduction="sum")
        return {
            "object": Mean(pc, len(images)),
            "box": Mean(_BOX_WEIGHT * (distance * has_object).sum(), has_object.sum()),
            "class": Mean(
                F.cross_entropy(y[:, 5:], labels, ignore_index=-1, reduction="sum"), has_object.sum()
            ),
        }

    def adapt_to(self, data: Dataset) -> None:
        if several := sum(int((~sample.ignored).sum()) > 1 for sample in data):
            warnings.warn(
                f"{several} pictures have several objects; a localizer learns the largest", stacklevel=3
            )

    def stages(self) -> list[Stage]:
        settings = self.settings
        augmentation = Augmentation(self.input_format, self.classes, zoom=settings.zoom, flip=settings.flip)
        examples = _Examples(augmentation, settings.backgrounds)
        return [settings.gradient_stage(examples, self.loss_terms)]

    def class_layers(self) -> dict[str, ClassRows]:
        if self.settings.classic:
            return {"head.4": ClassRows("softmax", before=5)}
        return {"head.classifier": ClassRows("softmax", before=1)}

    def measure(self, sample: Sample, found: Detections) -> dict[str, list[float]]:
        """The mean IoU on pictures with one object, and how many of those with none have a Pc below 0.5."""
        if len(sample.boxes) == 0:
            return {"empty_rejected": [float(not (found.scores >= _SURE_FROM_PC).any())]}
        if len(sample.boxes) == 1 and not sample.ignored.any():
            return {"mean_iou": [float(ops.box_iou(sample.boxes, found.boxes).sum())]}
        return {}

    def fitness(self, figures: Mapping[str, float]) -> float:
        return (figures["ap"] + figures.get("mean_iou", 0)) / 2


class _VotingHead(nn.Module):
    """Each cell gives the whole vector, with the box's edges counted from itself, and a softmax weighs them.

    What is learnt in one place then holds in every place, so a few pictures are enough.
    """

    def __init__(self, channels: int, class_count: int) -> None:
        super().__init__()
        self.hidden = ConvBlock(channels, channels, 3, padding=1, activation=F.relu)
        self.voters = nn.Conv2d(channels, 4, 1)
        self.edges = nn.Conv2d(channels, 4, 1)
        self.classifier = nn.Linear(channels, 1 + class_count)
        for layer in self.voters, self.edges:
            nn.init.normal_(layer.weight, std=0.01)

    def forward(self, features: Tensor) -> Tensor:
        features = self.hidden(features)
        weights = self.voters(features).flatten(2).float().softmax(dim=2)  # [B,4,cells], for x1, y1, x2, y2
        votes = cell_centres(features).T.repeat(2, 1) + self.edges(features).flatten(2) / 4
        start = constant([-0.1, -0.1, 0.1, 0.1], votes)
        box = ops.box_convert((weights * votes).sum(dim=2) + start, "xyxy", "cxcywh")
        logits = self.classifier(
            (features.flatten(2) * weights.mean(dim=1, keepdim=True)).sum(dim=2).to(features)
        )
        return torch.cat([logits[:, :1], box, logits[:, 1:]], dim=1)


@dataclass(frozen=True)
class _Examples:
    """Some examples are a part of a picture without objects, as many datasets have no empty pictures."""

    augmentation: Augmentation
    backgrounds: float

    def __call__(self, data: TrainingSet, draw: Draw) -> list[Sample]:
        sample = data.decoded(draw.picture, self.augmentation.max_side)
        if draw.rng.random() < self.backgrounds and (box := background_box(sample, draw.rng)) is not None:
            sample = Sample(sample.image.crop(box))
        return [self.augmentation.apply([sample], draw.rng)]


def _extent(images: Tensor) -> Tensor:
    return constant([images.shape[3], images.shape[2]] * 2, images.new_empty(0, dtype=torch.float32))
