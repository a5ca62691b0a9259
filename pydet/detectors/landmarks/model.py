"""The landmark network: the objectness Pc, and an x and a y for each of K points."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn
from torch.nn import functional as F

from pydet import defaults
from pydet.data.dataset import Dataset
from pydet.detectors.base import Detector
from pydet.detectors.landmarks.examples import Examples, cutout_of, labelled_objects
from pydet.detectors.landmarks.heads import HeatmapHead
from pydet.detectors.landmarks.layouts import mirror_order, normalised_errors
from pydet.detectors.presets import BackboneSettings, choose_settings, require
from pydet.detectors.stages import Stage
from pydet.errors import InputError
from pydet.inference.given_boxes import as_boxes, with_boxes
from pydet.inference.pipeline import Request
from pydet.media.images import read_image
from pydet.media.sources import Picture, Source
from pydet.nn.backbone import Pretrained
from pydet.nn.dense_head import DenseHead
from pydet.nn.losses import Mean
from pydet.nn.modes import evaluating
from pydet.nn.pyramid import FeaturePyramid
from pydet.structures import Detections, Sample, Targets
from pydet.transforms.augmentation import to_pixels
from pydet.transforms.resizing import InputFormat

_POINT_WEIGHT = 30.0
_COLOUR = 0.4
_CUTOUTS_AT_ONCE = 32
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


class Landmarks(Detector):
    """Places K points on each object that it is shown. It finds no boxes of its own.

    Args:
        preset: "default" trains well on a CPU, "large" is for GPUs, and "paper" has the classic dense head.
        pretrained: True for the backbone's published weights, a file that holds them, or False.
        changes: Any of `Settings`. `points` is the points' names or their number, and by default the data's.
    """

    kind = "landmarks"
    uses_keypoints = True
    networks = ("features.forward",)
    finds_boxes = False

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

    def aligned(self, data: Dataset) -> Dataset:
        """Points are matched by name, where the data has the model's."""
        is_reordered = sorted(data.keypoint_names) == sorted(self.settings.points)
        return data.with_keypoints(self.settings.points) if is_reordered else data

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

    def detect(self, images: Tensor, *, conf: float, iou: float, max_det: int) -> list[Detections]:
        """Takes each image for the box of one object."""
        return self.predict(images.clamp(0, 1), conf=conf, max_det=max_det)

    def stream(self, images: Source, *, boxes: Any = None, **options: Any) -> Iterator[Detections]:
        """The points in each box, with Pc as the score. By default every given box has a row, in its order.

        Args:
            boxes: Another detector's Detections, or [N,4] in pixels of the upright original; for several
                images a list of those. Without them, a whole picture is the box.
        """
        if options.get("tile") is not None:
            raise InputError("landmarks are put in given boxes, so they cannot use tiles")
        if options.get("conf") is None:
            options["conf"] = defaults.CONF if boxes is None else 0
        return super().stream(with_boxes(images, boxes, "boxes"), **options)

    def find(self, pictures: Iterable[Picture], request: Request) -> Iterator[Detections]:
        for picture in pictures:
            with evaluating(self), torch.no_grad():
                found = self._place(read_image(picture.image), picture.boxes, max(request.input_format.size))
            yield found[found.scores > request.conf] if request.conf else found

    def _place(self, image: Image, given: Any, side: int) -> Detections:
        boxes = as_boxes([[0, 0, *image.size]] if given is None else given, "boxes")
        cutouts = [cutout_of(box) for box in boxes]
        outputs = [self.as_input(torch.empty(0, 1 + 2 * len(self.settings.points))).float()]
        for start in range(0, len(cutouts), _CUTOUTS_AT_ONCE):
            pixels = [
                to_pixels(cutout.take(image, side)) for cutout in cutouts[start : start + _CUTOUTS_AT_ONCE]
            ]
            outputs.append(self(self.as_input(torch.stack(pixels))).float())
        y = torch.cat(outputs)
        points = y[:, 1:].unflatten(1, (len(self.settings.points), 2))
        for row, cutout in zip(points, cutouts, strict=True):
            row.copy_(cutout.to_picture(row))
        if isinstance(given, Detections):
            return replace(given.to(y.device), scores=y[:, 0].sigmoid(), keypoints=points)
        labels = torch.zeros(len(y), dtype=torch.int64, device=y.device)
        return Detections(boxes.to(y.device), y[:, 0].sigmoid(), labels, self.classes, points)

    def predict_samples(self, samples: Sequence[Sample], **limits: Any) -> list[Detections]:
        """In the true boxes, all of which count whatever their Pc."""
        boxes = [labelled_objects(sample).boxes for sample in samples]
        return self.predict(
            [sample.image for sample in samples],
            boxes=boxes,
            size=limits.get("size"),
            tile=limits.get("tile"),
        )

    def export_facts(self) -> dict[str, Any]:
        return {"points": self.settings.points}

    def measure(self, sample: Sample, found: Detections) -> dict[str, list[float]]:
        objects = labelled_objects(sample)
        if objects.keypoints is None or found.keypoints is None or len(found) == 0:
            return {}
        if objects.keypoints.shape != found.keypoints.shape:
            raise InputError(
                f"the model has {found.keypoints.shape[1]} points, and the data {objects.keypoints.shape[1]}"
            )
        errors = normalised_errors(found.keypoints, objects.keypoints, objects.boxes, self.settings.points)
        return {"nme": errors.tolist()}

    def fitness(self, figures: Mapping[str, float]) -> float:
        return -figures.get("nme", 0)


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(count)))
