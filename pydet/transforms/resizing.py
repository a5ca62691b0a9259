"""Fits a picture to a network's input, and maps coordinates back."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from pydet.errors import InputError

MAX_INPUT_SIDE = 8192
LARGE_IN_A_TILE = 2 / 3  # of its side. Tiles show most of a smaller object; a shrunken picture misjudges it.
LETTERBOX_GREY = 0.5
LUMA_IN_65536 = (19595, 38470, 7471)  # as Pillow rounds them


@dataclass(frozen=True)
class Placement:
    """Where a picture lies in the network's input. Pairs are (x, y), in pixels."""

    original_size: tuple[int, int]
    size: tuple[int, int]
    corner: tuple[int, int]

    def points_in_input(self, points: Tensor) -> Tensor:
        """Maps points [...,2] of the picture to the network's input."""
        original_size, size, corner = self._like(points)
        return points * (size / original_size) + corner

    def points_in_original(self, points: Tensor) -> Tensor:
        """Maps points [...,2] of the network's input to the picture."""
        original_size, size, corner = self._like(points)
        return (points - corner) * (original_size / size)

    def boxes_in_original(self, boxes: Tensor) -> Tensor:
        """Maps xyxy boxes [N,4] of the network's input to the picture, and clips them to it."""
        return boxes_in_originals(boxes.unsqueeze(0), [self])[0]

    def _like(self, points: Tensor) -> Tensor:
        return _sent_to(points, [self.original_size, self.size, self.corner])


def boxes_in_originals(boxes: Tensor, placements: Sequence[Placement]) -> Tensor:
    """`boxes_in_original` for a batch [B,N,4]."""
    rows = [[2 * place.original_size, 2 * place.size, 2 * place.corner] for place in placements]
    original_size, size, corner = _sent_to(boxes, rows).chunk(3, dim=1)
    return ((boxes - corner) * (original_size / size)).clamp_(min=0).minimum(original_size)


def _sent_to(like: Tensor, values: Sequence[object]) -> Tensor:
    return torch.tensor(values, dtype=like.dtype).to(like.device, non_blocking=like.is_cuda)


