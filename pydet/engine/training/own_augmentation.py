"""A user's own augmentation, which is called as torchvision's v2 transforms are."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from pydet import ops
from pydet.data.dataset import Supply
from pydet.data.sequences import seeded
from pydet.data.training_set import TrainingSet
from pydet.errors import InputError, cause_of
from pydet.media.images import MAX_PIXELS, ImageSource, read_reduced
from pydet.structures import Sample
from pydet.structures.boxes import has_area
from pydet.transforms.augmentation import to_bytes

Augment = Callable[[Any, dict[str, Any]], tuple[Any, Mapping[str, Any]]]

IGNORED = -1
"""The label of crowds and difficult objects. Transforms that drop boxes would not drop flags with them."""


class AugmentedSet(TrainingSet):
    """Each picture goes through `augment`, at its full size, before a detector makes its examples from it."""

    def __init__(self, data: TrainingSet, augment: Augment, class_count: int, keypoints: bool) -> None:
        self.samples, self.notes, self.cache, self.supply = (
            data.samples,
            data.notes,
            data.cache,
            Supply.RANDOM,
        )
        self._plain, self.augment, self.class_count, self.keypoints = data, augment, class_count, keypoints

    @cached_property
    def rarity(self) -> dict[int, float]:
        """The plain set has measured the labels already."""
        return self._plain.rarity

    def pixels(self, index: int, max_side: int) -> Sample:
        result = self.augment(*self._arguments(super().pixels(index, MAX_PIXELS)))
        try:
            sample = self._as_sample(result)
            image, size = read_reduced(sample.image, max_side)
        except InputError as error:
            raise InputError(f"augment failed on training picture {index}: {error}") from error
        boxes = ops.clip_boxes_to_image(sample.boxes, size[::-1])
        sample = replace(sample, boxes=boxes).select(sample.boxes.isfinite().all(dim=1) & has_area(boxes))
        scale = boxes.new_tensor(image.size) / boxes.new_tensor(size)
        return sample.moved(np.array(image), lambda points: points * scale)

    def try_out(self) -> None:
        """Calls `augment` before training starts, so that an error is not first raised in a worker."""
        try:
            with seeded(0):
                self.pixels(0, MAX_PIXELS)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # A user's code may fail in any way.
            raise InputError(f"augment(image, target) failed: {cause_of(error)}") from error

    def _arguments(self, sample: Sample) -> tuple[Any, dict[str, Any]]:
        """Copies, which `augment` may change in place."""
        from torchvision import tv_tensors  # It takes a second to import.

        size = sample.image.shape[:2]
        target = {
            "boxes": tv_tensors.BoundingBoxes(sample.boxes.clone(), format="XYXY", canvas_size=size),
            "labels": sample.labels.where(~sample.ignored, IGNORED),
        }
        if self.keypoints and sample.keypoints is not None and sample.keypoints.numel():
            target["keypoints"] = tv_tensors.KeyPoints(sample.keypoints.clone(), canvas_size=size)
        if sample.proposals is not None:
            target["proposals"] = tv_tensors.BoundingBoxes(
                sample.proposals.clone(), format="XYXY", canvas_size=size
            )
        return tv_tensors.Image(to_bytes(sample.image.copy())), target

    def _as_sample(self, result: Any) -> Sample:
        is_pair = isinstance(result, tuple | list) and len(result) == 2
        if not (is_pair and isinstance(result[0], ImageSource) and isinstance(result[1], Mapping)):
            raise InputError(f"it must return an image and a target, got {result!r:.60}")
        image, target = result
        sample = Sample.of(image.as_subclass(torch.Tensor) if torch.is_tensor(image) else image, target)
        if ((sample.labels < IGNORED) | (sample.labels >= self.class_count)).any():
            raise InputError(f"labels must be from 0 to {self.class_count - 1}, got {sample.labels.tolist()}")
        is_ignored = sample.difficult | (sample.labels == IGNORED)
        return replace(sample, labels=sample.labels.clamp(min=0), difficult=is_ignored)
