"""DETR (Carion et al., 2020) and its successors. Each of a set of queries predicts one object."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pydet import defaults, ops
from pydet.data.dataset import Dataset
from pydet.detectors.base import Detector
from pydet.detectors.class_layers import ClassRows
from pydet.detectors.detr.configs import NO_CLASS, build_network, build_processor, check_transformers
from pydet.detectors.detr.loss import as_labels, set_loss
from pydet.detectors.detr.processor import ProcessorFormat, mean_and_std, picture_mask
from pydet.detectors.presets import choose_settings, require
from pydet.detectors.sizing import SelfSizing
from pydet.detectors.stages import GradientStage, Stage
from pydet.errors import InputError, cause_of
from pydet.inference.tiles import tile_shape
from pydet.nn.constants import constant
from pydet.nn.losses import Mean
from pydet.patch.one_model import use_kernels
from pydet.structures import Targets
from pydet.transforms.augmentation import Augmentation
from pydet.transforms.resizing import MAX_INPUT_SIDE, InputFormat

_FIRST_SIZE = 320
_WEIGHT_DECAY = 1e-4


@dataclass(frozen=True)
class Settings:
    """docs/detectors/detr.md describes each."""

    size: int = 0
    tile: int = 0
    picture_size: int = 0
    backbone_lr: float = 0.0
    class_lr: float = 40.0
    batch: int = 4
    lr: float = 5e-5
    epochs: int = 30
    dropout: float = 0.0
    zoom: float = 1.3
    flip: float = 0.5
    network: dict = field(default_factory=dict, repr=False)
    processor: dict = field(default_factory=dict, repr=False)
    label_of_id: tuple[int, ...] = field(default=(), repr=False)

    def __post_init__(self) -> None:
        require(self, size=(0, MAX_INPUT_SIDE), picture_size=(0, 2**31), class_lr=(0, 1e6), dropout=(0, 1))
        if self.tile:
            tile_shape(self.tile)

    def input_format(self) -> InputFormat:
        published = ProcessorFormat.of(build_processor(self.processor))
        square = InputFormat(published.size, stride=published.stride, antialias=True)
        return square.resized(self.size) if self.size else published


class DETR(SelfSizing):
    """A detector of Hugging Face's transformers, such as DETR, RT-DETR, D-FINE or RF-DETR.

    You get one from `pydet.load("owner/name")`. Its `network` and `processor` are transformers' own objects.
    """

    kind = "detr"
    relative_cost = 13.0

    settings: Settings
    mean: Tensor
    std: Tensor
    label_of_id: Tensor
    id_of_label: Tensor

    def __init__(
        self, classes: Sequence[str], preset: str = "default", *, pretrained: object = True, **changes: Any
    ) -> None:
        if pretrained or "network" not in changes:
            raise InputError(
                "a detr model starts from a trained one on Hugging Face: give --from OWNER/NAME, such as "
                'facebook/detr-resnet-50, or in Python call pydet.load("OWNER/NAME", classes=...)'
            )
        settings = choose_settings({"default": Settings()}, preset, True, changes)
        super().__init__(classes, settings.input_format())
        self.settings = settings
        self.adopt({})

        labels = settings.label_of_id or tuple(range(len(classes)))
        if {*labels} - {NO_CLASS} != {*range(len(classes))}:
            raise InputError("its label_of_id does not match its classes")
        self._names = ["N/A" if label == NO_CLASS else classes[label] for label in labels]
        first_ids = {label: id_ for id_, label in reversed(list(enumerate(labels)))}
        self._first_ids = tuple(first_ids[label] for label in range(len(classes)))

        self.processor = build_processor(settings.processor)
        self.network = build_network(settings.network | {"dropout": float(settings.dropout)}, self._names)
        self.network.loss_function = set_loss(self.network.loss_function)
        use_kernels(self.network.to(memory_format=torch.channels_last))
        for name, parameter in self.network.named_parameters():
            if "backbone" in name.split("."):
                parameter.requires_grad_(settings.backbone_lr > 0)
        mean, std = mean_and_std(self.processor)
        ids = {"label_of_id": torch.tensor(labels), "id_of_label": torch.tensor(self._first_ids)}
        for name, values in {"mean": mean, "std": std, **ids}.items():
            self.register_buffer(name, values, persistent=False)
        self.train()

    def forward(self, images: Tensor, **labels: Any) -> Any:
        """The network's own output, for a batch [B,3,H,W] in 0 to 1."""
        pixels = (images - self.mean) / self.std
        is_masked = self.input_format.letterbox and "pixel_mask" in self.processor.model_input_names
        mask = {"pixel_mask": picture_mask(pixels)} if is_masked else {}
        with _explained(images):
            return self.network(pixel_values=pixels, **mask, **labels)

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        outputs = self(images)
        logits, boxes = outputs.logits.float(), outputs.pred_boxes.float()
        if logits.shape[2] > len(self._names):  # The last output is "no object", and a query has one class.
            shares = logits.softmax(dim=2)[..., :-1]
            scores = shares * F.one_hot(shares.argmax(dim=2), len(self._names))
        else:
            scores = logits.sigmoid()
        if self.settings.label_of_id:
            by_label = scores.new_zeros(*scores.shape[:2], 1 + len(self.classes))
            places = (1 + self.label_of_id).expand_as(scores)  # The first takes the placeholders.
            scores = by_label.scatter_reduce(2, places, scores, "amax")[..., 1:]
        return _corners(boxes) * _extent(images, boxes), scores

    def export_facts(self) -> dict[str, Any]:
        if not self.settings.size:
            raise InputError(
                "this model's image processor resizes its pictures, which an ONNX file cannot do. "
                'Fine-tune it first, or in Python give it a square input: model.with_settings({"size": 640})'
            )
        return {}

    # Training

    def train(self, mode: bool = True) -> "DETR":
        """Batch norms keep their statistics, which a few pictures would only spoil."""
        super().train(mode)
        for module in self.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.eval()
        return self

    def adopt(self, chosen: Mapping[str, int]) -> None:
        super().adopt(chosen)
        # A published network has learnt to give no duplicates. A short fine-tuning does not teach that again.
        self.default_iou = defaults.IOU if self.settings.size else 1.0

    def adapt_to(self, data: Dataset) -> None:
        """Training needs one input size. A network that takes any starts small, for quick steps."""
        config = self.network.config
        queries = getattr(config, "num_queries", None) or config.num_detection_tokens  # the latter in YOLOS
        if crowded := sum(int((~sample.ignored).sum()) > queries for sample in data):
            warnings.warn(
                f"{crowded} pictures have more than the {queries} objects that this model can find",
                stacklevel=3,
            )
        if isinstance(published := self.input_format, ProcessorFormat):
            takes_any_size = "shortest_edge" in published.rule
            self.adopt({"size": min(_FIRST_SIZE, *published.size) if takes_any_size else max(published.size)})
            self.open_settings |= {"size"} if takes_any_size else set()

    def loss_terms(self, images: Tensor, targets: Targets) -> dict[str, Mean]:
        outputs = self(images, labels=as_labels(targets, _extent(images, targets.boxes), self.id_of_label))
        return {"set": Mean(outputs.loss * len(images), len(images))}

    def stages(self) -> list[Stage]:
        settings = self.settings
        examples = Augmentation(
            self.input_format, self.classes, zoom=settings.zoom, flip=settings.flip, tile=settings.tile
        )
        return [
            GradientStage(
                "network",
                examples,
                self.loss_terms,
                settings.batch,
                settings.lr,
                settings.epochs,
                weight_decay=_WEIGHT_DECAY,
                backbone_lr=settings.backbone_lr,
                rates=dict.fromkeys(self.class_layers(), settings.class_lr),
            )
        ]

    # Building

    @classmethod
    def from_config(cls, classes: Sequence[str], config: Mapping[str, Any]) -> Detector:
        check_transformers()
        try:
            return super().from_config(classes, config)
        except InputError:
            raise
        except Exception as error:  # Each network fails in its own way.
            raise InputError(f"transformers cannot build the model: {cause_of(error)}") from error

    def class_layers(self) -> dict[str, ClassRows]:
        """Each network has its own names for them, so they are found as those that one more class changes."""
        with torch.device("meta"):
            wider = build_network(self.settings.network, [*self._names, ""]).state_dict()
        # With sigmoids too: as there is no objectness, a new class must start as unlikely as the old ones.
        return {
            f"network.{name.removesuffix('.weight')}": _Rows(
                "softmax", after=len(values) - len(self._names), ids=self._first_ids
            )
            for name, values in self.network.state_dict().items()
            if name.endswith(".weight") and values.shape != wider[name].shape
        }

    def config_for(self, classes: Sequence[str]) -> dict[str, Any]:
        return self.config() | {"label_of_id": ()}


@dataclass(frozen=True)
class _Rows(ClassRows):
    """A published layer can have rows for placeholders too. `ids` has the row of each real class."""

    ids: tuple[int, ...] = ()

    def rearranged(self, name: str, values: Tensor, old_count: int, sources: Sequence[int | None]) -> Tensor:
        return super().rearranged(name, values[[*self.ids, *range(-self.after, 0)]], old_count, sources)


def _extent(images: Tensor, like: Tensor) -> Tensor:
    return constant(2 * (images.shape[3], images.shape[2]), like)


def _corners(boxes: Tensor) -> Tensor:
    """From a centre and a size or, in PP-DocLayoutV4, from a centre and four points around it."""
    if boxes.shape[-1] == 4:
        return ops.box_convert(boxes, "cxcywh", "xyxy")
    points = boxes[..., None, :2] + boxes[..., 2:].unflatten(-1, (4, 2)) - 0.5
    return torch.cat(points.aminmax(dim=-2), dim=-1)


@contextmanager
def _explained(images: Tensor) -> Iterator[None]:
    """No config states which sizes its network can take."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError) as error:
        size = f"{images.shape[3]} x {images.shape[2]}"
        raise InputError(f"the model failed on an input of {size} pixels: {cause_of(error)}") from error
