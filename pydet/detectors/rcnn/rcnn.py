"""R-CNN (Girshick et al., 2014).

Each proposal is warped to a square and goes through the network by itself. Training fine-tunes that network
as a classifier, then fits an SVM and a box regressor for each class on its features.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.profiler import record_function

from pydet import ops
from pydet.data.training_set import TrainingSet
from pydet.detectors.class_layers import ClassRows
from pydet.detectors.presets import BackboneSettings, choose_settings, require
from pydet.detectors.rcnn.linear_models import HardNegativeSVMs, RidgeRegressors
from pydet.detectors.rcnn.proposal_detector import ProposalDetector, ProposalExamples, ProposalSearch
from pydet.detectors.rcnn.region_targets import Offsets, sample_regions
from pydet.detectors.stages import Budget, FitStage, Stage
from pydet.inference.suppression import best_detections
from pydet.nn.backbone import Pretrained
from pydet.nn.losses import Mean
from pydet.nn.sampling import UNUSED, lies_on_ignored
from pydet.structures import Detections, Targets
from pydet.structures.boxes import has_area
from pydet.transforms.augmentation import Augmentation
from pydet.transforms.cutouts import warp, with_context
from pydet.transforms.resizing import InputFormat

_CONTEXT = 16 / 227
_LARGEST_POOLED_SIDE = 6
_PIXELS_AT_ONCE = 2**18
_NEGATIVE_BELOW_IOU = 0.3
_REGRESSED_FROM_IOU = 0.6
_OFFSETS = Offsets((1.0, 1.0, 1.0, 1.0), beta=0)


@dataclass(frozen=True)
class Settings(BackboneSettings):
    """docs/detectors/r-cnn.md describes each."""

    backbone: str | nn.Module = "mobilenetv4_conv_small.e2400_r224_in1k"
    size: int = 256
    search: str = "fast"
    search_size: int = 256
    proposals: int = 300
    warp: int = 64
    dense: int = 256
    regions: int = 32
    svm_c: float = 0.001
    ridge: float = 100.0
    epochs: int = 15

    def __post_init__(self) -> None:
        require(
            self, warp=(32, 1024), dense=(1, 8192), regions=(2, 8192), svm_c=(1e-9, 1e9), ridge=(1e-9, 1e9)
        )


PRESETS = {
    "default": Settings(),
    "large": Settings(
        backbone="resnet18.a1_in1k", size=512, search_size=500, proposals=1000, warp=128, dense=1024
    ),
    "paper": Settings(
        backbone="resnet18.a1_in1k",
        size=500,
        search_size=500,
        proposals=2000,
        warp=227,
        dense=4096,
        ridge=1000,
    ),
}


class WarpOutputs(NamedTuple):
    """For regions [B,P,4], each class's SVM margin [B,P,N] and box offsets [B,P,N,4]."""

    regions: Tensor
    margins: Tensor
    offsets: Tensor


