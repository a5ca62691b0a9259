"""Fast R-CNN (Girshick, 2015).

R-CNN runs its network once for each region, and trains in three stages. Here the network runs once for the
picture, regions are cut from its feature map, and one loss trains the classes and the boxes together.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from pydet.detectors.class_layers import ClassRows
from pydet.detectors.presets import choose_settings
from pydet.detectors.rcnn.proposal_detector import ProposalDetector, ProposalExamples, ProposalSearch
from pydet.detectors.rcnn.region_head import RegionHead, RegionOutputs
from pydet.detectors.rcnn.shared_settings import SharedSettings
from pydet.detectors.stages import Stage
from pydet.nn.backbone import Pretrained
from pydet.nn.losses import Mean
from pydet.structures import Detections, Targets

_SEARCH_SHARE = 0.1


@dataclass(frozen=True)
class Settings(SharedSettings):
    """docs/detectors/fast-rcnn.md describes each."""

    size: int = 256
    search: str = "fast"
    search_size: int = 256
    proposals: int = 500


PRESETS = {
    "default": Settings(),
    "large": Settings(
        backbone="resnet50.a1_in1k",
        size=640,
        strides=(8, 16, 32),
        width=256,
        pooling="align",
        dense=1024,
        regions=256,
        batch=16,
        lr=4e-4,
        search_size=500,
        proposals=2000,
    ),
    "paper": Settings(
        backbone="resnet18.a1_in1k",
        frozen_norm=True,
        size=600,
        keep_proportions=True,
        strides=(16,),
        width=0,
        dense=4096,
        beta=1.0,
        zoom=1.0,
        batch=2,
        lr=1e-4,
        search_size=500,
        proposals=2000,
    ),
}


class FastRCNN(ProposalDetector):
    """Classifies and corrects the regions that selective search, or the user, proposes.

    Args:
        preset: "default" trains well on a CPU, "large" is for GPUs, and "paper" has the published sizes.
        pretrained: True for the backbone's published weights, a file that holds them, or False.
        changes: Any of `Settings`.
    """

    kind = "fast-rcnn"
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
        search = ProposalSearch(settings.search, settings.search_size, settings.proposals)
        super().__init__(classes, settings.input_format(), search)
        self.settings = settings
        self.features = settings.features(1, pretrained)
        self.head = RegionHead(self.classes, self.features.channels, self.features.strides, settings)

    def forward(self, images: Tensor, proposals: Sequence[Tensor] | None = None) -> RegionOutputs:
        """The head's raw values for images [B,3,H,W] and [P,4] regions for each, by default the search's."""
        return self.head(self.features(self.features.padded(images)), self.padded_regions(images, proposals))

    def detect_in(
        self, images: Tensor, proposals: list[Tensor], *, conf: float, iou: float, max_det: int
    ) -> list[Detections]:
        size = images.shape[2], images.shape[3]
        return self.head.detections(self(images, proposals), size, conf=conf, iou=iou, max_det=max_det)

    def loss_terms(self, images: Tensor, targets: Targets) -> dict[str, Mean]:
        maps = self.features(self.features.padded(images))
        return self.head.loss_terms(maps, self.padded_regions(images, targets.proposals), targets)

    def class_layers(self) -> dict[str, ClassRows]:
        return self.head.class_layers("head")

    def stages(self) -> list[Stage]:
        examples = ProposalExamples(self.search, self.settings.augmentation(self.classes))
        return [examples.stage(_SEARCH_SHARE), self.settings.gradient_stage(examples, self.loss_terms)]
