"""Random changes to a picture and its labels, which make a small dataset teach more."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pydet import ops
from pydet.data.mirroring import NO_TWIN, mirrored_labels
from pydet.data.resizing import InputFormat
from pydet.data.training_set import Draw, TrainingSet
from pydet.structures import Sample

Window = tuple[int, int, int, int]

_GREY = (128, 128, 128)
_LUMA = np.array([0.299, 0.587, 0.114])
_SMALLEST_SIDE = 2.0
_CALM = 1 / 3


@dataclass(frozen=True)
class Augmentation:
    """Called with a `Draw`, it makes the one example that a `Descent` asks for.

    Attributes:
        classes: Their names tell which of them a mirror swaps, and which must not be mirrored.
        zoom: The picture is scaled by up to this factor, up or down, and placed at random.
        stretch: Its proportions change by up to this factor.
        mosaic: The chance that four pictures share the input. Proposals and keypoints do not survive it.
        flip: The chance of mirroring left and right.
        colour: How far brightness, contrast and saturation move, as a fraction. Hue moves a little too.
        calm_after: From this progress on there are no mosaics and less zoom, so that training ends on
            pictures like the real ones.
        least_visible: An object with less than this part of its box in view is ignored.
    """

    input_format: InputFormat
    classes: Sequence[str] = ()
    zoom: float = 1.3
    stretch: float = 1.15
    mosaic: float = 0.0
    flip: float = 0.5
    colour: float = 0.25
    calm_after: float = 0.75
    least_visible: float = 0.25

    def __call__(self, data: TrainingSet, draw: Draw) -> list[Sample]:
        rng = draw.rng
        pictures = [draw.picture]
        now = self
        if draw.progress >= self.calm_after:
            now = replace(self, zoom=self.zoom**_CALM, stretch=self.stretch**_CALM)
        elif rng.random() < self.mosaic:
            pictures += rng.integers(len(data), size=3).tolist()
        return [now.apply([self.decoded(data, index) for index in pictures], rng)]

    def decoded(self, data: TrainingSet, index: int) -> Sample:
        """A picture at up to twice the input's size, which leaves detail to zoom into."""
        return data.decoded(index, 2 * max(self.input_format.size))

    def apply(self, samples: Sequence[Sample], rng: np.random.Generator) -> Sample:
        """One example from one sample with a PIL image, or a mosaic from four."""
        height, width = self.input_format.size
        canvas = Image.new("RGB", (width, height), _GREY)
        windows = [(0, 0, width, height)] if len(samples) == 1 else _quarters(width, height, rng)
        parts = [
            self._paste(sample, canvas, window, rng) for sample, window in zip(samples, windows, strict=True)
        ]
        canvas = jitter_colour(canvas, self.colour, rng)
        pixels = to_pixels(canvas.convert("L") if self.input_format.channels == 1 else canvas)
        return replace(parts[0], image=pixels) if len(parts) == 1 else _join(pixels, parts)

    def _paste(self, sample: Sample, canvas: Image.Image, window: Window, rng: np.random.Generator) -> Sample:
        """Fills the window with a random view of the picture, and gives the labels that are in it."""
        original = np.array(sample.image.size)
        stretch = _log_uniform(self.stretch, rng) ** np.array([0.5, -0.5])
        fitted = np.array(self.input_format.place(sample.image.size).size)
        size = np.maximum(1, np.rint(fitted * _log_uniform(self.zoom, rng) * stretch)).astype(int)
        start, end = np.array(window[:2]), np.array(window[2:])
        corner = start + np.rint(rng.random(2) * (end - start - size)).astype(int)
        start, end = np.maximum(start, corner), np.minimum(end, corner + size)

        scale = size / original
        source = np.minimum(np.array([start - corner, end - corner]) / scale, original)
        view = sample.image.resize(tuple(end - start), Image.Resampling.BILINEAR, tuple(source.flat))
        factor, shift = scale, corner.astype(float)
        if rng.random() < self.flip and (mirrored := self._in_mirror(sample)) is not None:
            sample = mirrored
            view = view.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
            factor[0], shift[0] = -factor[0], start[0] + end[0] - shift[0]
        canvas.paste(view, (int(start[0]), int(start[1])))

        moved = sample.moved(
            None, lambda points: points * points.new_tensor(factor) + points.new_tensor(shift)
        )
        return self._within(
            moved, moved.boxes.new_tensor([*start, *start]), moved.boxes.new_tensor([*end, *end])
        )

    def _in_mirror(self, sample: Sample) -> Sample | None:
        """The sample with the classes that its objects have in a mirror, if they all have one."""
        if not self.classes:
            return sample
        labels = torch.tensor(mirrored_labels(tuple(self.classes)))[sample.labels]
        return None if (labels == NO_TWIN).any() else replace(sample, labels=labels)

    def _within(self, sample: Sample, low: Tensor, high: Tensor) -> Sample:
        boxes = sample.boxes.clamp(low, high)
        mostly_hidden = ops.box_area(boxes) < self.least_visible * ops.box_area(sample.boxes)
        proposals = sample.proposals
        if proposals is not None:
            proposals = proposals.clamp(low, high)
            proposals = proposals[ops.remove_small_boxes(proposals, _SMALLEST_SIDE)]
        sample = replace(sample, boxes=boxes, difficult=sample.difficult | mostly_hidden, proposals=proposals)
        return sample.select(ops.remove_small_boxes(boxes, 1.0))


def jitter_colour(image: Image.Image, strength: float, rng: np.random.Generator) -> Image.Image:
    """Brightness, contrast, saturation and hue as one matrix, since each pass over the pixels costs."""
    brightness, contrast, saturation = 1 + rng.uniform(-strength, strength, 3)
    hue = rng.uniform(-strength, strength) * 0.4
    about_grey = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
    chroma = math.cos(hue) * (np.eye(3) - _LUMA) + math.sin(hue) * about_grey
    matrix = brightness * contrast * (_LUMA + saturation * chroma)
    offset = np.full((3, 1), brightness * (1 - contrast) * 128)
    return image.convert("RGB", tuple(np.hstack([matrix, offset]).flat))


def to_pixels(image: Image.Image) -> Tensor:
    """float32 [C,H,W] in 0 to 1."""
    return torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1) / 255


def _log_uniform(limit: float, rng: np.random.Generator) -> float:
    return limit ** rng.uniform(-1, 1)


def _quarters(width: int, height: int, rng: np.random.Generator) -> list[Window]:
    x, y = (round(side * rng.uniform(0.25, 0.75)) for side in (width, height))
    return [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]


def _join(pixels: Tensor, parts: Sequence[Sample]) -> Sample:
    return Sample(
        pixels,
        torch.cat([part.boxes for part in parts]),
        torch.cat([part.labels for part in parts]),
        difficult=torch.cat([part.difficult for part in parts]),
        crowd=torch.cat([part.crowd for part in parts]),
    )
