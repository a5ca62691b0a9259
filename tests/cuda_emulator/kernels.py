"""Tells which kernels there are, and which of them ran."""

from __future__ import annotations

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

KERNEL_DEFINITION = re.compile(r"__global__[^;{]*?\b(?!__launch_bounds__)(\w+)\s*\([^;{]*\)\s*\{")


def declared_kernels(sources: Iterable[Path]) -> set[str]:
    """The names of the __global__ functions in these files."""
    return {name for source in sources for name in KERNEL_DEFINITION.findall(source.read_text())}


def launched_kernels(library: Path, log: Path) -> set[str]:
    """The names of the kernels whose offsets the runtime has written to `log`."""
    symbols = subprocess.check_output(["addr2line", "-Cfse", library], input=log.read_text(), text=True)
    return {bare_name(signature) for signature in symbols.splitlines()[::2]}


def bare_name(signature: str) -> str:
    """`void pydet::(anonymous namespace)::fill<float>(float*)` gives `fill`."""
    qualified = re.split(r"[<(]", signature.replace("(anonymous namespace)", ""))[0]
    return re.split(r"[ :]", qualified)[-1]
