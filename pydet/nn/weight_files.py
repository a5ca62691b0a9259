"""State dicts that other programs saved."""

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
            return load_file(path)
        weights = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # Each format has its own exception types for a damaged file.
        raise InputError(
            f"{path}: damaged, or holds more than tensors; save the model's state_dict()"
        ) from error
    if not (isinstance(weights, dict) and all(isinstance(value, Tensor) for value in weights.values())):
        raise InputError(f"{path}: not a state dict of names and tensors; save the model's state_dict()")
    return weights
