"""What a result was measured on."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterable
from datetime import datetime, timezone
from importlib import metadata
from pathlib import Path
from typing import Any

import torch
import torchvision

import pydet
from pydet.ops._library import instruction_set


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe(device: torch.device, peers: Iterable[str] = ()) -> dict[str, Any]:
    versions = {
        "python": platform.python_version(),
        "pydet": pydet.__version__,
        "torch": str(torch.__version__),
        "torchvision": torchvision.__version__,
    }
    versions |= {name: metadata.version(name) for name in peers if name != "torch.compile"}
    on_gpu = device.type == "cuda"
    return {
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "system": platform.platform(),
        "processor": _processor(),
        "cores": cores(),
        "instruction_set": instruction_set(),
        "gpu": torch.cuda.get_device_name(device) if on_gpu else None,
        "versions": versions | ({"cuda": torch.version.cuda} if on_gpu else {}),
    }


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    name = re.search(r"model name\s*: (.+)", info.read_text()) if info.exists() else None
    return name[1] if name else platform.machine()
