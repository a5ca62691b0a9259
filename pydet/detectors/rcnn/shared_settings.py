"""The settings that Fast and Faster R-CNN have in common, and the parts that follow from them."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydet.detectors.presets import BackboneSettings, require
from pydet.errors import InputError
from pydet.nn.backbone import Pretrained
from pydet.nn.pyramid import FeaturePyramid
from pydet.transforms.augmentation import Augmentation
from pydet.transforms.resizing import InputFormat, ShortSideFormat


@dataclass(frozen=True)
class SharedSettings(BackboneSettings):
    """docs/detectors/fast-rcnn.md describes each."""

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

    def __post_init__(self) -> None:
        strides = list(self.strides)
        if self.width == 0 and len(strides) > 1:
            raise InputError(f"with width 0 there is no pyramid to merge several strides, got {strides}")
        if self.pooling not in ("max", "align"):
            raise InputError(f"pooling must be 'max' or 'align', got {self.pooling!r}")
        require(self, width=(0, 4096), dense=(1, 8192), regions=(1, 8192), foreground=(0, 1), beta=(0, 100))
        require(self, background_from=(0, 0.5), box_weight=(0, 100))

    def input_format(self) -> InputFormat:
        kind = ShortSideFormat((1, 1)) if self.keep_proportions else InputFormat((1, 1), antialias=True)
        return kind.resized(self.size)

    def features(self, levels: int, pretrained: Pretrained) -> FeaturePyramid:
        return FeaturePyramid(
            self.build_backbone(self.strides, self.size, pretrained), self.width, levels, self.pyramid_norm
        )

    def augmentation(self, classes: Sequence[str]) -> Augmentation:
        return Augmentation(self.input_format(), classes, zoom=self.zoom, flip=self.flip)
