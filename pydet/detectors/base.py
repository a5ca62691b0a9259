"""What all detectors share: prediction, and what the engine asks of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import asdict, replace
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import torch
from torch import Tensor, nn
from torch.profiler import record_function

from pydet import defaults
from pydet._private_torch import assert_on_device
from pydet.detectors.class_layers import ClassRows
from pydet.detectors.stages import Stage
from pydet.errors import InputError
from pydet.inference.limits import NO_LIMIT, check_limits
from pydet.inference.pipeline import (
    Choice,
    Find,
    Request,
    each_result,
    fitted,
    in_batches,
    in_tiles,
    labels_of,
    mapped_back,
)
from pydet.inference.suppression import best_detections
from pydet.inference.tiles import tile_shape
from pydet.media.read_ahead import decoders_for
from pydet.media.sources import Picture, Source, is_live, read_pictures
from pydet.nn.losses import Mean
from pydet.nn.modes import evaluating
from pydet.structures import Detections, Sample, Targets
from pydet.structures.classes import find_classes
from pydet.structures.targets import can_look_at
from pydet.transforms.resizing import InputFormat, Placement

if TYPE_CHECKING:
    from pydet.data.dataset import Dataset

Result = TypeVar("Result")


class Detector(nn.Module):
    """A subclass implements `candidates` or else `detect`, and to be trained, `loss_terms` and `stages`.

    It is built as `Subclass(classes, preset="default", *, pretrained=True, **changes)`, and keeps the
    preset with the changes as `settings`, a frozen dataclass of values that JSON can hold.
    """

    kind: ClassVar[str]
    """Its name in commands and checkpoints."""
    uses_keypoints: ClassVar[bool] = False
    finds_boxes: ClassVar[bool] = True
    """False for a detector that is scored in the true boxes, so that AP would mean nothing."""
    networks: ClassVar[tuple[str, ...]] = ()
    """The methods, from one batch to tensors of fixed shapes, that `optimize` may hand to another runtime."""
    settings: Any
    tile = 0
    """If above 0, the side of the tiles that it was trained on, and that it searches by default."""
    diou_exponent: float | None = None
    """If given, NMS is by distance IoU with this exponent."""
    _is_frozen = False
    trained_on: frozenset[bytes] | None = frozenset()
    """The fingerprints of the pictures that `train` has shown it. None if its checkpoint does not say."""

    def __init__(self, classes: Sequence[str], input_format: InputFormat) -> None:
        super().__init__()
        _check_classes(classes)
        self.classes = tuple(classes)
        self.input_format = input_format

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """All that may be an object in a batch [B,C,H,W] of values in 0 to 1, in the pixels of that batch.

        Returns:
            Boxes [B,N,4], or [B,N,C,4] if each class has its own, and scores [B,N,C]. N follows from the
            batch's shape alone, so that prediction and export can both use them.
        """
        raise NotImplementedError(f"{type(self).__name__} does not give a fixed number of candidate boxes")

    def detect(self, images: Tensor, *, conf: float, iou: float, max_det: int) -> list[Detections]:
        """Finds the objects in a batch [B,C,H,W] of values in 0 to 1, in the pixels of that batch."""
        return self.best_candidates(images, conf=conf, iou=iou, max_det=max_det)

    def best_candidates(self, images: Tensor, **options: Any) -> list[Detections]:
        """The `candidates` that NMS leaves. It takes the options of `best_detections`."""
        boxes, scores = self.candidates(images)
        with record_function("post-processing"):
            return best_detections(boxes, scores, self.classes, diou_exponent=self.diou_exponent, **options)

    def stream(
        self,
        images: Source,
        *,
        conf: float = defaults.CONF,
        iou: float = defaults.IOU,
        max_det: int | None = None,
        size: int | tuple[int, int] | None = None,
        batch: int = 1,
        classes: Iterable[str] | None = None,
        agnostic: bool = False,
        tile: int | tuple[int, int] | None = None,
        recursive: bool = False,
        every: int = 1,
        read_ahead: bool | None = None,
    ) -> Iterator[Detections]:
        """Finds the objects in each picture or frame, best first, in the pixels of the upright original.

        It is lazy, and its memory is constant. It always runs in evaluation mode, and leaves the model in the
        mode it was in.

        Args:
            images: One or several of: the path of a picture, folder or video, a camera such as "camera:0",
                a PIL image, an array [H,W,C] or a tensor [C,H,W].
            conf: Keep detections that score above this.
            iou: Drop a detection that overlaps a better one of its class by more than this.
            max_det: Keep at most this many in an image, and warn if there were more.
            size: The network's input, as a side or (height, width), in place of the model's own.
            batch: How many images or tiles go through the network at once.
            classes: Keep only the classes with these names.
            agnostic: Also drop a detection that overlaps a better one of another class.
            tile: Also search overlapping tiles of this side or (height, width), in the picture's pixels. By
                default a model that was trained on tiles uses those. 0 is for none.
            recursive: Also read the folders inside a folder.
            every: Take one frame of a video in so many.
            read_ahead: Whether later pictures may be read before a result is taken, to keep all threads busy.
                By default they may, but not from an iterator or a camera, which can be live.
        """
        check_limits(conf, iou, max_det, batch)
        if every < 1:
            raise InputError(f"every must be at least 1, got {every}")
        read_ahead = not is_live(images) if read_ahead is None else read_ahead
        request = Request(conf, iou, self.format_at(size), batch, read_ahead)
        labels = None if classes is None else labels_of(classes, self.classes)
        tile = self.tile if tile is None else tile
        find: Find = self.find if tile == 0 else partial(in_tiles, self.find, tile_shape(tile))
        pictures = read_pictures(
            images, recursive, every, decoders_for(self.device) if read_ahead else 0, batch
        )
        return map(Choice(labels, iou if agnostic else None, max_det), each_result(find, pictures, request))

    def predict(self, images: Source, **options: Any) -> list[Detections]:
        """`stream`, with all its options, as a list. A video's frames are not kept."""
        return [replace(found, frame=None) for found in self.stream(images, **options)]

    def find(self, pictures: Iterable[Picture], request: Request) -> Iterator[Detections]:
        """The step of `stream` that differs between detectors: from decoded pictures to all their objects."""
        limits: dict[str, Any] = {"conf": request.conf, "iou": request.iou, "max_det": NO_LIMIT}

        def detect(images: Tensor, placements: Sequence[Placement]) -> list[Detections]:
            if type(self).detect is Detector.detect:  # Padded boxes are mapped back a batch at a time.
                return self.best_candidates(images, placements=placements, **limits)
            return mapped_back(self.detect(images, **limits), placements)

        return in_batches(partial(self.infer, detect), fitted(pictures, request, self.device), request.batch)

    def infer(self, function: Callable[..., Result], pixels: Tensor, *more: Any) -> Result:
        """Calls it in evaluation and inference mode, which must not last while a stream's caller runs."""
        with nullcontext() if self._is_frozen else evaluating(self), torch.inference_mode():
            return function(self.as_input(pixels), *more)

    def optimize(self, *, cache: bool = False) -> "Detector":
        """A frozen copy that predicts faster: on ONNX Runtime on the CPU, and in half precision on a GPU.

        Args:
            cache: Keep the prepared networks on disk, for the next process that optimizes the same model.
        """
        from pydet.inference.optimized import Optimized

        return Optimized(self, cache)

    def frozen_copy(self) -> "Detector":
        """For `optimize` and export. Its weights never change, so it may work out what follows from them."""
        copy = deepcopy(self).eval().requires_grad_(False)
        copy._is_frozen = True
        return copy

    def export_facts(self) -> dict[str, Any]:
        """What an exported file needs besides the graph. It raises if the detector cannot be exported."""
        return {}

    def format_at(self, size: int | tuple[int, int] | None) -> InputFormat:
        """The input at a size that the caller asked for, or else at the model's own."""
        return self.input_format if size is None else self.input_format.resized(size)

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters(), torch.empty(0)).device

    def as_input(self, pixels: Tensor) -> Tensor:
        """The pixels on the model's device and in its dtype."""
        if self.input_format.takes_bytes and pixels.dtype == torch.uint8:
            return pixels
        like = next(self.parameters(), torch.empty(0))
        return pixels.to(like, non_blocking=like.is_cuda)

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
            highest, rule = targets.labels.max(), f"labels must be from 0 to {len(self.classes) - 1}"
            if not can_look_at(highest):
                assert_on_device(highest < len(self.classes), rule)
            elif highest >= len(self.classes):
                raise InputError(f"{rule}, got {int(highest)}")
        terms = self.loss_terms(images, targets.to(images.device))
        return {name: term.value() for name, term in terms.items()}

    def loss_terms(self, images: Tensor, targets: Targets) -> dict[str, Mean]:
        """The terms of `loss`, each as a total and its divisor, so that processes can share a batch."""
        raise NotImplementedError(f"{type(self).__name__} has no loss")

    def aligned(self, data: "Dataset") -> "Dataset":
        """The data with whatever else than classes has to be in the model's order."""
        return data

    def adapt_to(self, data: "Dataset") -> None:
        """Takes from the training data what the constructor was not told. `train` calls it first."""

    def choose_for(self, data: "Dataset", on_gpu: bool, pixels: float = 0) -> dict[str, Any]:
        """Changes to settings that the constructor left open, as values that JSON can hold.

        Args:
            pixels: About how many input pixels the run has time to train on, or 0 if that is not known.
        """
        return {}

    def adopt(self, chosen: Mapping[str, Any]) -> None:
        """Takes on what `choose_for` gave, now or when the run was first started."""

    def stages(self) -> list[Stage]:
        """The parts of its training, which `train` runs in this order."""
        raise NotImplementedError(f"{type(self).__name__} does not say how it is trained")

    # Evaluation

    def predict_samples(self, samples: Sequence[Sample], **limits: Any) -> list[Detections]:
        """`predict` for scoring. A detector that is given regions takes them from the samples."""
        return self.predict([sample.image for sample in samples], **limits)

    def measure(self, sample: Sample, found: Detections) -> dict[str, list[float]]:
        """Figures of the detector's own for one picture. Each name is averaged over the whole dataset."""
        return {}

    def fitness(self, figures: Mapping[str, float]) -> float:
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
        return model.to(self.device).train(self.training)


def _check_classes(classes: Sequence[str]) -> None:
    if isinstance(classes, str) or not classes or not all(isinstance(name, str) for name in classes):
        raise InputError(f"classes must be a list of one or more names, got {classes!r}")
