"""A user's own module as the body of a backbone."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from pydet.errors import InputError, cause_of
from pydet.nn.weight_files import read_weights

_STRIDES = tuple(2**level for level in range(9))


class OwnBody(nn.Module):
    """Picks the maps at `strides` from those that `module` gives: a tensor, or a list or dict of tensors.

    One trial on an input of `size` tells their strides and channels. Of two at a stride, the later counts.
    """

    def __init__(self, module: nn.Module, strides: Sequence[int], size: int, weights: Path | None) -> None:
        super().__init__()
        self.module, self.name = module.to("cpu", torch.float32), type(module).__name__
        if weights is not None:
            try:
                module.load_state_dict(read_weights(weights))
            except RuntimeError as error:
                raise InputError(f"{weights}: these are not the weights of {self.name}") from error
        shapes = self._shapes(size)
        last_at = {
            stride: place
            for place, shape in enumerate(shapes)
            for stride in _STRIDES
            if len(shape) == 4 and set(shape[2:]) <= {size // stride, -(-size // stride)}
        }
        if not set(strides) <= last_at.keys():
            raise InputError(
                f"backbone {self.name!r} must give maps [B,C,H,W] at the strides {list(strides)}, "
                f"but for {size} x {size} pixels it gives {shapes}"
            )
        self._places = [last_at[stride] for stride in strides]
        self.channels = tuple(shapes[place][1] for place in self._places)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = _listed(self.module(images))
        return [maps[place] for place in self._places]

    def _shapes(self, size: int) -> list[list[int]]:
        self.module.eval()
        try:
            with torch.no_grad(), torch.device("cpu"):  # A checkpoint is first built on the meta device.
                images = torch.zeros(1, 3, size, size).contiguous(memory_format=torch.channels_last)
                return [list(features.shape) for features in _listed(self.module(images))]
        except MemoryError:
            raise
        except Exception as error:  # A user's code may fail in any way.
            raise InputError(
                f"backbone {self.name!r} gives no maps for images [1,3,{size},{size}]: {cause_of(error)}"
            ) from error


def _listed(maps: Tensor | Sequence[Tensor] | Mapping[str, Tensor]) -> list[Tensor]:
    return [maps] if isinstance(maps, Tensor) else list(maps.values() if isinstance(maps, Mapping) else maps)
