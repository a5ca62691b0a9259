"""Windows of one size on ever smaller copies of a picture, which makes them regions of every size."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

_GREY = 0.5
_OFF_THE_TIE = 1e-3  # At an exact half, an exported file's float32 could round the other way.


@dataclass(frozen=True)
class Pyramid:
    """
    Attributes:
        smallest, largest: The root of the area of the objects that are looked for, in pixels.
        ratios: Their heights over their widths. Each has levels of its own, which stretch it to a square.
        step: From one level's objects to the next's.
        window, stride: In pixels of a level.
        context: The part of a window, on each side, that lies around its object.
    """

    smallest: float
    largest: float
    ratios: tuple[float, ...]
    step: float
    window: int
    stride: int
    context: float

    def object_sizes(self) -> list[tuple[float, float]]:
        """(width, height) for each level."""
        count = 1 + round(math.log(self.largest / self.smallest, self.step))
        sides = (self.smallest * self.step**level for level in range(count))
        return [(side / math.sqrt(ratio), side * math.sqrt(ratio)) for side in sides for ratio in self.ratios]

    def levels(self, images: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """For each level, its windows' objects as boxes [N,4] in `images`, row by row; and its pixels."""
        height, width = images.shape[2:]
        margin = round(self.window * self.context)
        core = self.window - 2 * margin
        for object_width, object_height in self.object_sizes():
            # A whole number of strides, so that the last window ends at the picture's edge.
            columns, rows = (
                1 + max(0, round((length / side - 1) * core / self.stride - _OFF_THE_TIE))
                for length, side in ((width, object_width), (height, object_height))
            )
            size = core + (rows - 1) * self.stride, core + (columns - 1) * self.stride
            level = F.interpolate(images, size, mode="bilinear", antialias=True)
            y, x = (torch.arange(count, device=images.device) * self.stride for count in (rows, columns))
            corners = torch.cartesian_prod(y, x).flip(1).float()
            # Not `new_tensor`, in which an export would keep the sizes of its example.
            scale = torch.stack(
                [corners.new_ones(()) * factor for factor in (width / size[1], height / size[0]) * 2]
            )
            padded = F.pad(level, [margin] * 4, value=_GREY).contiguous(memory_format=torch.channels_last)
            yield torch.cat([corners, corners + core], dim=1) * scale, padded


def each_window(images: Tensor, window: int, stride: int, at_once: int) -> Iterator[Tensor]:
    """The windows of images [B,C,H,W], image by image and row by row, as batches of up to `at_once`."""
    windows = images.unfold(2, window, stride).unfold(3, window, stride).permute(0, 2, 3, 4, 5, 1)
    places = torch.cartesian_prod(*(torch.arange(count, device=images.device) for count in windows.shape[:3]))
    for chunk in places.split(at_once):
        yield windows[chunk.unbind(1)].permute(0, 3, 1, 2)
