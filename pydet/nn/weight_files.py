"""State dicts that other programs saved."""

from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file
from torch import Tensor

from pydet.errors import InputError


def read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors in a .safetensors file or a torch.save file. No code in the file is run."""
    path.open("rb").close()  # A missing file is an OSError that names it.
    try:
        if path.suffix.lower() == ".safetensors":
            weights = load_file(path)
        else:
            weights = torch.load(path, map_location="cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # Each format has its own exception types for a damaged file.
        raise InputError(
            f"{path}: damaged, or holds more than tensors; save the model's state_dict()"
        ) from error
    if not (isinstance(weights, dict) and all(isinstance(value, Tensor) for value in weights.values())):
        raise InputError(f"{path}: not a state dict of names and tensors; save the model's state_dict()")
    check_not_blank(weights, path)
    return weights


def check_not_blank(weights: Mapping[str, Tensor], path: Path) -> None:
    """For files without a checksum. A download that stopped leaves zeros, which no norm's variances are."""
    for name, values in weights.items():
        if name.endswith(".running_var") and not values.any():
            raise InputError(f"{path}: damaged, as {name} is all zeros; is its download incomplete?")