class RCNN(ProposalDetector):
    """Classifies and corrects each region that selective search, or the user, proposes, one warp at a time.

    Args:
        preset: "default" trains well on a CPU, "large" is for GPUs, and "paper" has the published sizes.
        pretrained: True for the backbone's published weights, a file that holds them, or False.
        changes: Any of `Settings`.

    Attributes:
        regress_boxes: Set it to False to get the proposals' own boxes.
    """

    kind = "rcnn"
    settings: Settings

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
        super().__init__(classes, InputFormat((1, 1), antialias=True).resized(settings.size), search)
        self.settings, self.regress_boxes = settings, True
        self.backbone = settings.build_backbone((16, 32), settings.warp, pretrained)
        self._sides = [min(settings.warp // stride, _LARGEST_POOLED_SIDE) for stride in self.backbone.strides]
        fine, coarse = (
            channels * side**2 for channels, side in zip(self.backbone.channels, self._sides, strict=True)
        )
        self.dense = nn.Linear(coarse, settings.dense)
        self.softmax = nn.Linear(settings.dense, 1 + len(classes))
        self.svms = nn.Linear(settings.dense, len(classes)).requires_grad_(False)
        self.regressors = nn.Linear(fine, 4 * len(classes)).requires_grad_(False)
        for parameter in *self.svms.parameters(), *self.regressors.parameters():
            parameter.zero_()

    def describe(self, images: Tensor, regions: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """For each region, dense features that tell what it shows, and a feature map that tells where."""
        warps = warp(images, [with_context(boxes, _CONTEXT) for boxes in regions], self.settings.warp)
        maps = zip(self.backbone(warps), self._sides, strict=True)
        fine, coarse = (F.adaptive_avg_pool2d(features, side).flatten(1) for features, side in maps)
        return self.dense(coarse).relu(), fine

    def forward(self, images: Tensor, proposals: Sequence[Tensor] | None = None) -> WarpOutputs:
        """The raw values for images [B,3,H,W] and [P,4] regions for each, by default the search's."""
        regions = self.padded_regions(images, proposals)
        described = [self._describe_many(image, boxes) for image, boxes in zip(images, regions, strict=True)]
        what, where = map(torch.stack, zip(*described, strict=True))
        return WarpOutputs(regions, self.svms(what), self.regressors(where).unflatten(2, (-1, 4)))

    def detect_in(
        self, images: Tensor, proposals: list[Tensor], *, conf: float, iou: float, max_det: int
    ) -> list[Detections]:
        regions, margins, offsets = self(images, proposals)
        with record_function("post-processing"):
            boxes = _OFFSETS.apply(offsets * self.regress_boxes, regions, (images.shape[2], images.shape[3]))
            scores = (2 * margins.float()).sigmoid().where(has_area(boxes), 0)
            return best_detections(boxes, scores, self.classes, conf=conf, iou=iou, max_det=max_det)

    def loss_terms(self, images: Tensor, targets: Targets) -> dict[str, Mean]:
        """Fine-tuning: a softmax over the classes and the background, which serves nothing afterwards."""
        proposals = self.padded_regions(images, targets.proposals)
        regions, classes, _ = sample_regions(
            proposals, targets, self.settings.regions, 0.25, background_from=0
        )
        logits = self.softmax(self.describe(images, regions.unbind())[0]).float()
        loss = F.cross_entropy(logits, classes.flatten(), ignore_index=UNUSED, reduction="sum")
        return {"class": Mean(loss, (classes != UNUSED).sum())}

    def class_layers(self) -> dict[str, ClassRows]:
        return {
            "softmax": ClassRows("softmax", before=1),
            "svms": ClassRows("sigmoid"),
            "regressors": ClassRows("box"),
        }

    def stages(self) -> list[Stage]:
        examples = self._examples()
        return [
            examples.stage(share=0.1),
            self.settings.gradient_stage(examples, self.loss_terms, "fine-tuning", validated=False),
            FitStage("SVMs", self._fit_svms, share=0.4),
            FitStage("box regressors", self._fit_regressors, share=0.15),
        ]

    def _fit_svms(self, data: TrainingSet, budget: Budget) -> None:
        """Only true boxes are positive. A class's negatives overlap none of its objects by 0.3."""
        svms = HardNegativeSVMs(len(self.classes), self.settings.svm_c, budget.seed)
        for image, targets, _ in self._pictures(data, budget.part(0, 0.2), mirrored=True):
            boxes, labels = targets.boxes[targets.present], targets.labels[targets.present]
            if len(boxes):
                svms.add_positives(self._describe_many(image, boxes)[0], labels)
        for image, targets, regions in self._pictures(data, budget.part(0.2, 1), mirrored=False):
            near = ops.box_iou(regions, targets.boxes[0]) >= _NEGATIVE_BELOW_IOU
            of_class = F.one_hot(targets.labels[0] + 1, 1 + len(self.classes))[:, 1:]
            negative = (near.float() @ of_class.float() == 0) & ~lies_on_ignored(regions, targets.ignored).T
            svms.add_negatives(self._describe_many(image, regions)[0], negative)
        svms.write_to(self.svms)

    def _fit_regressors(self, data: TrainingSet, budget: Budget) -> None:
        """Each class's regressor learns from the proposals that overlap one of its objects by 0.6."""
        regressors = RidgeRegressors(len(self.classes), self.settings.ridge)
        for image, targets, regions in self._pictures(data, budget.part(0, 0.8), mirrored=True):
            objects = ops.match_anchors(targets.boxes[0], regions, _REGRESSED_FROM_IOU, _REGRESSED_FROM_IOU)
            regions, objects = regions[objects >= 0], objects[objects >= 0]
            if len(regions):
                wanted = _OFFSETS.coder.encode_single(targets.boxes[0, objects], regions)
                regressors.add(self._describe_many(image, regions)[1], wanted, targets.labels[0, objects])
        regressors.write_to(self.regressors)

    def _examples(self) -> ProposalExamples:
        return ProposalExamples(self.search, Augmentation(self.input_format, self.classes, zoom=1.1))

    def _pictures(
        self, data: TrainingSet, budget: Budget, mirrored: bool
    ) -> Iterator[tuple[Tensor, Targets, Tensor]]:
        """Whole pictures, with their objects and their proposals, for as long as the budget lasts."""
        for index in budget.pictures(len(data)):
            sample = self._examples().decoded(data, index)
            for flip in (0.0, 1.0) if mirrored else (0.0,):
                plain = Augmentation(self.input_format, self.classes, zoom=1, stretch=1, flip=flip)
                example = plain.apply([sample], np.random.default_rng(0))
                image = self.as_input(example.image / 255)
                targets = Targets.of([example]).to(image.device)
                yield image, targets, self.padded_regions(image[None], targets.proposals)[0]

    def _describe_many(self, image: Tensor, regions: Tensor) -> tuple[Tensor, Tensor]:
        """A few warps at a time, whose activations stay in the cache."""
        chunks = regions.split(max(1, _PIXELS_AT_ONCE * (1 if image.is_cpu else 16) // self.settings.warp**2))
        what, where = zip(*(self.describe(image[None], [chunk]) for chunk in chunks), strict=True)
        return torch.cat(what), torch.cat(where)
