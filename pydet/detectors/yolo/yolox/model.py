"""YOLOX as one of pydet's YOLOs: the published network, with pydet's assignment and loss."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from pydet.data.dataset import Dataset
from pydet.detectors.class_layers import ClassRows
from pydet.detectors.presets import choose_settings, require
from pydet.detectors.sizing import SelfSizing
from pydet.detectors.stages import GradientStage, Stage
from pydet.detectors.yolo.decoding import Head
from pydet.detectors.yolo.grid_detector import GridDetector, InputSettings
from pydet.detectors.yolo.yolox.network import STRIDES, Network, Scale
from pydet.transforms.resizing import InputFormat

_LOWEST_LR, _HIGHEST_LR, _LR_FOR_ONE_OBJECT = 1e-4, 1e-3, 1.5e-5
_WORK_OF_THE_SMALL_YOLO = 400  # Nano, with 512, takes about 1.3 times as long.


@dataclass(frozen=True)
class Settings(InputSettings):
    """docs/detectors/yolo.md describes each."""

    size: int = 416
    width: int = 16
    depth: int = 1
    depthwise: bool = True
    frozen_stride: int = 4
    frozen_norm: bool = True
    batch: int = 4
    lr: float = 0.0
    backbone_lr: float = 0.5
    class_lr: float = 10.0
    epochs: int = 30

    def __post_init__(self) -> None:
        require(self, width=(1, 1024), depth=(1, 16), class_lr=(0, 1000))
        self.check_input(STRIDES[-1])

    def input_format(self) -> InputFormat:
        return InputFormat((1, 1), stride=STRIDES[-1], letterbox=True, antialias=True).resized(self.size)


class YOLOX(SelfSizing, GridDetector):
    """It has no anchors. In cells, a box has the centre (cx + tx, cy + ty) and the size (exp(tw), exp(th)).

    `pydet.load` makes one from published weights, or from a file that YOLOX's own code trained.
    """

    kind = "yolox"
    settings: Settings
    network: Network
    _lr_for_the_data = _LOWEST_LR

    def __init__(self, classes: Sequence[str], **changes: Any) -> None:
        settings = choose_settings({"nano": Settings()}, "nano", True, changes)
        super().__init__(classes, settings.input_format())
        self.settings = settings
        self.network = Network(Scale(settings.width, settings.depth, settings.depthwise), len(classes))
        self.network.to(memory_format=torch.channels_last)
        self.network.backbone[: max(0, settings.frozen_stride.bit_length() - 1)].requires_grad_(False)
        self.relative_cost = settings.width**2 * (1 + settings.depth) / _WORK_OF_THE_SMALL_YOLO
        self.close_input()
        self.train()

    @classmethod
    def from_config(cls, classes: Sequence[str], config: Mapping[str, Any]) -> "YOLOX":
        return cls(classes, **config)

    def train(self, mode: bool = True) -> "YOLOX":
        super().train(mode)
        for norm in self.modules():
            if isinstance(norm, torch.nn.BatchNorm2d):
                norm.training &= norm.weight.requires_grad and not self.settings.frozen_norm
        return self

    @property
    def heads(self) -> list[Head]:
        return [Head(((stride, stride),), len(self.classes), centre_range=math.inf) for stride in STRIDES]

    def class_layers(self) -> dict[str, ClassRows]:
        return {f"network.heads.{level}.classes": ClassRows("sigmoid") for level in range(len(STRIDES))}

    def adapt_to(self, data: Dataset) -> None:
        """Few objects cannot replace what large steps would make it forget of COCO."""
        objects = sum(int((~sample.ignored).sum()) for sample in data)
        self._lr_for_the_data = min(max(_LR_FOR_ONE_OBJECT * math.sqrt(objects), _LOWEST_LR), _HIGHEST_LR)

    def stages(self) -> list[Stage]:
        settings = self.settings
        return [
            GradientStage(
                "network",
                settings.augmentation(self.input_format, self.classes),
                self.loss_terms,
                settings.batch,
                settings.lr or self._lr_for_the_data,
                settings.epochs,
                backbone_lr=settings.backbone_lr,
                rates=dict.fromkeys(self.class_layers(), settings.class_lr),
            )
        ]
