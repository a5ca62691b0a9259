"""Random changes of colour. A worker only draws a matrix, and the device applies it to the whole batch."""

import math

import numpy as np
import torch
from torch import Tensor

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
