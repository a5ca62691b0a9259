"""What all detectors share: the way from a user's pictures to detections in those pictures' pixels."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice

import torch
from torch import Tensor, nn

from pydet import defaults
from pydet.data.images import ImageSource, each_source, read_image
from pydet.data.resizing import InputFormat, Placement
from pydet.errors import InputError
from pydet.structures import Detections


class Detector(nn.Module, ABC):
    """A subclass states its classes and its input format, and implements `detect`."""

    def __init__(self, classes: Sequence[str], input_format: InputFormat) -> None:
        super().__init__()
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
        max_det: int = defaults.MAX_DET,
        size: int | tuple[int, int] | None = None,
        batch: int = 1,
    ) -> list[Detections]:
        """Finds the objects in each image, best first, in the pixels of the upright original.

        It always runs in evaluation mode, and leaves the model in the mode it was in.

        Args:
            images: One image or several: paths, PIL images, arrays [H,W,C] or tensors [C,H,W].
            conf: Keep detections that score above this.
            iou: Drop a detection that overlaps a better one of its class by more than this.
            max_det: Keep at most this many in an image.
            size: The network's input, as a side or (height, width), in place of the model's own.
            batch: How many images go through the network at once.
        """
        _check_settings(conf, iou, max_det, batch)
        input_format = self.input_format if size is None else self.input_format.resized(size)
        parameter = next(self.parameters(), torch.empty(0))
        fitted = (input_format.fit(read_image(source)) for source in each_source(images))

        found: list[Detections] = []
        with _evaluating(self):
            while chunk := list(islice(fitted, batch)):
                inputs, placements = zip(*chunk, strict=True)
                with torch.inference_mode():
                    pixels = torch.stack(inputs).to(parameter)
                    detected = self.detect(pixels, conf=conf, iou=iou, max_det=max_det)
                found += map(_in_original, detected, placements)
        return found


def _check_settings(conf: float, iou: float, max_det: int, batch: int) -> None:
    for name, fraction in ("conf", conf), ("iou", iou):
        if not 0 <= fraction <= 1:
            raise InputError(f"{name} must be from 0 to 1, got {fraction}")
    for name, count, least in ("max_det", max_det, 0), ("batch", batch, 1):
        if count < least:
            raise InputError(f"{name} must be at least {least}, got {count}")


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    # Module by module, because model.train() would also wake a batch norm that the user has frozen.
    training = [module for module in model.modules() if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def _in_original(found: Detections, placement: Placement) -> Detections:
    """Moves detections to the original image, and drops those that lie wholly outside it."""
    boxes = placement.boxes_in_original(found.boxes)
    keypoints = None if found.keypoints is None else placement.points_in_original(found.keypoints)
    visible = (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
    return replace(found, boxes=boxes, keypoints=keypoints)[visible]
