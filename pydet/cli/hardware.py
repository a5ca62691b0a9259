"""--device and --threads."""

import torch

from pydet.errors import InputError
from pydet.ops._library import cuda_problem


def choose_hardware(name: str, threads: int | None) -> torch.device:
    """Sets the thread count, and gives the named device once it is known to be usable."""
    if threads is not None:
        torch.set_num_threads(threads)
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"--device {name}: expected a device such as cpu, cuda or cuda:1") from None
    if device.type == "cpu":
        return device
    if device.type == "cuda" and (problem := cuda_problem()):
        raise InputError(f"--device {name}: {problem}")
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    count = torch.accelerator.device_count() if accelerator and accelerator.type == device.type else 0
    if (device.index or 0) >= count:
        raise InputError(f"--device {name}: torch finds {count} {device.type} devices")
    return device
