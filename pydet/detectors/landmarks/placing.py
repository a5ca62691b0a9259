"""Puts landmarks in given boxes, with a network that sees a square around each."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from PIL.Image import Image
from torch import Tensor

from pydet import defaults, ops
from pydet.data.dataset import Dataset
from pydet.detectors.landmarks.examples import cutout_of, labelled_objects
from pydet.errors import InputError
from pydet.inference.given_boxes import as_boxes, with_boxes
from pydet.inference.pipeline import Request
from pydet.inference.predictor import Predictor, StreamOptions
from pydet.media.images import read_image
from pydet.media.sources import Picture, Source
from pydet.nn.modes import evaluating
from pydet.structures import Detections, Sample
from pydet.transforms.augmentation import to_pixels
from pydet.transforms.mirroring import twins

# iBUG's 68 points on a face. Each range is its own mirror image when reversed, as are the pairs.
_FACE_POINTS = 68
_FACE_RANGES = ((0, 16), (17, 26), (31, 35), (48, 54), (55, 59), (60, 64), (65, 67))
_FACE_PAIRS = ((36, 45), (37, 44), (38, 43), (39, 42), (40, 47), (41, 46))
_OUTER_EYE_CORNERS = 36, 45


def is_face(names: Sequence[str]) -> bool:
    return len(names) == _FACE_POINTS and all(name.isdecimal() for name in names)


def mirror_order(names: Sequence[str]) -> tuple[int, ...]:
    """For each point, the one that takes its place in a mirror; or nothing, if the names do not tell."""
    if is_face(names):
        order = list(range(_FACE_POINTS))
        for first, last in _FACE_RANGES:
            order[first : last + 1] = range(last, first - 1, -1)
        for left, right in _FACE_PAIRS:
            order[left], order[right] = right, left
        return tuple(order)
    order = twins(names)
    return tuple(order) if sorted(order) == list(range(len(names))) != order else ()


def normalised_errors(found: Tensor, truth: Tensor, boxes: Tensor, names: Sequence[str]) -> Tensor:
    """For each object, the mean distance of its labelled points [N,K,2], and NaN if it has none.

    The unit is the distance between the outer eye corners for a face, and else the root of the box's area.
    """
    if is_face(names):
        left, right = _OUTER_EYE_CORNERS
        unit = (truth[:, left] - truth[:, right]).norm(dim=1)
    else:
        unit = ops.box_area(boxes).sqrt()
    return (found - truth).norm(dim=2).nanmean(dim=1) / unit


if TYPE_CHECKING:
    from typing_extensions import Unpack

_CUTOUTS_AT_ONCE = 32


class LandmarkPlacer(Predictor):
    """A subclass has `points`, and a `forward` that gives Pc's logit and each point's x and y for cutouts."""

    uses_keypoints = True
    needs_all_pixels = True
    finds_boxes = False

    @property
    def points(self) -> tuple[str, ...]:
        """The names of the landmarks."""
        raise NotImplementedError

    def aligned(self, data: Dataset) -> Dataset:
        """Points are matched by name, where the data has the model's."""
        is_reordered = sorted(data.keypoint_names) == sorted(self.points)
        return data.with_keypoints(self.points) if is_reordered else data

    def detect(self, images: Tensor, *, conf: float, iou: float, max_det: int) -> list[Detections]:
        """Takes each image for the box of one object."""
        return self.predict(images.clamp(0, 1), conf=conf, max_det=max_det)

    def stream(
        self, images: Source, *, boxes: Any = None, **options: "Unpack[StreamOptions]"
    ) -> Iterator[Detections]:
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

    def predict(
        self, images: Source, *, boxes: Any = None, **options: "Unpack[StreamOptions]"
    ) -> list[Detections]:
        return [replace(found, frame=None) for found in self.stream(images, boxes=boxes, **options)]

    def find(self, pictures: Iterable[Picture], request: Request) -> Iterator[Detections]:
        for picture in pictures:
            with evaluating(self), torch.no_grad():
                found = self._place(read_image(picture.image), picture.boxes, max(request.input_format.size))
            yield found[found.scores > request.conf] if request.conf else found

    def _place(self, image: Image, given: Any, side: int) -> Detections:
        boxes = as_boxes([[0, 0, *image.size]] if given is None else given, "boxes")
        cutouts = [cutout_of(box) for box in boxes]
        outputs = [self.as_input(torch.empty(0, 1 + 2 * len(self.points))).float()]
        for start in range(0, len(cutouts), _CUTOUTS_AT_ONCE):
            pixels = [
                to_pixels(cutout.take(image, side)) for cutout in cutouts[start : start + _CUTOUTS_AT_ONCE]
            ]
            outputs.append(self(self.as_input(torch.stack(pixels))).float())
        y = torch.cat(outputs)
        points = y[:, 1:].unflatten(1, (len(self.points), 2))
        for row, cutout in zip(points, cutouts, strict=True):
            row.copy_(cutout.to_picture(row))
        if isinstance(given, Detections):
            return replace(given.to(y.device), scores=y[:, 0].sigmoid(), keypoints=points)
        labels = torch.zeros(len(y), dtype=torch.int64, device=y.device)
        return Detections(boxes.to(y.device), y[:, 0].sigmoid(), labels, self.classes, points)

    def predict_samples(
        self, samples: Sequence[Sample], **limits: "Unpack[StreamOptions]"
    ) -> list[Detections]:
        """In the true boxes, all of which count whatever their Pc."""
        boxes = [labelled_objects(sample).boxes for sample in samples]
        return self.predict(
            [sample.image for sample in samples],
            boxes=boxes,
            size=limits.get("size"),
            tile=limits.get("tile"),
        )

    def measure(self, sample: Sample, found: Detections) -> dict[str, list[float]]:
        objects = labelled_objects(sample)
        if objects.keypoints is None or found.keypoints is None or len(found) == 0:
            return {}
        if objects.keypoints.shape != found.keypoints.shape:
            raise InputError(
                f"the model has {found.keypoints.shape[1]} points, and the data {objects.keypoints.shape[1]}"
            )
        errors = normalised_errors(found.keypoints, objects.keypoints, objects.boxes, self.points)
        return {"nme": errors.tolist()}
