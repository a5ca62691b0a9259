"""Selective search (Uijlings et al., 2013) and its cache. The method itself is in csrc/cpu/search."""

import hashlib
import math
import warnings
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from pydet import __version__, defaults, ops
from pydet.errors import InputError
from pydet.files import cache_folder, replacing
from pydet.media.images import ImageSource, read_image

try:
    from pydet.detectors.proposals import _search  # type: ignore[attr-defined]
except ImportError as error:
    raise ImportError(
        f"selective search's compiled module does not load ({error}): "
        "run `pip install .` in pydet's source folder"
    ) from error

MAX_SEARCH_SIZE = 2048

_REPEAT_FROM_IOU = 0.7


class Strategies(NamedTuple):
    """Each combination is one hierarchy. The similarities' letters are colour, texture, size and fill."""

    colour_spaces: tuple[str, ...]
    scales: tuple[int, ...]
    similarities: tuple[str, ...]


MODES = {
    "single": Strategies(("HSV",), (100,), ("CTSF",)),
    "fast": Strategies(("HSV", "Lab"), (50, 100), ("CTSF", "TSF")),
    "quality": Strategies(("HSV", "Lab", "rgI", "H", "I"), (50, 100, 150, 300), ("CTSF", "TSF", "F", "S")),
}


def selective_search(
    image: ImageSource, mode: str = "fast", seed: int = 0, *, size: int = defaults.SEARCH_SIZE
) -> Tensor:
    """Regions that may hold an object: float32 [N,4] as xyxy in the picture's pixels, best first.

    The strategies run on torch's number of threads, with the GIL released. The result depends on neither.

    Args:
        mode: "single", "fast" or "quality", which try 1, 8 and 80 strategies.
        seed: Fixes the random part of the ranking.
        size: A picture with more pixels than a square of this side is shrunk for the search.
    """
    check_search(mode, seed, size)
    picture = read_image(image)
    pixels = _searched_pixels(picture, size)
    # The 80 strategies' weak ones would crowd the top of a joint ranking, so the fast mode's regions lead.
    rounds = ["fast", mode] if mode == "quality" else [mode]
    ranked = [_search.boxes(pixels, *MODES[name], seed, torch.get_num_threads()) for name in rounds]
    boxes = _repeats_last(_each_once(np.concatenate(ranked)))
    return (boxes * boxes.new_tensor(picture.size * 2) / boxes.new_tensor(pixels.shape[1::-1] * 2)).float()


def initial_segments(
    image: ImageSource, mode: str = "fast", *, size: int = defaults.SEARCH_SIZE
) -> np.ndarray:
    """[H,W] at the size that is searched: each pixel's segment under the mode's first strategy."""
    check_search(mode, 0, size)
    pixels = _searched_pixels(read_image(image), size)
    return _search.segments(pixels, MODES[mode].colour_spaces[0], MODES[mode].scales[0])


def check_search(mode: str, seed: int, size: int) -> None:
    if mode not in MODES:
        raise InputError(f"mode must be one of {', '.join(MODES)}, got {mode!r}")
    if not 0 <= seed < 2**64:
        raise InputError(f"seed must be from 0 to 2**64 - 1, got {seed}")
    if not 1 <= size <= MAX_SEARCH_SIZE:
        raise InputError(f"the size of a search must be from 1 to {MAX_SEARCH_SIZE}, got {size}")


def _each_once(boxes: np.ndarray) -> Tensor:
    firsts = np.unique(boxes.view("V16"), return_index=True)[1]
    return torch.from_numpy(boxes[np.sort(firsts)]).double()


def _repeats_last(boxes: Tensor) -> Tensor:
    """The strategies often agree. A box much like a better one waits until all the others have had a turn."""
    is_repeat = torch.ones(len(boxes), dtype=torch.bool)
    is_repeat[ops.nms(boxes, -torch.arange(len(boxes)).to(boxes), _REPEAT_FROM_IOU)] = False
    return boxes[is_repeat.argsort(stable=True)]


def _searched_pixels(picture: Image.Image, size: int) -> np.ndarray:
    scale = size / math.sqrt(picture.width * picture.height)
    if scale < 1:
        width, height = (min(max(1, int(side * scale)), size**2) for side in picture.size)
        picture = picture.resize((width, height), Image.Resampling.BILINEAR, reducing_gap=2)
    return np.asarray(picture)


def cached_search(image: ImageSource, mode: str, *, size: int) -> Tensor:
    """`selective_search`. An entry that is missing or damaged is made anew."""
    picture = read_image(image)
    settings = repr((__version__, MODES[mode], size, picture.size)).encode()
    digest = hashlib.sha256(settings + picture.tobytes()).hexdigest()
    path = cache_folder() / "proposals" / f"{digest}.safetensors"
    with suppress(OSError, SafetensorError, KeyError):
        return load_file(path)["boxes"]

    boxes = selective_search(picture, mode, size=size)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial:
            partial.write_bytes(save({"boxes": boxes}))
    except OSError as error:
        warnings.warn(
            f"{path.parent}: proposals cannot be cached ({error.strerror}); set PYDET_CACHE", stacklevel=2
        )
    return boxes
