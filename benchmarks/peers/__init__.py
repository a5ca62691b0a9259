"""The other libraries. Each module has `entries(problem, threads)`, which yields that library's ways to
solve the problem, if it has any, with inputs already in the form that it likes best.
"""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, cast

from benchmarks.problems import Entry, Problem

Peer = Callable[[Problem, int], Iterator[Entry]]

NAMES = ("openvino", "onnxruntime", "powerboxes", "lsnms", "cython_bbox", "supervision", "torch.compile")

# ONNX Runtime reports to its maker unless this is set before it starts.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
# `import openvino` tries to import its model converter, which reports too. A None here makes that one
# import fail, which openvino allows for.
sys.modules.setdefault("openvino.tools.ovc", cast(Any, None))


def load(names: Iterable[str]) -> tuple[dict[str, Peer], dict[str, str]]:
    """The peers that can be imported, and for the others the reason why not."""
    found, missing = {}, {}
    for name in names:
        try:
            found[name] = importlib.import_module(f"{__name__}.{name.replace('.', '_')}").entries
        except ImportError as error:
            missing[name] = str(error)
    return found, missing
