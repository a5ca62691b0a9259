"""Selective search's results on disk, under the picture's content and the search's settings."""

import hashlib
import warnings
from contextlib import suppress

from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from pydet import __version__
from pydet.detectors.proposals.selective_search import MODES, selective_search
from pydet.files import cache_folder, replacing
from pydet.media.images import ImageSource, read_image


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
