"""What all detectors share: the way from pictures to detections, and what the engine asks of them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import asdict, replace
from functools import partial
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor, nn

from pydet import defaults
from pydet.data.classes import find_classes
from pydet.data.images import ImageSource, each_source, read_image
from pydet.data.resizing import InputFormat, Placement
from pydet.detectors.class_layers import ClassRows
from pydet.detectors.limits import NO_LIMIT, check_limits, cut_to
from pydet.detectors.modes import evaluating
from pydet.detectors.stages import Stage
from pydet.errors import InputError
from pydet.nn.losses import Mean
from pydet.structures import Detections, Sample, Targets
from pydet.structures.boxes import has_area
from pydet.structures.targets import can_look_at

if TYPE_CHECKING:
    from pydet.data.dataset import Dataset


class Detector(nn.Module, ABC):
    """A subclass implements `detect`, and to be trained, `loss_terms` and `stages`.

    It is built as `Subclass(classes, preset="default", *, pretrained=True, **changes)`, and keeps the
    preset with the changes as `settings`, a frozen dataclass of values that JSON can hold.
    """

    kind: ClassVar[str]
    """Its name in commands and checkpoints."""
    uses_keypoints: ClassVar[bool] = False
    finds_boxes: ClassVar[bool] = True
    """False for a detector that is scored in the true boxes, so that AP would mean nothing."""
    settings: Any
    trained_on: frozenset[bytes] | None = frozenset()
    """The fingerprints of the pictures that `train` has shown it. None if its checkpoint does not say."""

    def __init__(self, classes: Sequence[str], input_format: InputFormat) -> None:
        super().__init__()
        _check_classes(classes)
        self.classes = tuple(classes)
        self.input_format = input_format

    @abstractmethod
    def detect(self, images: Tensor, *, conf: float, iou: float, max_det: int) -> list[Detections]:
        """Finds the objects in a batch [B,C,H,W] of values in 0 to 1, in the pixels of that batch."""

    def predict(
        self,
        images: ImageSource | Iterable[ImageSource],
        *,
        conf: float = defaults.CONF,
        iou: float = defaults.IOU,
        max_det: int | None = None,
        size: int | tuple[int, int] | None = None,
        batch: int = 1,
    ) -> list[Detections]:
        """Finds the objects in each image, best first, in the pixels of the upright original.

        It always runs in evaluation mode, and leaves the model in the mode it was in.

        Args:
            images: One image or several: paths, PIL images, arrays [H,W,C] or tensors [C,H,W].
            conf: Keep detections that score above this.
            iou: Drop a detection that overlaps a better one of its class by more than this.
            max_det: Keep at most this many in an image, and warn if there were more.
            size: The network's input, as a side or (height, width), in place of the model's own.
            batch: How many images go through the network at once.
        """
        check_limits(conf, iou, max_det, batch)
        input_format = self.format_at(size)
        fitted = (input_format.fit(read_image(source)) for source in each_source(images))
        detect = partial(self.detect, conf=conf, iou=iou, max_det=NO_LIMIT)
        return cut_to(max_det, self.in_batches(detect, fitted, batch))

    def format_at(self, size: int | tuple[int, int] | None) -> InputFormat:
        """The input at a size that the caller asked for, or else at the model's own."""
        return self.input_format if size is None else self.input_format.resized(size)

    def in_batches(
        self, detect: Callable[..., list[Detections]], fitted: Iterable[tuple[Any, ...]], batch: int
    ) -> list[Detections]:
        """Runs `detect` on batches of (pixels, placement, further arguments) whose pixels are alike."""
        found: list[Detections] = []
        with evaluating(self):
            for _, alike in groupby(fitted, key=lambda fit: fit[0].shape):
                while chunk := list(islice(alike, batch)):
                    inputs, placements, *more = zip(*chunk, strict=True)
                    with torch.inference_mode():
                        detected = detect(self.as_input(stacked(inputs)), *more)
                    found += map(in_original, detected, placements)
        return found

    def as_input(self, pixels: Tensor) -> Tensor:
        """The pixels on the model's device and in its dtype."""
        return pixels.to(next(self.parameters(), torch.empty(0)))

    # Training

    def loss(
        self, images: Tensor, targets: Targets | Sequence[Sample | Mapping[str, Any]]
    ) -> dict[str, Tensor]:
        """The named terms of the loss, whose sum is to be minimised.

        Args:
            images: [B,C,H,W] in 0 to 1.
            targets: For each image a Sample, or a dict with "boxes" and "labels", in pixels of `images`.
        """
        if len(targets) != len(images):
            raise InputError(f"there are {len(images)} images, but targets for {len(targets)}")
        if not isinstance(targets, Targets):
            targets = Targets.of(targets)
            highest, rule = targets.labels.max(), f"labels count from 0 to {len(self.classes) - 1}"
            if not can_look_at(highest):
                torch._assert_async(highest < len(self.classes), rule)
            elif highest >= len(self.classes):
                raise InputError(f"{rule}, got {int(highest)}")
        terms = self.loss_terms(images, targets.to(images.device))
        return {name: term.value() for name, term in terms.items()}

    def loss_terms(self, images: Tensor, targets: Targets) -> dict[str, Mean]:
        raise NotImplementedError(f"{type(self).__name__} has no loss")

    def aligned(self, data: "Dataset") -> "Dataset":
        """The data with whatever else than classes has to be in the model's order."""
        return data

    def adapt_to(self, data: "Dataset") -> None:
        """Takes from the training data what the constructor was not told. `train` calls it first."""

    def stages(self) -> list[Stage]:
        raise NotImplementedError(f"{type(self).__name__} does not say how it is trained")

    # Evaluation

    def predict_samples(self, samples: Sequence[Sample], **limits: Any) -> list[Detections]:
        """`predict` for scoring. A detector that is given regions takes them from the samples."""
        return self.predict([sample.image for sample in samples], **limits)

    def measure(self, sample: Sample, found: Detections) -> dict[str, list[float]]:
        """Figures of the detector's own for one picture. Each name is averaged over the whole dataset."""
        return {}

    def merit(self, figures: Mapping[str, float]) -> float:
        """What training maximises when it picks the best weights: a share from 0 to 1, or minus an error."""
        return figures["ap"]

    # Building

    def config(self) -> dict[str, Any]:
        """All that `from_config` needs, as values that JSON can hold."""
        return asdict(self.settings)

    @classmethod
    def from_config(cls, classes: Sequence[str], config: Mapping[str, Any]) -> "Detector":
        """The same network with untrained weights. Nothing is downloaded."""
        arguments = {**config, "pretrained": False}
        return cls(classes, **arguments)

    def class_layers(self) -> dict[str, ClassRows]:
        """The layers whose outputs depend on the classes, by their names in the model."""
        return {}

    def config_for(self, classes: Sequence[str]) -> dict[str, Any]:
        """`config` for a model with other classes."""
        return self.config()

    def with_classes(self, classes: Sequence[str]) -> "Detector":
        """A copy for other classes, which are matched by name. It forgets only the classes that go."""
        _check_classes(classes)
        if tuple(classes) == self.classes:
            return deepcopy(self)
        state, sources = self.state_dict(), find_classes(self.classes, classes)
        for layer, rows in self.class_layers().items():
            for name, values in self.get_submodule(layer).state_dict(prefix=f"{layer}.").items():
                if values.ndim > 0:
                    state[name] = rows.rearranged(name, values, len(self.classes), sources)
        return self._rebuilt(classes, self.config_for(classes), state)

    def with_settings(self, changes: Mapping[str, Any]) -> "Detector":
        """The same weights under other settings, such as another size."""
        if not changes:
            return self
        if unknown := changes.keys() - self.config().keys():
            raise InputError(f"this model has no setting {min(unknown)!r}; it has {', '.join(self.config())}")
        try:
            return self._rebuilt(self.classes, self.config() | dict(changes), self.state_dict())
        except RuntimeError as error:
            raise InputError(f"the model's weights do not fit a change of {', '.join(changes)}") from error

    def _rebuilt(
        self, classes: Sequence[str], config: Mapping[str, Any], state: Mapping[str, Tensor]
    ) -> "Detector":
        model = self.from_config(classes, config)
        model.load_state_dict(state)
        model.trained_on = self.trained_on
        return model.to(next(self.parameters()).device).train(self.training)


def _check_classes(classes: Sequence[str]) -> None:
    if isinstance(classes, str) or not classes or not all(isinstance(name, str) for name in classes):
        raise InputError(f"classes must be a list of one or more names, got {classes!r}")


def stacked(images: Sequence[Tensor]) -> Tensor:
    """Channels stay last in memory, as decoders leave them and networks want them."""
    return torch.stack([image.permute(1, 2, 0) for image in images]).permute(0, 3, 1, 2)


def in_original(found: Detections, placement: Placement) -> Detections:
    """Moves detections to the original image, and drops those that lie wholly outside it."""
    boxes = placement.boxes_in_original(found.boxes)
    keypoints = None if found.keypoints is None else placement.points_in_original(found.keypoints)
    visible = has_area(boxes)
    return replace(found, boxes=boxes, keypoints=keypoints)[visible]
