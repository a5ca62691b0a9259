"""Whether pictures look alike, by a perceptual hash: the signs of their lowest 8 x 8 spatial frequencies.

Likeness is a guess. It may keep pictures together, or warn, but it never removes one.
"""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor

LOOK_BYTES = 8
ALIKE = 8  # The most bits in which two looks differ. Unrelated pictures differ in about 32.

_SIDE, _FREQUENCIES = 32, 8
_COSINES = np.cos(np.outer(np.arange(_FREQUENCIES), np.arange(_SIDE) + 0.5) * np.pi / _SIDE)
_ROUNDING = 1e-6
_AT_ONCE = 32


def look_of(image: Image.Image) -> bytes:
    """Checkpoints store these, so the function must never change."""
    grey = np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BOX, reducing_gap=2).convert("L"))
    return np.packbits(_COSINES @ grey @ _COSINES.T > _ROUNDING).tobytes()


def as_signs(looks: Collection[bytes | None]) -> Tensor:
    """[N,8,8] of 1 and -1. An unknown look is all 0, which is like no other."""
    joined = np.frombuffer(b"".join(look or bytes(LOOK_BYTES) for look in looks), np.uint8)
    signs = 2.0 * torch.from_numpy(np.unpackbits(joined)).view(-1, _FREQUENCIES, _FREQUENCIES) - 1
    return signs * torch.tensor([look is not None for look in looks]).view(-1, 1, 1)


def differing_bits(first: Tensor, second: Tensor) -> Tensor:
    """Of signs [N,8,8], row by row."""
    return (_FREQUENCIES**2 - (first * second).sum(dim=(1, 2))) / 2


def like_any(signs: Tensor, others: Tensor, bits: int = ALIKE) -> Tensor:
    """A mask of the `signs` that are like any of `others`, also when mirrored or turned by right angles."""
    odd = (-1.0) ** torch.arange(_FREQUENCIES)  # A mirror changes the sign of the odd frequencies.
    found = torch.zeros(len(signs), dtype=torch.bool)
    for some in others.split(_AT_ONCE):
        for turn in lambda signs: signs * odd, lambda signs: signs * odd[:, None], lambda signs: signs.mT:
            some = torch.cat([some, turn(some)])
        found |= (signs.flatten(1) @ some.flatten(1).T >= _FREQUENCIES**2 - 2 * bits).any(dim=1)
    return found


def count_alike(looks: Sequence[bytes | None], others: Collection[bytes | None]) -> int:
    return int(like_any(as_signs(looks), as_signs(others)).sum())
