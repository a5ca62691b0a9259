"""Where and how a command runs its model."""

import os
import warnings
from typing import TYPE_CHECKING

import torch

from pydet.errors import InputError
from pydet.gpus import gpu_problem, has_gpu

if TYPE_CHECKING:
    from pydet.inference.predictor import Predictor

_INPUTS_THAT_PAY = 50
_USUAL_TILES = 20


def optimized_if_it_pays(model: "Predictor", pictures: int | None, tile: int | None) -> "Predictor":
    """`pictures` is None for a video. A GPU stays in float32, whose results cannot overflow."""
    is_tiled = (model.tile if tile is None else tile) > 0
    is_long = pictures is None or pictures * (_USUAL_TILES if is_tiled else 1) >= _INPUTS_THAT_PAY
    return model.optimize(cache=True) if is_long and model.networks and model.device.type == "cpu" else model


def _own_gpu() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def warn_of_unusable_gpu() -> None:
    if has_gpu() and (problem := gpu_problem(_own_gpu())):
        warnings.warn(f"there is a GPU, but pydet cannot use it and runs on the CPU: {problem}", stacklevel=1)


def choose_hardware(name: str | None, threads: int | None) -> torch.device:
    """Sets the thread count, and gives the named device once it is known to be usable, or else the best."""
    name = name or ("cuda" if has_gpu() and not gpu_problem(_own_gpu()) else "cpu")
    if threads is not None:
        torch.set_num_threads(threads)
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"--device {name}: expected a device such as cpu, cuda or cuda:1") from None
    if device.type == "cpu":
        return device
    index = _own_gpu() if device.index is None else device.index
    exists = index < torch.cuda.device_count() or not torch.cuda.is_available()
    if device.type == "cuda" and exists and (problem := gpu_problem(index)):
        raise InputError(f"--device {name}: {problem}")
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if accelerator and accelerator.type == device.type else 0
    if (device.index or 0) >= count:
        raise InputError(f"--device {name}: torch finds {count} {device.type} devices")
    return device
