"""The input of a published model, as its own image processor makes it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from pydet.errors import InputError, cause_of
from pydet.transforms.resizing import MAX_INPUT_SIDE, InputFormat, Placement

_SIZE_KEYS = ("height", "width", "max_height", "max_width", "shortest_edge", "longest_edge")
_PYRAMID_STRIDE = 32


@dataclass(frozen=True)
class ProcessorFormat(InputFormat):
    """The processor resizes, so that the network sees the very pixels that it sees in transformers.

    Attributes:
        rule: The processor's `size`: a height and a width, limits for both, or the short and the long side.
        letterbox: Pad to `size`, at the right and below, with the colour that is normalised to zero.
    """

    processor: Any = field(default=None, repr=False, compare=False)
    rule: Mapping[str, int] = field(default_factory=dict, hash=False)

    @classmethod
    def of(cls, processor: Any) -> "ProcessorFormat":
        rule = {key: side for key in _SIZE_KEYS if (side := processor.size.get(key))}
        pad_size = getattr(processor, "pad_size", None) if getattr(processor, "do_pad", False) else None
        if pad_size:
            size = pad_size["height"], pad_size["width"]
        elif "shortest_edge" in rule:
            size = rule["shortest_edge"], rule["shortest_edge"]
        else:
            size = rule.get("height") or rule["max_height"], rule.get("width") or rule["max_width"]
        if max(size) > MAX_INPUT_SIDE:
            raise InputError(f"its image processor's size is above {MAX_INPUT_SIDE}")
        stride = _PYRAMID_STRIDE if "height" in rule and not any(s % _PYRAMID_STRIDE for s in size) else 1
        return cls(size, stride=stride, letterbox=bool(pad_size), processor=processor, rule=rule)

    def resized(self, size: int | tuple[int, int]) -> InputFormat:
        """One side takes the place of the short side, if the model has that rule."""
        height, width = super().resized(size).size
        if self.letterbox or "max_height" in self.rule:
            rule = {"max_height": height, "max_width": width}
        elif "shortest_edge" in self.rule and isinstance(size, int):
            rule = {key: round(side * size / self.size[0]) for key, side in self.rule.items()}
        else:
            rule = {"height": height, "width": width}
        return replace(self, size=(height, width), rule=rule)

    def place(self, original_size: tuple[int, int]) -> Placement:
        shape_only = torch.empty(3, *original_size[::-1], dtype=torch.uint8, device="meta")
        return Placement(original_size, _size_of(self._scaled(shape_only)), (0, 0))

    def prepare(self, pixels: Tensor) -> tuple[Tensor, Placement]:
        scaled = self._scaled(pixels)
        return scaled, Placement(_size_of(pixels), _size_of(scaled), (0, 0))

    def _scaled(self, pixels: Tensor) -> Tensor:
        only_resize = {"do_rescale": False, "do_normalize": False, "do_pad": False, "size": dict(self.rule)}
        try:
            scaled = self.processor(
                images=[pixels], input_data_format="channels_first", return_tensors="pt", **only_resize
            )
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"the model's image processor cannot resize a picture of {pixels.shape[2]} x "
                f"{pixels.shape[1]} pixels: {cause_of(error)}"
            ) from error
        return scaled["pixel_values"][0]

    def finish(self, pixels: Tensor, placement: Placement) -> Tensor:
        pixels = pixels / 255
        if not self.letterbox:
            return pixels
        mean, _ = mean_and_std(self.processor)
        padded = mean.to(pixels).repeat(1, *self.size)
        padded[:, : pixels.shape[1], : pixels.shape[2]] = pixels
        return padded


def _size_of(pixels: Tensor) -> tuple[int, int]:
    return pixels.shape[2], pixels.shape[1]


def mean_and_std(processor: Any) -> tuple[Tensor, Tensor]:
    """Each [3,1,1], such that (pixels - mean) / std is the processor's result for pixels in 0 to 1."""
    white = 255 * (processor.rescale_factor if processor.do_rescale else 1)
    stated = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    mean, std = ((torch.ones(3) * torch.tensor(values) / white).view(3, 1, 1) for values in stated)
    return mean, std


def picture_mask(pixels: Tensor) -> Tensor:
    """[B,H,W], with 0 in the rows and columns of padding, which normalising has turned to zeros."""
    filled = pixels.ne(0).any(1)
    return (filled.any(2, keepdim=True) & filled.any(1, keepdim=True)).long()
