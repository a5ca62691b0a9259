"""The settings that Fast and Faster R-CNN have in common, and the parts that follow from them."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from pydet.data.augmentation import Augmentation
from pydet.data.resizing import InputFormat
from pydet.data.training_set import Draw, TrainingSet
from pydet.detectors.rcnn.short_side import ShortSideFormat
from pydet.detectors.stages import Descent
from pydet.errors import InputError
from pydet.nn.backbone import Backbone, Pretrained
from pydet.nn.losses import Mean
from pydet.nn.pyramid import FeaturePyramid
from pydet.structures import Sample, Targets


@dataclass(frozen=True)
class SharedSettings:
    """docs/detectors/fast-rcnn.md describes each."""

    backbone: str = "mobilenetv4_conv_small.e2400_r224_in1k"
    frozen_stride: int = 4
    frozen_norm: bool = False
    size: int = 320
    keep_proportions: bool = False
    strides: tuple[int, ...] = (16, 32)
    width: int = 64
    pyramid_norm: bool = True
    pooling: str = "max"
    dense: int = 256
    regions: int = 64
    foreground: float = 0.25
    background_from: float = 0.1
    box_weight: float = 1.0
    beta: float = 1 / 9
    zoom: float = 1.3
    flip: float = 0.5
    batch: int = 4
    lr: float = 1e-3
    backbone_lr: float = 0.3
    epochs: int = 30

    def __post_init__(self) -> None:
        strides = list(self.strides)
        if not strides or strides != [strides[0] * 2**level for level in range(len(strides))]:
            raise InputError(f"each of strides must be twice the one before, got {strides}")
        if self.width == 0 and len(strides) > 1:
            raise InputError(f"with width 0 there is no pyramid to merge several strides, got {strides}")
        if self.pooling not in ("max", "align"):
            raise InputError(f"pooling must be 'max' or 'align', got {self.pooling!r}")
        self._require(width=(0, 4096), dense=(1, 8192), regions=(1, 8192), foreground=(0, 1), beta=(0, 100))
        self._require(background_from=(0, 0.5), box_weight=(0, 100), backbone_lr=(0, 100))

    def _require(self, **ranges: tuple[float, float]) -> None:
        for name, (least, most) in ranges.items():
            if not least <= getattr(self, name) <= most:
                raise InputError(f"{name} must be from {least} to {most}, got {getattr(self, name)}")

    def input_format(self) -> InputFormat:
        kind = ShortSideFormat((1, 1)) if self.keep_proportions else InputFormat((1, 1), antialias=True)
        return kind.resized(self.size)

    def features(self, levels: int, pretrained: Pretrained) -> FeaturePyramid:
        backbone = Backbone(
            self.backbone,
            self.strides,
            pretrained,
            frozen_stride=self.frozen_stride,
            frozen_norm=self.frozen_norm,
        )
        pyramid = FeaturePyramid(backbone, self.width, levels, self.pyramid_norm)
        return pyramid.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def augmentation(self) -> Augmentation:
        return Augmentation(self.input_format(), zoom=self.zoom, flip=self.flip)

    def descent(
        self,
        examples: Callable[[TrainingSet, Draw], list[Sample]],
        loss: Callable[[Tensor, Targets], dict[str, Mean]],
    ) -> Descent:
        factors = {"features.backbone": self.backbone_lr}
        return Descent("network", examples, loss, self.batch, self.lr, self.epochs, lr_factors=factors)
