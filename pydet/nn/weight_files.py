"""State dicts that other programs saved."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

from pydet.errors import InputError


class _Skipped:
    """Stands in for a NumPy number, such as the score that a trainer keeps beside its weights."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


_NUMPY_NUMBERS = "numpy.dtype", "numpy.core.multiarray.scalar", "numpy._core.multiarray.scalar"


def read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors in a .safetensors file or a torch.save file, also under "model". No code is run."""
    path.open("rb").close()  # A missing file is an OSError that names it.
    try:
        if path.suffix.lower() == ".safetensors":
            weights: Any = load_file(path)
        else:
            with torch.serialization.safe_globals([(_Skipped, name) for name in _NUMPY_NUMBERS]):
                weights = torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # Each format has its own exception types for a damaged file.
        raise InputError(
            f"{path}: damaged, or holds more than tensors; save the model's state_dict()"
        ) from error
    if isinstance(weights, dict) and isinstance(weights.get("model"), dict):
        weights = weights["model"]
    if not (isinstance(weights, dict) and all(isinstance(value, Tensor) for value in weights.values())):
        raise InputError(f"{path}: not a state dict of names and tensors; save the model's state_dict()")
    check_not_blank(weights, path)
    return weights


def check_not_blank(weights: Mapping[str, Tensor], path: Path) -> None:
    """For files without a checksum. A download that stopped leaves zeros, which no norm's variances are."""
    for name, values in weights.items():
        if name.endswith(".running_var") and not values.any():
            raise InputError(f"{path}: damaged, as {name} is all zeros; is its download incomplete?")
