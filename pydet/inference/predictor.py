"""What every model can do, also one that cannot be trained: find the objects in pictures."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, ClassVar, TypedDict, TypeVar

import torch
from torch import Tensor, nn
from torch.profiler import record_function

from pydet import defaults
from pydet.errors import InputError
from pydet.inference.limits import NO_LIMIT, Conf, Limits, check_limits, labels_of, thresholds_of
from pydet.inference.pipeline import (
    Choice,
    Find,
    Request,
    fitted,
    in_batches,
    in_full_size,
    in_tiles,
    mapped_back,
)
from pydet.inference.suppression import best_detections
from pydet.inference.tiles import tile_shape
from pydet.media.read_ahead import decoders_for, paired
from pydet.media.sources import Picture, Source, is_live, read_pictures
from pydet.nn.modes import evaluating
from pydet.structures import Detections, Sample
from pydet.transforms.resizing import InputFormat, Placement

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from pydet.data.dataset import Dataset

Result = TypeVar("Result")


class StreamOptions(TypedDict, total=False):
    """The options of `Predictor.stream`, for editors and type checkers."""

    conf: Conf | None
    iou: float | None
    max_det: int | None
    size: int | tuple[int, int] | None
    batch: int
    classes: Iterable[str] | None
    agnostic: bool
    tile: int | tuple[int, int] | None
    recursive: bool
    every: int
    read_ahead: bool | None


class Predictor(nn.Module):
    """A model that predicts and is scored. A subclass implements `candidates`, or else `detect`."""

    kind: ClassVar[str]
    """Its name in commands and checkpoints."""
    uses_keypoints: ClassVar[bool] = False
    finds_boxes: ClassVar[bool] = True
    """False for a detector that is scored in the true boxes, so that AP would mean nothing."""
    networks: ClassVar[tuple[str, ...]] = ()
    """The methods, from one batch to tensors of fixed shapes, that `optimize` may hand to another runtime."""
    works_outside_networks: ClassVar[bool] = False
    """Whether much of its time goes to other steps, which then need torch's threads."""
    needs_all_pixels: ClassVar[bool] = False
    """Whether it looks at more of a picture than the network's input, so that none may be reduced."""
    tile = 0
    """If above 0, the side of the tiles that it was trained on, and that it searches by default."""
    picture_size = 0
    """The usual side of the pictures that those tiles were cut from, or 0 if that is not known."""
    default_conf: Conf = defaults.CONF
    """The threshold of the classes for which the caller names none."""
    default_iou = defaults.IOU
    """The threshold of its NMS if the caller names none. At 1, nothing is dropped."""
    diou_exponent: float | None = None
    """If given, NMS is by distance IoU with this exponent."""
    trained_on: frozenset[bytes] | None = frozenset()
    """The fingerprints of the pictures that `train` has shown it. None if its file does not say."""
    trained_on_looks: frozenset[bytes] = frozenset()
    """Their perceptual hashes."""
    _is_frozen = False

    def __init__(self, classes: Sequence[str], input_format: InputFormat) -> None:
        super().__init__()
        check_classes(classes)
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

    def best_candidates(
        self, images: Tensor, placements: Sequence[Placement] | None = None, **limits: "Unpack[Limits]"
    ) -> list[Detections]:
        """The `candidates` that NMS leaves. With `placements`, they are mapped back to those pictures."""
        boxes, scores = self.candidates(images)
        with record_function("post-processing"):
            return best_detections(boxes, scores, self.classes, placements, self.diou_exponent, **limits)

    def stream(
        self,
        images: Source,
        *,
        conf: Conf | None = None,
        iou: float | None = None,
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
                a picture file as bytes or as an open file, a PIL image, an array [H,W,C] or a tensor [C,H,W].
                Each frame of a video or an animation has a result of its own.
            conf: Keep detections that score above this: a number, or numbers by class name, such as
                `{"cat": 0.3}`. By default it is 0.25, but an ONNX file with NMS has its own.
            iou: Drop a detection that overlaps a better one of its class by more than this. By default
                it is 0.45, but a published Hugging Face model drops none, and an ONNX file has its own.
            max_det: Keep at most this many in an image, and warn if there were more.
            size: The network's input, as a side or (height, width), in place of the model's own.
            batch: How many images or tiles go through the network at once.
            classes: Keep only the classes with these names.
            agnostic: Also drop a detection that overlaps a better one of another class.
            tile: Also search overlapping tiles of this side or (height, width), in the picture's pixels. By
                default a model that was trained on tiles uses those, and larger ones if the picture is
                larger than its training pictures. 0 is for none.
            recursive: Also read the folders inside a folder.
            every: Take one frame of a video in so many.
            read_ahead: Whether later pictures may be read before a result is taken, to keep all threads busy.
                By default they may, but not from an iterator or a camera, which can be live.
        """
        check_limits(conf, iou, max_det, batch)
        if every < 1:
            raise InputError(f"every must be at least 1, got {every}")
        read_ahead = not is_live(images) if read_ahead is None else read_ahead
        thresholds = thresholds_of(self.classes, self.default_conf, conf)
        request = Request(
            thresholds, self.default_iou if iou is None else iou, self.format_at(size), batch, read_ahead
        )
        labels = None if classes is None else labels_of(classes, self.classes)
        find: Find = self.find
        if shape := self.tile if tile is None else tile:
            picture_size = self.picture_size if tile is None else 0
            find = partial(in_tiles, find, tile_shape(shape), picture_size, self.tile > 0)
        threads = decoders_for(self.device) if read_ahead else 0
        pictures = read_pictures(images, recursive, every, threads, batch, None, self.least_side(size, tile))
        between_classes = defaults.IOU if iou is None else iou
        choose = Choice(thresholds, labels, between_classes if agnostic else None, max_det)
        return (
            replace(choose(in_full_size(found, picture)), frame=picture.frame, source=picture.source)
            for picture, found in paired(partial(find, request=request), pictures)
        )

    def predict(self, images: Source, **options: "Unpack[StreamOptions]") -> list[Detections]:
        """`stream`, with all its options, as a list. A video's frames are not kept."""
        return [replace(found, frame=None) for found in self.stream(images, **options)]

    def find(self, pictures: Iterable[Picture], request: Request) -> Iterator[Detections]:
        """The step of `stream` that differs between detectors: from decoded pictures to all their objects."""
        limits: Limits = {"conf": request.conf, "iou": request.iou, "max_det": NO_LIMIT}

        def detect(images: Tensor, placements: Sequence[Placement]) -> list[Detections]:
            if type(self).detect is Predictor.detect:  # Padded boxes are mapped back a batch at a time.
                return self.best_candidates(images, placements, **limits)
            return mapped_back(self.detect(images, **limits), placements)

        return in_batches(partial(self.infer, detect), fitted(pictures, request, self.device), request.batch)

    def infer(self, function: Callable[..., Result], pixels: Tensor, *more: object) -> Result:
        """Calls it in evaluation and inference mode, which must not last while a stream's caller runs."""
        with nullcontext() if self._is_frozen else evaluating(self), torch.inference_mode():
            return function(self.as_input(pixels), *more)

    def optimize(self, *, cache: bool = False) -> "Predictor":
        """A frozen copy that predicts faster: on ONNX Runtime on the CPU, and in half precision on a GPU.

        Args:
            cache: Keep the prepared networks on disk, for the next process that optimizes the same model.
        """
        return self

    def frozen_copy(self) -> "Predictor":
        """For `optimize` and export. Its weights never change, so it may work out what follows from them."""
        copy = deepcopy(self).eval().requires_grad_(False)
        copy._is_frozen = True
        return copy

    def format_at(self, size: int | tuple[int, int] | None) -> InputFormat:
        """The input at a size that the caller asked for, or else at the model's own."""
        return self.input_format if size is None else self.input_format.resized(size)

    def least_side(self, size: int | tuple[int, int] | None, tile: int | tuple[int, int] | None) -> int:
        """How far a large photo may be reduced while it is decoded, which saves much time, or 0."""
        has_tiles = self.tile if tile is None else tile
        return 0 if has_tiles or self.needs_all_pixels else self.format_at(size).least_side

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

    def aligned(self, data: "Dataset") -> "Dataset":
        """The data with whatever else than classes has to be in the model's order."""
        return data

    def predict_samples(
        self, samples: Sequence[Sample], **options: "Unpack[StreamOptions]"
    ) -> list[Detections]:
        """`predict` for scoring. A detector that is given regions takes them from the samples."""
        return self.predict([Picture(sample.image) for sample in samples], **options)

    def measure(self, sample: Sample, found: Detections) -> dict[str, list[float]]:
        """Figures of the detector's own for one picture. Each name is averaged over the whole dataset."""
        return {}


def check_classes(classes: Sequence[str]) -> None:
    if isinstance(classes, str) or not classes or not all(isinstance(name, str) for name in classes):
        raise InputError(f"classes must be a list of one or more names, got {classes!r}")
