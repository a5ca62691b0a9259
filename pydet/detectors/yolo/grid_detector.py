"""What pydet's own YOLO, YOLOX and darknet's have in common: all but the network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.profiler import record_function

from pydet.detectors.base import Detector
from pydet.detectors.presets import require
from pydet.detectors.yolo.assignment import Grid
from pydet.detectors.yolo.decoding import Head
from pydet.detectors.yolo.losses import simota_loss
from pydet.errors import InputError
from pydet.inference.tiles import tile_shape
from pydet.nn.losses import Mean
from pydet.structures import Targets
from pydet.transforms.augmentation import Augmentation
from pydet.transforms.resizing import MAX_INPUT_SIDE, InputFormat


@dataclass(frozen=True)
class InputSettings:
    """What the network is shown. docs/detectors/yolo.md describes each."""

    size: int = 320
    crop: int = 0
    tile: int = 0
    picture_size: int = 0
    mosaic: float = 0.5
    zoom: float = 1.3
    flip: float = 0.5

    def check_input(self, stride: int) -> None:
        require(self, picture_size=(0, 2**31), mosaic=(0, 1))
        if not 0 <= self.crop <= MAX_INPUT_SIDE or self.crop % stride:
            raise InputError(f"crop must be 0 or a multiple of {stride}, the model's stride, got {self.crop}")
        if self.tile:
            tile_shape(self.tile)

    def augmentation(self, input_format: InputFormat, classes: Sequence[str]) -> Augmentation:
        return Augmentation(
            input_format,
            classes,
            zoom=self.zoom,
            mosaic=self.mosaic,
            flip=self.flip,
            crop=self.crop,
            tile=self.tile,
        )


class GridDetector(Detector, ABC):
    """A subclass has a `network` with one output [B, channels, H, W] for each of its `heads`."""

    networks = ("candidates",)
    network: torch.nn.Module

    @property
    @abstractmethod
    def heads(self) -> Sequence[Head]:
        """What the channels of each output mean."""

    def forward(self, images: Tensor) -> list[Tensor]:
        """Maps images [B,C,H,W] in 0 to 1 to the raw values of each grid."""
        return self.network(images)

    def decode(self, outputs: Sequence[Tensor], input_size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """Every candidate of every head: xyxy boxes [B,N,4] in input pixels, and scores [B,N,C]."""
        decoded = [head.decode(raw, input_size) for head, raw in zip(self.heads, outputs, strict=True)]
        boxes, scores = zip(*decoded, strict=True)
        return torch.cat(boxes, dim=1), torch.cat(scores, dim=1)

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self(images)
        with record_function("post-processing"):
            return self.decode(outputs, _size(images))

    def loss_terms(self, images: Tensor, targets: Targets) -> dict[str, Mean]:
        outputs = self(images)
        return simota_loss(self.grids(outputs, images), outputs, targets)

    def grids(self, outputs: Sequence[Tensor], images: Tensor) -> list[Grid]:
        """The head and the shape of each output."""
        return [Grid(head, _size(raw), _size(images)) for head, raw in zip(self.heads, outputs, strict=True)]


def _size(maps: Tensor) -> tuple[int, int]:
    return maps.shape[2], maps.shape[3]
