"""The landmark network: the objectness Pc, and an x and a y for each of K points."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pydet.data.dataset import Dataset
from pydet.detectors.base import Detector
from pydet.detectors.landmarks.examples import Examples, labelled_objects
from pydet.detectors.landmarks.placing import LandmarkPlacer, mirror_order
from pydet.detectors.presets import BackboneSettings, choose_settings, require
from pydet.detectors.stages import Stage
from pydet.errors import InputError
from pydet.nn import ConvBlock
from pydet.nn.backbone import Pretrained
from pydet.nn.blocks import DenseHead
from pydet.nn.losses import Mean
from pydet.nn.pyramid import FeaturePyramid, cell_centres
from pydet.structures import Targets
from pydet.transforms.resizing import InputFormat

_POINT_WEIGHT = 30.0
_COLOUR = 0.4

_MOST_POINTS = 10_000


@dataclass(frozen=True)
class Settings(BackboneSettings):
    """docs/detectors/landmarks.md describes each."""

    backbone: str | nn.Module = "mobilenetv4_conv_small.e2400_r224_in1k"
    points: tuple[str, ...] = ()
    mirror: tuple[int, ...] = ()
    size: int = 128
    strides: tuple[int, ...] = (8, 16)
    width: int = 64
    classic: bool = False
    turn: float = 25.0
    zoom: float = 1.2
    shift: float = 0.08
    batch: int = 2
    lr: float = 2e-3
    backbone_lr: float = 0.5
    epochs: int = 100

    def __post_init__(self) -> None:
        require(self, width=(1, 4096), turn=(0, 180), shift=(0, 0.5))
        if len(self.points) > _MOST_POINTS:
            raise InputError(f"there may be up to {_MOST_POINTS:,} points, got {len(self.points)}")
        if self.mirror and sorted(self.mirror) != list(range(len(self.points) or len(self.mirror))):
            raise InputError(f"mirror must list each point's number once, got {self.mirror}")


PRESETS = {
    "default": Settings(),
    "large": Settings(
        backbone="resnet50.a1_in1k", size=256, strides=(4, 8, 16, 32), width=128, batch=16, lr=1e-3
    ),
    "paper": Settings(backbone="resnet18.a1_in1k", strides=(32,), classic=True, lr=1e-3),
}


class Landmarks(LandmarkPlacer, Detector):
    """Places K points on each object that it is shown. It finds no boxes of its own.

    Args:
        preset: "default" trains well on a CPU, "large" is for GPUs, and "paper" has the classic dense head.
        pretrained: True for the backbone's published weights, a file that holds them, or False.
        changes: Any of `Settings`. `points` is the points' names or their number, and by default the data's.
    """

    kind = "landmarks"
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
        if isinstance(changes.get("points"), int):
            changes["points"] = _numbered(min(changes["points"], _MOST_POINTS + 1))
        settings = choose_settings(PRESETS, preset, pretrained, changes)
        super().__init__(classes, InputFormat((1, 1), antialias=True).resized(settings.size))
        self.settings = settings
        self.features = FeaturePyramid(
            settings.build_backbone(settings.strides, settings.size, pretrained), settings.width, 1
        )
        self.head = self._new_head()

    @property
    def points(self) -> tuple[str, ...]:
        return self.settings.points

    def _new_head(self) -> nn.Module:
        width, points = self.settings.width, max(1, len(self.settings.points))
        return DenseHead(width, 4, 1 + 2 * points) if self.settings.classic else HeatmapHead(width, points)

    def forward(self, images: Tensor) -> Tensor:
        """[B, 1 + 2K] for cutouts [B,3,H,W]: the logit of Pc, then x and y of each point, as fractions."""
        if not self.settings.points:
            raise InputError("the model has no points yet: train it, or build it with points=K")
        y = self.head(self.features(images)[0])
        return torch.cat([y[:, :1], y[:, 1:] + 0.5], dim=1) if self.settings.classic else y

    def loss_terms(self, images: Tensor, targets: Targets) -> dict[str, Mean]:
        """L = CE(Pc, [object]) + 30 mean over the labelled points of |p - p*|. An image shows one object."""
        y = self(images).float()
        points = y[:, 1:].unflatten(1, (-1, 2))
        if targets.keypoints is None:
            wanted = torch.full_like(points, torch.nan)
        elif targets.keypoints.shape[2] == points.shape[1]:
            wanted = targets.keypoints[:, 0] / y.new_tensor([images.shape[3], images.shape[2]])
        else:
            raise InputError(
                f"the model has {points.shape[1]} points, and the targets {targets.keypoints.shape[2]}"
            )
        labelled = wanted.isfinite().all(dim=2)
        distance = (points - wanted.nan_to_num(0, 0, 0)).abs().sum(dim=2)
        pc = F.binary_cross_entropy_with_logits(y[:, 0], targets.present[:, 0].float(), reduction="sum")
        return {
            "object": Mean(pc, len(images)),
            "points": Mean(_POINT_WEIGHT * (distance * labelled).sum(), labelled.sum()),
        }

    def adapt_to(self, data: Dataset) -> None:
        objects = (labelled_objects(sample) for sample in data)
        counts = {
            some.keypoints.shape[1] for some in objects if some.keypoints is not None and len(some.boxes)
        }
        if not counts:
            raise InputError(
                "landmarks are learnt from keypoints, as COCO and imglab have, and the data has none"
            )
        if len(counts) > 1:
            raise InputError(f"all objects must have the same number of keypoints, got {sorted(counts)}")
        names = data.keypoint_names or _numbered(counts.pop())
        if len(names) != len(self.settings.points):
            self.settings = replace(
                self.settings, points=names, mirror=() if self.settings.points else self.settings.mirror
            )
            self.head = self._new_head().to(next(self.parameters()))
        elif data.keypoint_names:
            self.settings = replace(self.settings, points=names)
        self.settings = replace(self.settings, mirror=self.settings.mirror or data.keypoint_mirror)

    def stages(self) -> list[Stage]:
        settings = self.settings
        mirror = settings.mirror or mirror_order(settings.points)
        examples = Examples(settings.size, mirror, settings.turn, settings.zoom, settings.shift)
        return [replace(settings.gradient_stage(examples, self.loss_terms), colour=_COLOUR)]

    def export_facts(self) -> dict[str, Any]:
        return {"points": self.settings.points}

    def fitness(self, figures: Mapping[str, float]) -> float:
        return -figures.get("nme", 0)


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))


class HeatmapHead(nn.Module):
    """Gives [B, 1 + 2K]: Pc's logit, then each point as the mean of a softmax over cells (Sun et al., 2018).

    The cells know their own place, so the head starts from where a point usually is, and looks from there.
    """

    def __init__(self, channels: int, points: int) -> None:
        super().__init__()
        self.hidden = ConvBlock(channels + 2, channels, 3, padding=1, activation=F.relu)
        self.heatmaps = nn.Conv2d(channels, points, 1)
        self.pc = nn.Linear(channels, 1)

    def forward(self, features: Tensor) -> Tensor:
        cells = cell_centres(features)
        places = (4 * cells.T - 2).unflatten(1, features.shape[2:]).expand(features.shape[0], -1, -1, -1)
        features = self.hidden(torch.cat([features, places.to(features)], dim=1))
        weights = self.heatmaps(features).flatten(2).float().softmax(dim=2)
        # Not a product of matrices, which autocast rounds.
        points = (weights.unsqueeze(3) * cells).sum(dim=2)
        return torch.cat([self.pc(features.mean(dim=(2, 3))), points.flatten(1)], dim=1)
