"""What R-CNN and Fast R-CNN share: their regions come from selective search, or from the user."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from torch.profiler import record_function

from pydet import ops
from pydet.data.dataset import Supply
from pydet.data.training_set import TrainingSet
from pydet.detectors.base import Detector
from pydet.detectors.proposals.selective_search import cached_search, check_search, selective_search
from pydet.detectors.stages import Budget, FitStage
from pydet.errors import InputError
from pydet.inference.given_boxes import as_boxes, with_boxes
from pydet.inference.limits import NO_LIMIT, is_crowded, warn_of_few_proposals
from pydet.inference.pipeline import Request, in_batches, mapped_back
from pydet.inference.predictor import StreamOptions
from pydet.media.images import ImageSource
from pydet.media.sources import Picture, Source
from pydet.structures import Detections, Sample
from pydet.structures.boxes import has_area
from pydet.transforms.augmentation import Augmentation, Draw
from pydet.transforms.resizing import InputFormat, Placement, uploaded

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True)
class ProposalSearch:
    """How a detector looks for its regions.

    Attributes:
        mode: Selective search's "single", "fast" or "quality".
        size: A picture with more pixels than a square of this side is shrunk for the search.
        count: How many of the best regions are kept.
    """

    mode: str
    size: int
    count: int

    def __post_init__(self) -> None:
        check_search(self.mode, 0, self.size)
        if self.count < 1:
            raise InputError(f"the number of proposals must be at least 1, got {self.count}")

    def __call__(self, image: ImageSource, *, cached: bool = False) -> Tensor:
        search = cached_search if cached else selective_search
        with record_function("proposals"):
            return search(image, self.mode, size=self.size)[: self.count]


@dataclass(frozen=True)
class ProposalExamples:
    """The `examples` of a `GradientStage`: one augmented picture, whose proposals have moved with it."""

    search: ProposalSearch
    augmentation: Augmentation

    def __call__(self, data: TrainingSet, draw: Draw) -> list[Sample]:
        return [self.augmentation.apply([self.decoded(data, draw.picture)], draw.rng)]

    def decoded(self, data: TrainingSet, index: int) -> Sample:
        """A sample with a PIL image, and with its own proposals or else those of the search."""
        sample = data.decoded(index, self.augmentation.max_side)
        if sample.proposals is not None:
            return sample
        return replace(sample, proposals=self.search(sample.image, cached=data.supply < Supply.RANDOM))

    def stage(self, share: float) -> FitStage:
        """The stage that fills the cache. What it has no time for is searched when it is first drawn."""
        return FitStage("proposals", self._fill_cache, share)

    def _fill_cache(self, data: TrainingSet, budget: Budget) -> None:
        for index in budget.pictures(len(data) if data.supply < Supply.RANDOM else 0):
            self.decoded(data, index)


class ProposalDetector(Detector, ABC):
    """A subclass implements `detect_in`, and trains on `ProposalExamples(self.search, augmentation)`."""

    works_outside_networks = True
    needs_all_pixels = True

    def __init__(self, classes: Sequence[str], input_format: InputFormat, search: ProposalSearch) -> None:
        super().__init__(classes, input_format)
        self.search = search

    @abstractmethod
    def detect_in(
        self, images: Tensor, proposals: list[Tensor], *, conf: float, iou: float, max_det: int
    ) -> list[Detections]:
        """`detect` among the given regions: for each image float32 [P,4] on its device, where P may be 0."""

    def propose(self, image: ImageSource) -> Tensor:
        """The regions [P,4] that the detector examines in a picture, best first."""
        return self.search(image)

    def padded_regions(self, images: Tensor, proposals: Sequence[Tensor] | None) -> Tensor:
        """[B,P,4] with P >= 1, padded with boxes of zeros: the given proposals, or else the search's."""
        if proposals is None:
            proposals = [self.propose(image.clamp(0, 1)) for image in images]
        if len(proposals) != len(images):
            raise InputError(f"there are {len(images)} images, but proposals for {len(proposals)}")
        regions = pad_sequence([boxes.to(images.device).float() for boxes in proposals], batch_first=True)
        return regions if regions.shape[1] else F.pad(regions, (0, 0, 0, 1))

    def detect(self, images: Tensor, *, conf: float, iou: float, max_det: int) -> list[Detections]:
        proposals = [self.propose(image.clamp(0, 1)).to(images.device) for image in images]
        return self.detect_in(images, proposals, conf=conf, iou=iou, max_det=max_det)

    def stream(
        self, images: Source, *, proposals: Any = None, **options: "Unpack[StreamOptions]"
    ) -> Iterator[Detections]:
        """As `Predictor.stream`.

        Args:
            proposals: Regions to examine in place of the search's, as xyxy in pixels of the upright
                original: [P,4] for one image, or a list with [P,4] or None for each of several.
        """
        return super().stream(with_boxes(images, proposals, "proposals"), **options)

    def predict(
        self, images: Source, *, proposals: Any = None, **options: "Unpack[StreamOptions]"
    ) -> list[Detections]:
        return super().predict(with_boxes(images, proposals, "proposals"), **options)

    def find(self, pictures: Iterable[Picture], request: Request) -> Iterator[Detections]:
        def detect(
            pixels: Tensor, placements: Sequence[Placement], regions: Sequence[Tensor]
        ) -> list[Detections]:
            on_device = [boxes.to(pixels.device) for boxes in regions]
            detections = self.detect_in(
                pixels, on_device, conf=request.conf, iou=request.iou, max_det=NO_LIMIT
            )
            for found, boxes in zip(detections, regions, strict=True):
                if len(boxes) == self.search.count and is_crowded(found[found.scores > 0.5], len(boxes)):
                    warn_of_few_proposals(len(boxes))
            return mapped_back(detections, placements)

        fitted = (self._fit(picture.image, picture.boxes, request.input_format) for picture in pictures)
        return in_batches(partial(self.infer, detect), fitted, request.batch)

    def export_facts(self) -> dict[str, Any]:
        raise InputError(
            f"a {self.kind} model cannot be exported: its regions come from selective search, "
            "which ONNX cannot express. Faster R-CNN proposes its own"
        )

    def predict_samples(
        self, samples: Sequence[Sample], **limits: "Unpack[StreamOptions]"
    ) -> list[Detections]:
        """Uses the cache, since training scores the same pictures again and again."""
        if limits.get("tile") is not None:
            return super().predict_samples(samples, **limits)
        images = [sample.image for sample in samples]
        proposals = [
            self.search(image, cached=True) if sample.proposals is None else sample.proposals
            for image, sample in zip(images, samples, strict=True)
        ]
        return self.predict(images, proposals=proposals, **limits) if images else []

    def _fit(self, image: Tensor, given: Any, input_format: InputFormat) -> tuple[Tensor, Placement, Tensor]:
        regions = self.propose(image) if given is None else as_boxes(given, "proposals")
        regions = ops.clip_boxes_to_image(regions, (image.shape[1], image.shape[2]))
        regions = regions[has_area(regions)]
        pixels, placement = input_format.prepare(image)
        pixels = input_format.finish(uploaded(pixels, self.device), placement)
        return pixels, placement, placement.points_in_input(regions.unflatten(1, (2, 2))).flatten(1)
