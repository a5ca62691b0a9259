"""Random changes to a picture and its labels, which make a small dataset teach more.

A picture has few labels, so they are moved in NumPy, whose calls cost a fraction of torch's.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from pydet.structures import Sample
from pydet.transforms.mirroring import NO_TWIN, mirrored_labels
from pydet.transforms.resizing import LARGE_IN_A_TILE, InputFormat

Window = tuple[int, int, int, int]

_GREY = 128
_ANY_SIDE = 2**31 - 1
_SMALLEST_OBJECT, _SMALLEST_PROPOSAL = 1.0, 2.0
_CALM = 1 / 3
_ON_AN_OBJECT = 0.8  # The share of crops and tiles that are placed around one.
_JOINED = ("boxes", "labels", "difficult", "crowd")


class Draw(NamedTuple):
    """One turn of one picture in training. All that is random in an example must come from `rng`."""

    picture: int
    rng: np.random.Generator
    progress: float
    """How much of the stage is done, from 0 to 1."""


class Pictures(Protocol):
    @property
    def rarity(self) -> Mapping[int, float]: ...

    def __len__(self) -> int: ...

    def pixels(self, index: int, max_side: int) -> Sample: ...


@dataclass(frozen=True)
class Augmentation:
    """Called with a `Draw`, it makes the one example that a `GradientStage` asks for.

    Attributes:
        classes: Their names tell which of them a mirror swaps, and which must not be mirrored.
        zoom: The picture is scaled by up to this factor, up or down, and placed at random.
        stretch: Its proportions change by up to this factor.
        mosaic: The chance that four pictures share the input. Proposals and keypoints do not survive it.
        flip: The chance of mirroring left and right.
        calm_after: From this progress on there are no mosaics and less zoom, so that training ends on
            pictures like the real ones.
        least_visible: An object with less than this part of its box in view is ignored.
        crop: If above 0, an example is a part of the input with this side, at the same scale.
        tile: If above 0, the input shows a tile of the picture with this side, in the picture's pixels.
        rarity: Each class's weight in the choice of the object that a crop or tile shows.
    """

    input_format: InputFormat
    classes: Sequence[str] = ()
    zoom: float = 1.3
    stretch: float = 1.15
    mosaic: float = 0.0
    flip: float = 0.5
    calm_after: float = 0.75
    least_visible: float = 0.25
    crop: int = 0
    tile: int = 0
    rarity: Mapping[int, float] = field(default_factory=dict)

    def __call__(self, data: Pictures, draw: Draw) -> list[Sample]:
        rng = draw.rng
        pictures = [draw.picture]
        now = replace(self, rarity=data.rarity) if self.crop or self.tile else self
        if draw.progress >= self.calm_after:
            now = replace(now, zoom=self.zoom**_CALM, stretch=self.stretch**_CALM)
        elif rng.random() < self.mosaic:
            if self.tile:  # One such picture has enough to show, and takes long to decode.
                return [now.apply(4 * [data.pixels(draw.picture, self.max_side)], rng)]
            pictures += rng.integers(len(data), size=3).tolist()
        return [now.apply([data.pixels(index, self.max_side) for index in pictures], rng)]

    def views(self, sizes: Tensor) -> float:
        """How many examples it takes, on average, to show all of a picture of these sizes [P,2]."""
        (height, width), (rows, columns) = self.input_format.size, self._canvas
        tiles = float((sizes / self.tile).clamp(min=1).prod(dim=1).mean()) if self.tile else 1
        return tiles * height * width / (rows * columns)

    @property
    def _canvas(self) -> tuple[int, int]:
        height, width = self.input_format.size
        return min(height, self.crop or height), min(width, self.crop or width)

    @property
    def max_side(self) -> int:
        """Pictures are kept at up to twice the input's size, which leaves detail to zoom into."""
        return _ANY_SIDE if self.tile else 2 * max(self.input_format.size)

    def apply(self, samples: Sequence[Sample], rng: np.random.Generator) -> Sample:
        """A uint8 example from one sample, or a mosaic from four. Images are PIL's, or arrays [H,W,3]."""
        height, width = self._canvas
        canvas = np.full((height, width, 3), _GREY, np.uint8)
        windows = [(0, 0, width, height)] if len(samples) == 1 else _quarters(width, height, rng)
        parts = [
            self._paste(sample, canvas, window, rng) for sample, window in zip(samples, windows, strict=True)
        ]
        fields = (
            parts[0]
            if len(parts) == 1
            else {name: np.concatenate([part[name] for part in parts]) for name in _JOINED}
        )
        is_grey = self.input_format.channels == 1
        return Sample(to_bytes(Image.fromarray(canvas).convert("L") if is_grey else canvas), **fields)

    def _paste(
        self, sample: Sample, canvas: np.ndarray, window: Window, rng: np.random.Generator
    ) -> dict[str, Any]:
        """Fills the window with a random view of the picture, and gives the labels that are in it."""
        picture = sample.image if isinstance(sample.image, np.ndarray) else np.array(sample.image)
        original = np.array(picture.shape[1::-1])
        stretch = _log_uniform(self.stretch, rng) ** np.array([0.5, -0.5])
        focus = self._focus(sample, original, rng)
        fitted = self._fitted(original, focus)
        size = np.maximum(1, np.rint(fitted * _log_uniform(self.zoom, rng) * stretch)).astype(int)
        start, end = np.array(window[:2]), np.array(window[2:])
        slack, place = end - start - size, rng.random(2)
        offset = place * slack
        if focus is not None:
            around = place * (end - start) - focus.mean(axis=0) * size / original
            offset = np.where(slack < 0, around.clip(np.minimum(slack, 0), 0), offset)
        corner = start + np.rint(offset).astype(int)
        start, end = np.maximum(start, corner), np.minimum(end, corner + size)

        # The view is cut at whole pixels, and the labels follow that cut exactly.
        low = np.minimum(np.rint((start - corner) * original / size).astype(int), original - 1)
        high = np.maximum(np.rint((end - corner) * original / size).astype(int), low + 1)
        factor = (end - start) / (high - low)
        shift, labels = start - low * factor, sample.labels.numpy()
        view = _resized(picture[low[1] : high[1], low[0] : high[0]], end - start)
        if rng.random() < self.flip and (mirrored := self._in_mirror(labels)) is not None:
            view, labels = view.flip(3), mirrored
            factor[0], shift[0] = -factor[0], start[0] + end[0] - shift[0]
        canvas[start[1] : end[1], start[0] : end[0]] = view[0].permute(1, 2, 0).numpy()
        return self._moved(sample, labels, factor, shift, np.array([start, end]))

    def _focus(self, sample: Sample, original: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
        """The two corners of what a crop or tile is to show: an object, or any point."""
        if not (self.crop or self.tile):
            return None
        objects, labels = (
            values.numpy()[~sample.ignored.numpy()] for values in (sample.boxes, sample.labels)
        )
        if len(objects) and rng.random() < _ON_AN_OBJECT:
            # First the class, or a rare one would seldom be seen whole.
            present = np.unique(labels)
            weights = np.array([self.rarity.get(label, 1) for label in present.tolist()])
            return rng.choice(objects[labels == rng.choice(present, p=weights / weights.sum())]).reshape(2, 2)
        return np.tile(rng.random(2) * original, (2, 1))

    def _fitted(self, original: np.ndarray, focus: np.ndarray | None) -> np.ndarray:
        """The picture's size at the input's scale. As in prediction, a large object is seen in the whole."""
        is_tiled = focus is not None and (focus[1] - focus[0]).max() <= LARGE_IN_A_TILE * self.tile
        shown = np.minimum(original, self.tile) if self.tile and is_tiled else original
        return np.array(self.input_format.place((int(shown[0]), int(shown[1]))).size) * original / shown

    def _in_mirror(self, labels: np.ndarray) -> np.ndarray | None:
        """The classes that objects have in a mirror, if they all have one."""
        mirrored = np.array(mirrored_labels(tuple(self.classes)))[labels] if self.classes else labels
        return None if (mirrored == NO_TWIN).any() else mirrored

    def _moved(
        self, sample: Sample, labels: np.ndarray, factor: np.ndarray, shift: np.ndarray, limits: np.ndarray
    ) -> dict[str, Any]:
        """The fields of a Sample, with each point p at factor p + shift, and boxes cut to the limits."""

        def move(boxes: Tensor) -> np.ndarray:
            return np.sort(boxes.numpy().reshape(-1, 2, 2) * factor + shift, axis=1)

        whole = move(sample.boxes)
        visible = whole.clip(*limits)
        mostly_hidden = _sides(visible).prod(axis=1) < self.least_visible * _sides(whole).prod(axis=1)
        kept = (_sides(visible) >= _SMALLEST_OBJECT).all(axis=1)
        fields = {
            "boxes": visible[kept].reshape(-1, 4),
            "labels": labels[kept],
            "difficult": (sample.difficult.numpy() | mostly_hidden)[kept],
            "crowd": sample.crowd.numpy()[kept],
        }
        if sample.keypoints is not None:
            fields["keypoints"] = sample.keypoints.numpy()[kept] * factor + shift
        if sample.proposals is not None:
            proposals = move(sample.proposals).clip(*limits)
            is_large = (_sides(proposals) >= _SMALLEST_PROPOSAL).all(axis=1)
            fields["proposals"] = proposals[is_large].reshape(-1, 4)
        return fields


def to_bytes(image: Image.Image | np.ndarray) -> Tensor:
    """uint8 [C,H,W]."""
    array = image if isinstance(image, np.ndarray) else np.array(image)
    return torch.from_numpy(np.atleast_3d(array)).permute(2, 0, 1)


def to_pixels(image: Image.Image) -> Tensor:
    """float32 [C,H,W] in 0 to 1."""
    return to_bytes(image) / 255


def _resized(pixels: np.ndarray, size: np.ndarray) -> Tensor:
    """[1,3,H,W]. torch's kernel for bytes gives Pillow's result in a fraction of its time."""
    batch = torch.from_numpy(np.ascontiguousarray(pixels))[None].permute(0, 3, 1, 2)
    return F.interpolate(batch, size[::-1].tolist(), mode="bilinear", antialias=True)


def _sides(corners: np.ndarray) -> np.ndarray:
    return corners[:, 1] - corners[:, 0]


def _log_uniform(limit: float, rng: np.random.Generator) -> float:
    return limit ** rng.uniform(-1, 1)


def _quarters(width: int, height: int, rng: np.random.Generator) -> list[Window]:
    x, y = (round(side * rng.uniform(0.25, 0.75)) for side in (width, height))
    return [(0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)]


_LUMA = np.array([0.299, 0.587, 0.114])
_ABOUT_GREY = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) / math.sqrt(3)
_HUE_SHARE = 0.4
_PIXELS_IN_A_ROW = 8


