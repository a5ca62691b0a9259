"""YOLO on a timm backbone: the classic single grid, and the several scales that train best."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from pydet.data.training_set import TrainingSet
from pydet.detectors.class_layers import ClassRows
from pydet.detectors.presets import BackboneSettings, choose_settings, require
from pydet.detectors.sizing import SelfSizing
from pydet.detectors.stages import Budget, FitStage, Stage
from pydet.detectors.yolo.anchors import cluster_anchors
from pydet.detectors.yolo.decoding import DistributionHead, Head
from pydet.detectors.yolo.grid_detector import GridDetector, InputSettings
from pydet.detectors.yolo.losses import classic_loss
from pydet.detectors.yolo.network import Network
from pydet.errors import InputError
from pydet.nn.backbone import Pretrained
from pydet.nn.losses import Mean
from pydet.structures import Targets
from pydet.transforms.resizing import MAX_INPUT_SIDE, InputFormat

_CENTRE_RANGE = 4.0  # In cells: enough for each of the 3 x 3 cells around an object to point at it.
_CELLS_IN_FIRST_ANCHORS = 4


@dataclass(frozen=True)
class Settings(InputSettings, BackboneSettings):
    """docs/detectors/yolo.md describes each."""

    strides: tuple[int, ...] = (8, 16, 32)
    anchors: int = 1
    bins: int = 16
    width: int = 48
    depth: int = 1
    classic: bool = False
    lr: float = 3e-3
    backbone_lr: float = 0.15
    epochs: int = 50

    def __post_init__(self) -> None:
        require(self, anchors=(1, 32), width=(1, 4096), depth=(0, 16))
        if self.classic and len(self.strides) != 1:
            raise InputError(f"the classic form has a single grid, but strides is {list(self.strides)}")
        if self.bins:
            require(self, bins=(4, MAX_INPUT_SIDE))
            if self.classic or self.anchors != 1:
                raise InputError(
                    "bins is for an anchor-free head, so it cannot go with classic or several anchors"
                )
        self.check_input(max((1, *self.strides)))

    def input_format(self) -> InputFormat:
        coarsest = max((1, *self.strides))
        return InputFormat((coarsest, coarsest), stride=coarsest, antialias=True).resized(self.size)


PRESETS = {
    "default": Settings(),
    "small": Settings(),
    "large": Settings(
        backbone="resnet50.a1_in1k",
        size=640,
        width=192,
        depth=2,
        zoom=1.6,
        mosaic=0.8,
        batch=16,
        lr=1e-3,
        epochs=100,
    ),
    "paper": Settings(
        backbone="resnet18.a1_in1k",
        size=416,
        strides=(32,),
        anchors=5,
        bins=0,
        width=256,
        classic=True,
        mosaic=0.0,
        zoom=1.2,
        batch=8,
        lr=1e-3,
    ),
}


class YOLO(SelfSizing, GridDetector):
    """One pass of a network gives a box, its objectness and its class for each grid cell, or each anchor.

    Args:
        preset: "small" trains well on a CPU, "large" is for GPUs, and "paper" is the classic form. "default"
            is "small" until `train` fits its input to the objects.
        pretrained: True for the backbone's published weights, a file that holds them, or False.
        changes: Any of `Settings`.
    """

    kind = "yolo"
    settings: Settings
    network: Network
    anchors: Tensor

    def __init__(
        self,
        classes: Sequence[str],
        preset: str = "default",
        *,
        pretrained: Pretrained = True,
        **changes: Any,
    ) -> None:
        if changes.get("classic") or changes.get("anchors", 1) != 1:
            changes = {"bins": 0} | changes
        settings = choose_settings(PRESETS, preset, pretrained, changes)
        super().__init__(classes, settings.input_format())
        self.settings = settings
        backbone = settings.build_backbone(settings.strides, settings.size, pretrained)
        self.network = Network(
            backbone, settings.width, settings.depth, settings.anchors, len(classes), settings.bins
        )
        self.network.to(memory_format=torch.channels_last)
        self.register_buffer("anchors", _first_anchors(settings))
        self.leave_open(preset, changes)

    @property
    def heads(self) -> list[Head]:
        if self.settings.classic:
            return [Head(self.anchors[0], len(self.classes), exclusive_classes=True)]
        if bins := self.settings.bins:
            # Any of the cells around an object can point at it, as with anchors.
            return [
                DistributionHead(anchors, len(self.classes), centre_range=_CENTRE_RANGE, bins=bins)
                for anchors in self.anchors
            ]
        return [Head(anchors, len(self.classes), centre_range=_CENTRE_RANGE) for anchors in self.anchors]

    def loss_terms(self, images: Tensor, targets: Targets) -> dict[str, Mean]:
        if not self.settings.classic:
            return super().loss_terms(images, targets)
        outputs = self(images)
        return classic_loss(self.grids(outputs, images)[0], outputs[0], targets)

    def class_layers(self) -> dict[str, ClassRows]:
        predictors = (f"network.heads.{level}.{self.settings.depth}" for level in range(len(self.heads)))
        return {name: head.class_rows for name, head in zip(predictors, self.heads, strict=True)}

    def stages(self) -> list[Stage]:
        settings = self.settings
        steps = settings.gradient_stage(
            settings.augmentation(self.input_format, self.classes), self.loss_terms
        )
        return [steps] if settings.bins else [FitStage("anchors", self._fit_anchors), steps]

    def _fit_anchors(self, data: TrainingSet, budget: Budget) -> None:
        """A network that has already learnt its offsets keeps the anchors that they start from."""
        if torch.equal(self.anchors.cpu(), _first_anchors(self.settings)):
            sizes = data.measurements.in_input(self.input_format, self.settings.tile)
            anchors = cluster_anchors(sizes, self.anchors[..., 0].numel(), budget.seed)
            self.anchors.copy_(anchors.view_as(self.anchors))


def _first_anchors(settings: Settings) -> Tensor:
    """[grids, anchors, 2]: squares of four cells and up, for a model that has seen no data."""
    octave = 2 ** (torch.arange(settings.anchors) / settings.anchors)
    sides = _CELLS_IN_FIRST_ANCHORS * torch.tensor(settings.strides).unsqueeze(1) * octave
    return torch.stack([sides, sides], dim=2)
