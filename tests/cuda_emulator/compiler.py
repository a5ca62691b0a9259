"""Compiles .cu files, their bindings and the emulator's runtime into one library, with g++."""

from __future__ import annotations

import hashlib
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from .checkers import Checker

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
CACHE = ROOT / "build" / "emulator"
TORCH = Path(torch.__file__).parent

AVAILABLE = sys.platform == "linux" and shutil.which("g++") is not None
REQUIREMENTS = "the CUDA emulator needs Linux and g++"

COMMON_FLAGS = (
    *("-std=c++17", "-g1", "-fPIC", "-fvisibility=hidden", "-ffp-contract=off", "-fno-math-errno"),
    *("-Wall", "-Wextra", "-Wno-unknown-pragmas", "-DTORCH_TARGET_VERSION=0x020a000000000000"),
    *(f"-I{HERE / 'include'}", f"-I{ROOT / 'csrc'}", f"-isystem{TORCH / 'include'}"),
)
# The runtime changes stacks, which hardened builds take for an attack.
RUNTIME_FLAGS = ("-O2", f"-I{HERE}", "-fcf-protection=none", "-U_FORTIFY_SOURCE")
KERNEL_FLAGS = ("-O1", "-xc++", "-include", "device_pass.h", "-fno-strict-aliasing")
BINDING_FLAGS = ("-O0", "-DPYDET_CUDA", "-DUSE_CUDA", "-DPYDET_DISPATCH_KEY=CPU")


def run_compiler(*arguments: str | Path) -> bytes:
    return subprocess.run(["g++", *arguments], check=True, stdout=subprocess.PIPE).stdout


def make_cached(name: Path, content: bytes, *arguments: str | Path) -> Path:
    """The output of `g++ arguments`, made only if the compiler, the arguments or `content` are new."""
    digest = hashlib.sha256(run_compiler("--version") + repr(arguments).encode() + content).hexdigest()
    target = CACHE / f"{name.stem}-{digest[:16]}{name.suffix}"
    if not target.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:  # Nobody ever sees half a file.
            run_compiler(*arguments, "-o", Path(scratch, name))
            Path(scratch, name).replace(target)
    return target


def compile_source(source: Path, flags: Sequence[str]) -> Path:
    arguments = (*COMMON_FLAGS, *flags, source)
    return make_cached(Path(f"{source.stem}.o"), run_compiler("-E", *arguments), "-c", *arguments)


def build_library(checker: Checker, kernels: Sequence[Path], bindings: Sequence[Path] = ()) -> Path:
    # The runtime comes first: of an inline function's copies the linker keeps the first, and the race
    # checker must not call an instrumented one.
    jobs = [(source, RUNTIME_FLAGS) for source in sorted(HERE.glob("runtime/*.cpp"))]
    jobs += [(source, KERNEL_FLAGS + checker.kernel_flags) for source in kernels]
    jobs += [(source, BINDING_FLAGS + checker.host_flags) for source in bindings]
    with ThreadPoolExecutor(max_workers=2) as pool:
        objects = list(pool.map(lambda job: compile_source(*job), jobs))
    libraries = ["-ldl", "-pthread"] + ([f"-L{TORCH / 'lib'}", "-ltorch_cpu"] if bindings else [])
    link = ("-shared", "-Wl,--no-undefined", *checker.host_flags, *objects, *libraries)
    return make_cached(Path(f"{checker.name}.so"), b"", *link)


def kernel_sources() -> list[Path]:
    return sorted(ROOT.glob("csrc/cuda/*.cu"))


def build_pydet(checker: Checker) -> Path:
    """A library that, once loaded, runs pydet's CUDA kernels on CPU tensors."""
    return build_library(checker, kernel_sources(), sorted(ROOT.glob("csrc/bindings/*.cpp")))