def draw_jitter(strength: float, channels: int, rng: np.random.Generator) -> np.ndarray:
    """[C, C + 1]: brightness, contrast, saturation and hue as a matrix and an offset, for values to 1."""
    brightness, contrast, saturation = 1 + rng.uniform(-strength, strength, 3)
    hue = rng.uniform(-strength, strength) * _HUE_SHARE
    chroma = math.cos(hue) * (np.eye(3) - _LUMA) + math.sin(hue) * _ABOUT_GREY
    matrix = _LUMA + saturation * chroma if channels == 3 else np.eye(channels)
    offset = np.full((channels, 1), (1 - contrast) / 2)
    return brightness * np.hstack([contrast * matrix, offset])


def jittered(images: Tensor, jitters: Tensor) -> Tensor:
    """float32 [B,C,H,W] in 0 to 1 with its channels last in memory, from bytes or from such floats."""
    pixels = images.permute(0, 2, 3, 1)
    matrices = jitters[:, :, :-1].mT / (255 if images.dtype == torch.uint8 else 1)
    # Several pixels a row, since a product with three columns would leave the vector lanes idle.
    together = math.gcd(pixels.shape[1] * pixels.shape[2], _PIXELS_IN_A_ROW)
    wide = torch.einsum("pq,bij->bpiqj", torch.eye(together, device=images.device), matrices)
    rows = pixels.reshape(len(images), -1, together * images.shape[1]).float()
    offsets = jitters[:, None, :, -1].repeat(1, 1, together)
    changed = torch.baddbmm(offsets, rows, wide.flatten(3).flatten(1, 2))
    return changed.clamp_(0, 1).view(pixels.shape).permute(0, 3, 1, 2)
