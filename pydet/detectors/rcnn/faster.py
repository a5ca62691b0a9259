"""Faster R-CNN (Ren et al., 2015), on one feature map or on a pyramid (Lin et al., 2017).

Fast R-CNN waits for selective search, which learns nothing. Here a small network proposes the regions from
the maps that the head pools from, and both train at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.profiler import record_function

from pydet.detectors.class_layers import ClassRows
from pydet.detectors.presets import choose_settings, require
from pydet.detectors.rcnn.region_head import RegionHead, RegionOutputs
from pydet.detectors.rcnn.rpn import AnchorOutputs, RegionProposalNetwork, proposal_loss, propose
from pydet.detectors.rcnn.shared_settings import SharedSettings
from pydet.detectors.sizing import SelfSizing
from pydet.detectors.stages import Stage
from pydet.errors import InputError
from pydet.inference.limits import Limits, is_crowded, warn_of_few_proposals
from pydet.inference.tiles import tile_shape
from pydet.nn.backbone import Pretrained
from pydet.nn.losses import Mean
from pydet.structures import Detections, Targets
from pydet.transforms.resizing import Placement

if TYPE_CHECKING:
    from typing_extensions import Unpack

_CROWD_FACTOR = 3


@dataclass(frozen=True)
class Settings(SharedSettings):
    """docs/detectors/faster-rcnn.md describes each."""

    strides: tuple[int, ...] = (8, 16, 32)
    tile: int = 0
    picture_size: int = 0
    pooling: str = "align"
    width: int = 48
    dense: int = 128
    regions: int = 128
    box_weight: float = 2.0
    background_from: float = 0.0
    anchor_sizes: tuple[tuple[float, ...], ...] = ((20, 32), (50, 80), (128, 224))
    anchor_ratios: tuple[float, ...] = (0.5, 1.0, 2.0)
    candidates: int = 600
    proposals: int = 300
    training_candidates: int = 1000
    training_proposals: int = 300
    hidden_classes: int = 0
    zoom: float = 1.25
    backbone_lr: float = 0.2
    batch: int = 2
    lr: float = 2e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tile:
            tile_shape(self.tile)
        sizes, ratios, counts = self.anchor_sizes, self.anchor_ratios, (1, 100_000)
        require(self, candidates=counts, proposals=counts, hidden_classes=(0, 100_000))
        require(self, picture_size=(0, 2**31), training_candidates=counts, training_proposals=counts)
        lengths = {len(level) if isinstance(level, tuple) else 0 for level in sizes}
        if len(lengths) != 1 or 0 in lengths or min(map(min, sizes)) < 4:
            raise InputError(
                f"anchor_sizes needs the same number of sizes for each level, each 4 or more, got {sizes}"
            )
        if not ratios or not all(1 / 8 <= ratio <= 8 for ratio in ratios):
            raise InputError(f"anchor_ratios must be one or more numbers from 1/8 to 8, got {ratios}")
        if self.pooling == "max" and min(len(sizes), len(self.strides)) > 1:
            raise InputError("max pooling takes a single map, so anchor_sizes must have a single level")


PRESETS = {
    "default": Settings(),
    "small": Settings(),
    "large": Settings(
        backbone="resnet50.a1_in1k",
        frozen_norm=True,
        size=800,
        keep_proportions=True,
        strides=(4, 8, 16, 32),
        width=256,
        pyramid_norm=False,
        dense=1024,
        regions=512,
        box_weight=1.0,
        anchor_sizes=((32,), (64,), (128,), (256,), (512,)),
        candidates=1000,
        proposals=1000,
        training_candidates=2000,
        training_proposals=2000,
        batch=4,
        lr=1e-4,
    ),
    "paper": Settings(
        backbone="resnet18.a1_in1k",
        frozen_norm=True,
        size=600,
        keep_proportions=True,
        strides=(16,),
        width=0,
        pooling="max",
        dense=4096,
        box_weight=1.0,
        beta=1.0,
        anchor_sizes=((128, 256, 512),),
        candidates=6000,
        proposals=300,
        training_candidates=12000,
        training_proposals=2000,
        zoom=1.0,
        batch=1,
        lr=1e-4,
    ),
}


class FasterRCNN(SelfSizing):
    """A region proposal network and Fast R-CNN's head on shared maps.

    Args:
        preset: "small" trains well on a CPU, "large" is for GPUs, and "paper" has a single map. "default" is
            "small" until `train` fits its input to the objects.
        pretrained: True for the backbone's published weights, a file that holds them, or False.
        changes: Any of `Settings`.
    """

    kind = "faster-rcnn"
    settings: Settings
    networks = ("features.forward", "rpn.network.forward")

    def __init__(
        self,
        classes: Sequence[str],
        preset: str = "default",
        *,
        pretrained: Pretrained = True,
        **changes: Any,
    ) -> None:
        settings = choose_settings(PRESETS, preset, pretrained, changes)
        super().__init__(classes, settings.input_format())
        self.settings = settings
        self.features = settings.features(len(settings.anchor_sizes), pretrained)
        channels, strides = self.features.channels, self.features.strides
        self.rpn = RegionProposalNetwork(channels, settings.anchor_sizes, settings.anchor_ratios)
        self.rpn.to(memory_format=torch.channels_last)
        self.head = RegionHead(self.classes, channels, strides, settings, settings.hidden_classes)
        self.leave_open(preset, changes)

    def forward(self, images: Tensor) -> RegionOutputs:
        """The proposals for images [B,3,H,W] in 0 to 1, and the head's raw values for each."""
        maps, _, proposals = self._first_stage(images, self.settings.candidates, self.settings.proposals)
        return self.head(maps, proposals)

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.head.candidates(self(images), _size(images))

    def best_candidates(
        self, images: Tensor, placements: Sequence[Placement] | None = None, **limits: "Unpack[Limits]"
    ) -> list[Detections]:
        """A crowded picture gets more proposals than a preset has. A number that the user chose is kept."""
        counts, size = (self.settings.candidates, self.settings.proposals), _size(images)
        may_grow = any(counts == (preset.candidates, preset.proposals) for preset in PRESETS.values())
        maps, anchor_outputs, proposals = self._first_stage(images, *counts)
        detections = self.head.detections(self.head(maps, proposals), size, placements, **limits)
        for image in range(len(images)):
            before_nms, after_nms = counts
            while is_crowded(detections[image], after_nms):
                own = anchor_outputs.of_image(image)
                if own.likely_count() <= after_nms:
                    break
                if not may_grow:
                    warn_of_few_proposals(after_nms)
                    break
                before_nms, after_nms = _CROWD_FACTOR * before_nms, _CROWD_FACTOR * after_nms
                own_maps = [features[image, None] for features in maps]
                own_place = placements and [placements[image]]
                outputs = self.head(own_maps, propose(own, size, before_nms, after_nms))
                (detections[image],) = self.head.detections(outputs, size, own_place, **limits)
        return detections

    def export_facts(self) -> dict[str, Any]:
        return {"proposals": self.settings.proposals}

    def loss_terms(self, images: Tensor, targets: Targets) -> dict[str, Mean]:
        """The paper's approximate joint training: no gradient passes through the proposals' corners."""
        counts = self.settings.training_candidates, self.settings.training_proposals
        maps, anchor_outputs, proposals = self._first_stage(images, *counts)
        return proposal_loss(anchor_outputs, targets) | self.head.loss_terms(maps, proposals, targets)

    def stages(self) -> list[Stage]:
        examples = replace(self.settings.augmentation(self.classes), tile=self.settings.tile)
        return [self.settings.gradient_stage(examples, self.loss_terms)]

    def class_layers(self) -> dict[str, ClassRows]:
        return self.head.class_layers("head")

    def _first_stage(
        self, images: Tensor, before_nms: int, after_nms: int
    ) -> tuple[list[Tensor], AnchorOutputs, Tensor]:
        padded = self.features.padded(images)
        maps = self.features(padded)
        with record_function("proposals"):
            outputs = self.rpn(maps, _size(padded))
            return maps, outputs, propose(outputs, _size(images), before_nms, after_nms)


def _size(images: Tensor) -> tuple[int, int]:
    return images.shape[2], images.shape[3]
