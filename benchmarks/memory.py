"""The most memory that one call holds at once, its result included."""

from __future__ import annotations

import ctypes
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

_PROCESS = Path("/proc/self")


def peak_bytes(call: Callable[[], Any], device: torch.device) -> int | None:
    """None where the system can't tell: on the CPU this needs Linux and glibc."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        call()
        return torch.cuda.max_memory_allocated(device) - before
    if platform.libc_ver()[0] != "glibc" or not os.access(_PROCESS / "clear_refs", os.W_OK):
        return None
    # Resident pages count every library's allocations alike, provided that freed ones are first given back.
    ctypes.CDLL(None).malloc_trim(0)
    (_PROCESS / "clear_refs").write_text("5")  # resets the high-water mark
    before = _high_water_mark()
    output = call()
    peak = _high_water_mark()
    del output
    return max(peak - before, 0)


def _high_water_mark() -> int:
    return 1024 * int((_PROCESS / "status").read_text().split("VmHWM:")[1].split()[0])