@dataclass(frozen=True)
class InputFormat:
    """What a network expects of a picture.

    Attributes:
        size: (height, width).
        channels: 3 for RGB or 1 for grey.
        stride: Any other size must be a multiple of this.
        letterbox: Keep the picture's proportions and pad with grey, instead of stretching it.
        antialias: Average the pixels that shrinking would skip. Darknet's models were trained without.
        takes_bytes: It scales bytes by itself, so `fit` may leave them: they are a quarter as much to copy.
    """

    size: tuple[int, int]
    channels: int = 3
    stride: int = 1
    letterbox: bool = False
    antialias: bool = False
    takes_bytes: bool = False
    resizes_bytes: ClassVar[bool] = True

    def resized(self, size: int | tuple[int, int]) -> "InputFormat":
        height, width = size if isinstance(size, tuple | list) else (size, size)
        fits = all(0 < side <= MAX_INPUT_SIDE and side % self.stride == 0 for side in (height, width))
        if not fits and (height, width) != self.size:
            raise InputError(
                f"size must be a multiple of {self.stride} (the model's stride) "
                f"from {self.stride} to {MAX_INPUT_SIDE}, got {size}"
            )
        return replace(self, size=(height, width))

    @property
    def least_side(self) -> int:
        """A large photo may be reduced to this before it is fitted. 0 if the format must see it all."""
        return max(self.size) if self.resizes_bytes or self.antialias else 0

    def fit(self, pixels: Tensor) -> tuple[Tensor, Placement]:
        """Turns RGB bytes [3,H,W] into float32 [C,H,W] in 0 to 1 on the same device."""
        pixels, placement = self.prepare(pixels)
        return self.finish(pixels, placement), placement

    def prepare(self, pixels: Tensor) -> tuple[Tensor, Placement]:
        """The part of `fit` that leaves bytes, for any thread to do. Only the CPU can resize bytes."""
        placement = self.place((pixels.shape[2], pixels.shape[1]))
        if self.resizes_bytes and pixels.is_cpu:
            pixels = self._interpolated(self._in_channels(pixels), placement)
        return pixels, placement

    def finish(self, pixels: Tensor, placement: Placement) -> Tensor:
        """The rest of `fit`, for the network's device to do."""
        (width, height), (left, top) = placement.size, placement.corner
        if self.takes_bytes and pixels.is_cpu and not self.letterbox:  # Its grey lies between two bytes.
            return pixels
        pixels = self._in_channels(pixels).float().div_(255)
        if pixels.shape[1:] != (height, width):
            pixels = self._interpolated(pixels, placement)
        if not self.letterbox:
            return pixels
        margins = (0, 0, left, self.size[1] - width - left, top, self.size[0] - height - top)
        # The channels stay last in memory, which saves two slow copies.
        return F.pad(pixels.permute(1, 2, 0), margins, value=LETTERBOX_GREY).permute(2, 0, 1)

    def _in_channels(self, pixels: Tensor) -> Tensor:
        return pixels if len(pixels) == self.channels else _grey(pixels)

    def _interpolated(self, pixels: Tensor, placement: Placement) -> Tensor:
        size = placement.size[::-1]
        return F.interpolate(as_batch(pixels), size, mode="bilinear", antialias=self.antialias)[0]

    def place(self, original_size: tuple[int, int]) -> Placement:
        """Where `fit` puts a picture of this (width, height)."""
        height, width = self.size
        if self.letterbox:
            scale = min(width / original_size[0], height / original_size[1])
            width, height = (max(1, round(side * scale)) for side in original_size)
        corner = (self.size[1] - width) // 2, (self.size[0] - height) // 2
        return Placement(original_size, (width, height), corner)


def as_batch(pixels: Tensor) -> Tensor:
    """[1,C,H,W] with its channels last in memory, which torch resizes fastest."""
    return pixels.permute(1, 2, 0).contiguous().unsqueeze(0).permute(0, 3, 1, 2)


def uploaded(pixels: Tensor, device: torch.device) -> Tensor:
    """[C,H,W] on that device. A GPU copies from pinned memory while the host goes on."""
    if pixels.is_cpu and device.type == "cuda":
        return as_batch(pixels)[0].pin_memory().to(device, non_blocking=True)
    return pixels.to(device)


def _grey(pixels: Tensor) -> Tensor:
    red, green, blue = (plane.int() * weight for plane, weight in zip(pixels, LUMA_IN_65536, strict=True))
    return ((red + green + blue + 2**15) >> 16).to(torch.uint8).unsqueeze(0)


@dataclass(frozen=True)
class ShortSideFormat(InputFormat):
    """`size` is a square. The short side becomes its side, unless the long one would then exceed 5/3 of it.

    That is 600 and 1,000 in the papers, and 800 and 1,333 in torchvision. Training sees square crops. With
    `letterbox`, the picture is then padded below and to the right, to a square that holds any picture.
    """

    resizes_bytes = False  # As in torchvision: rounding to bytes would move the scores of its models.

    def resized(self, size: int | tuple[int, int]) -> InputFormat:
        if isinstance(size, tuple | list):
            return InputFormat(self.size, letterbox=True, antialias=self.antialias).resized(size)
        return super().resized(size)

    @property
    def longest(self) -> int:
        return self.size[0] * 5 // 3

    def finish(self, pixels: Tensor, placement: Placement) -> Tensor:
        square = replace(self, size=(self.longest, self.longest))
        return InputFormat.finish(square, pixels, placement)

    def place(self, original_size: tuple[int, int]) -> Placement:
        scale = min(self.size[0] / min(original_size), self.longest / max(original_size))
        width, height = (max(1, int(length * scale)) for length in original_size)
        return Placement(original_size, (width, height), (0, 0))
