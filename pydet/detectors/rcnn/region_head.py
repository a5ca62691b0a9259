"""Fast R-CNN's head (Girshick, 2015), which Faster R-CNN shares: a class and a better box for each region."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.profiler import record_function

from pydet import ops
from pydet.detectors.class_layers import ClassRows
from pydet.detectors.rcnn.region_targets import Offsets, RegionTargets, sample_regions
from pydet.detectors.rcnn.shared_settings import SharedSettings
from pydet.inference.limits import Limits
from pydet.inference.suppression import best_detections
from pydet.nn.losses import Mean
from pydet.nn.sampling import UNUSED
from pydet.structures import Detections, Targets
from pydet.structures.boxes import has_area
from pydet.transforms.resizing import Placement

if TYPE_CHECKING:
    from typing_extensions import Unpack

_POOLED_SIDE = 7
_SAMPLES_IN_BIN_SIDE = 2
_OFFSET_WEIGHTS = (10.0, 10.0, 5.0, 5.0)  # They bring the targets to about unit variance.
_SMALLEST_DETECTION = 0.01


class RegionOutputs(NamedTuple):
    """Class 0 is the background, and class u is the model's label u - 1.

    Attributes:
        regions: [B,P,4], padded with boxes of zeros.
        logits: [B,P,N+1].
        offsets: [B,P,N+1,4].
    """

    regions: Tensor
    logits: Tensor
    offsets: Tensor


class RegionHead(nn.Module):
    """Pools each region from the shared maps to 7 x 7, and passes it through two dense layers.

    Args:
        strides: Of the maps to pool from. Max pooling takes a single one.
        hidden_classes: Further outputs that share the softmax, but are never reported.
    """

    def __init__(
        self,
        classes: Sequence[str],
        channels: int,
        strides: Sequence[int],
        settings: SharedSettings,
        hidden_classes: int = 0,
    ) -> None:
        super().__init__()
        self.classes, self.strides, self.settings = classes, strides, settings
        self.regression = Offsets(_OFFSET_WEIGHTS, settings.beta)
        self.hidden_classes = hidden_classes
        outputs = 1 + len(classes) + hidden_classes
        self.fc6 = nn.Linear(channels * _POOLED_SIDE**2, settings.dense)
        self.fc7 = nn.Linear(settings.dense, settings.dense)
        self.classifier = nn.Linear(settings.dense, outputs)
        self.regressor = nn.Linear(settings.dense, outputs * 4)
        for layer, deviation in (self.classifier, 0.01), (self.regressor, 0.001):
            nn.init.normal_(layer.weight, std=deviation)
            nn.init.zeros_(layer.bias)

    def forward(self, maps: Sequence[Tensor], regions: Tensor) -> RegionOutputs:
        pooled = self._pool(list(maps[: len(self.strides)]), _with_image_numbers(regions))
        features = self.fc7(self.fc6(pooled.flatten(1)).relu()).relu().unflatten(0, regions.shape[:2])
        return RegionOutputs(
            regions, self.classifier(features), self.regressor(features).unflatten(2, (-1, 4))
        )

    def class_layers(self, own_name: str) -> dict[str, ClassRows]:
        return {
            f"{own_name}.classifier": ClassRows("softmax", before=1, after=self.hidden_classes),
            f"{own_name}.regressor": ClassRows("box", before=1, after=self.hidden_classes),
        }

    def _pool(self, maps: list[Tensor], regions: Tensor) -> Tensor:
        if self.settings.pooling == "max":
            return ops.roi_pool(maps[0], regions, _POOLED_SIDE, 1 / self.strides[0])
        strides = [float(stride) for stride in self.strides]
        return ops.multiscale_roi_align(maps, regions, _POOLED_SIDE, strides, _SAMPLES_IN_BIN_SIDE)

    def loss_terms(self, maps: Sequence[Tensor], proposals: Tensor, targets: Targets) -> dict[str, Mean]:
        settings = self.settings
        wanted = sample_regions(
            proposals, targets, settings.regions, settings.foreground, settings.background_from
        )
        return self.multi_task_loss(self(maps, wanted.regions), wanted)

    def multi_task_loss(self, outputs: RegionOutputs, wanted: RegionTargets) -> dict[str, Mean]:
        """L = -ln p_u + lambda [u >= 1] smoothL1(t^u - v), averaged over the regions."""
        u = wanted.classes
        log_loss = F.cross_entropy(
            outputs.logits.float().flatten(0, 1), u.flatten(), ignore_index=UNUSED, reduction="sum"
        )
        t_u = outputs.offsets.take_along_dim(u.clamp(min=0)[..., None, None], dim=2).squeeze(2)
        box_loss = self.regression.loss(t_u, wanted.regions, wanted.boxes, foreground=u >= 1)
        count = (u != UNUSED).sum()
        return {"class": Mean(log_loss, count), "box": Mean(self.settings.box_weight * box_loss, count)}

    def detections(
        self,
        outputs: RegionOutputs,
        image_size: tuple[int, int],
        placements: Sequence[Placement] | None = None,
        **limits: "Unpack[Limits]",
    ) -> list[Detections]:
        with record_function("post-processing"):
            boxes, scores = self.candidates(outputs, image_size)
            return best_detections(boxes, scores, self.classes, placements, **limits)

    def candidates(self, outputs: RegionOutputs, image_size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """Each region is a candidate in each class, with that class's box: [B,P,C,4] and [B,P,C]."""
        shown = slice(1, 1 + len(self.classes))
        boxes = self.regression.apply(outputs.offsets[:, :, shown], outputs.regions, image_size)
        scores = outputs.logits.float().softmax(dim=2)[:, :, shown]
        return boxes, scores.where(has_area(boxes, _SMALLEST_DETECTION), 0)


def _with_image_numbers(regions: Tensor) -> Tensor:
    """From [B,P,4] to [B x P, 5]."""
    numbers = torch.arange(regions.shape[0], device=regions.device, dtype=regions.dtype).view(-1, 1, 1)
    return torch.cat([numbers.expand(-1, regions.shape[1], 1), regions], dim=2).flatten(0, 1)
