"""Builds pydet's native libraries. docs/install.md describes the switches.

`_C` holds the schemas and the CPU kernels. `_C_cuda` holds the CUDA kernels under a second compilation of
the same bindings, and stands apart because it cannot be loaded on a CPU-only torch. `_search` is
selective search, an ordinary Python extension that links no torch.
"""

from __future__ import annotations

import ctypes
import os
import re
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from setuptools import Extension, setup
from torch.utils import cpp_extension

COMMON_FLAGS = ["-std=c++17", "-O3", "-DTORCH_TARGET_VERSION=0x020a000000000000"]  # the ABI of torch 2.10
# A fused multiply-add rounds differently, which would make threshold decisions depend on the machine.
HOST_FLAGS = ["-g0", "-fvisibility=hidden", "-ffp-contract=off", "-fno-math-errno"]
DEVICE_FLAGS = ["--fmad=false", "--expt-relaxed-constexpr"]

OLDEST_TOOLKIT = (12, 0)
USUAL_TOOLKITS = Path("/usr/local")
CAPABILITY = (75, 76)  # The driver's attributes for the major and the minor number of an architecture.

# For builds that see no GPU. Machine code also runs on later minor versions, and PTX on any later GPU.
USUAL_ARCHITECTURES = [(7, 0), (7, 5), (8, 0), (9, 0), (10, 0), (12, 0)]
PTX_ARCHITECTURE = (9, 0)
# A driver that is older than the toolkit cannot compile its PTX, so common GPUs always get machine code.
COMMON_ARCHITECTURES = [(8, 0), (9, 0)]

# Left beside the libraries when there is no CUDA library; pydet/ops/_library.py quotes it.
OMISSION_NOTE = "_cuda_omitted.txt"


Version = tuple[int, int]


class NoCuda(Exception):
    """The CUDA library is not to be built; the message says why."""


@dataclass(frozen=True)
class Toolkit:
    home: Path
    version: Version
    library_dirs: list[str]
    architectures: list[Version]


@dataclass(frozen=True)
class Driver:
    """`version` is the newest CUDA that it supports. `gpus` are the visible ones' architectures."""

    version: Version
    gpus: list[Version]


def dotted(version: Version) -> str:
    return "{}.{}".format(*version)


def switch(name: str) -> bool | None:
    """An environment variable that is 1, 0 or unset."""
    value = os.environ.get(name, "")
    if value not in ("", "0", "1"):
        raise SystemExit(f"{name} must be 1, 0 or unset, but is {value!r}")
    return value == "1" if value else None


def find_compilers() -> list[str]:
    """The toolkit that the environment names, and else the one on PATH and those in the usual place."""
    if home := os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH"):
        found = [shutil.which("nvcc", path=Path(home, "bin"))]
        places = f"in {Path(home, 'bin')}, where CUDA_HOME or CUDA_PATH points"
    else:
        homes = [USUAL_TOOLKITS / "cuda", *sorted(USUAL_TOOLKITS.glob("cuda-*"), reverse=True)]
        found = [shutil.which("nvcc"), *(shutil.which("nvcc", path=home / "bin") for home in homes)]
        places = f"on PATH or in {USUAL_TOOLKITS}/cuda"
    if not any(found):
        raise NoCuda(f"no CUDA toolkit was found (there is no nvcc {places})")
    return list(dict.fromkeys(filter(None, found)))


def inspect_toolkit(nvcc: str) -> Toolkit:
    """Asks nvcc about itself: its path says nothing when it is a wrapper script."""

    def ask(*arguments: str) -> str:
        answer = subprocess.run([nvcc, *arguments], capture_output=True, text=True, errors="replace")
        if answer.returncode != 0:
            complaint = [line for line in answer.stderr.splitlines() if not line.startswith("#")]
            raise NoCuda(f"{nvcc} does not work: {' '.join(complaint)}")
        return answer.stdout + answer.stderr

    # Preprocessing an empty file also shows whether nvcc accepts the host compiler.
    host_compiler = ["-ccbin", os.environ["CC"]] if "CC" in os.environ else []
    trace = ask("--verbose", *host_compiler, "-E", "-x", "cu", os.devnull, "-o", os.devnull)
    settings = dict(re.findall(r"^#\$ (\w+)=(.*)$", trace, re.MULTILINE))
    targets = re.findall(r"compute_(\d+)\b", ask("--list-gpu-arch"))
    major, minor = re.findall(r"release (\d+)\.(\d+)", ask("--version"))[0]
    return Toolkit(
        home=Path(settings["_HERE_"]).parent,
        version=(int(major), int(minor)),
        library_dirs=[flag[2:] for flag in shlex.split(settings["LIBRARIES"]) if flag.startswith("-L")],
        architectures=sorted(divmod(int(number), 10) for number in targets),
    )


def ask_driver() -> Driver | None:
    """Not through torch, since the one that pip builds against may be too new for the driver."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None

    def ask(function: str, *arguments: int) -> int:
        answer = ctypes.c_int()
        getattr(cuda, function)(ctypes.byref(answer), *arguments)
        return answer.value

    if cuda.cuInit(0) != 0:
        return None
    devices = [ask("cuDeviceGet", index) for index in range(ask("cuDeviceGetCount"))]
    gpus = {tuple(ask("cuDeviceGetAttribute", part, device) for part in CAPABILITY) for device in devices}
    version = ask("cuDriverGetVersion")
    return Driver((version // 1000, version % 1000 // 10), sorted(gpus))


def check_suits(toolkit: Toolkit, driver: Driver | None) -> None:
    """A driver runs what any toolkit of its own or an older major version has built."""
    named = f"the toolkit in {toolkit.home} is CUDA {dotted(toolkit.version)}"
    if toolkit.version < OLDEST_TOOLKIT:
        raise NoCuda(f"{named}, which is older than {dotted(OLDEST_TOOLKIT)}")
    if driver and toolkit.version[0] > driver.version[0]:
        raise NoCuda(f"{named}, but the driver supports only up to CUDA {dotted(driver.version)}")
    if driver and driver.gpus and driver.gpus[-1] < toolkit.architectures[0]:
        raise NoCuda(f"{named}, which no longer supports a GPU of architecture {dotted(driver.gpus[-1])}")


def suitable_toolkit() -> Toolkit:
    """The first that suits the driver, whichever CUDA version torch was built for."""
    if torch.version.cuda is None:
        raise NoCuda(f"the build ran against torch {torch.__version__}, which has no CUDA")
    driver, reasons = ask_driver(), []
    for nvcc in find_compilers():
        try:
            toolkit = inspect_toolkit(nvcc)
            check_suits(toolkit, driver)
        except NoCuda as reason:
            reasons.append(reason)
        else:
            return toolkit
    raise reasons[0]


def gencode(source: Version, *targets: str) -> list[str]:
    """nvcc's flags to compile the sources once, for `source`, and to make each target from that."""
    return [f"-gencode=arch={ptx(source)},code={target}" for target in targets]


def ptx(architecture: Version) -> str:
    return "compute_{}{}".format(*architecture)


def machine_code(architecture: Version) -> str:
    return "sm_{}{}".format(*architecture)


def architecture_flags(toolkit: Toolkit, driver: Driver | None) -> list[str]:
    if os.environ.get("TORCH_CUDA_ARCH_LIST"):
        return []  # torch turns it into flags
    gpus = [gpu for gpu in driver.gpus if gpu >= toolkit.architectures[0]] if driver else []
    if gpus:
        # A GPU that is newer than the toolkit runs the PTX of the newest architecture below its own.
        nearest = {max(known for known in toolkit.architectures if known <= gpu) for gpu in gpus}
        return [flag for each in sorted(nearest) for flag in gencode(each, machine_code(each), ptx(each))]
    usual = [each for each in USUAL_ARCHITECTURES if each in toolkit.architectures]
    if switch("PYDET_CUDA"):
        flags = [flag for each in usual for flag in gencode(each, machine_code(each))]
        return flags + gencode(PTX_ARCHITECTURE, ptx(PTX_ARCHITECTURE))
    # The kernels may never be used, so compile the sources only once, in the form that every GPU can run.
    return gencode(usual[0], *map(machine_code, COMMON_ARCHITECTURES), ptx(usual[0]))


def choose_toolkit() -> Toolkit:
    """The toolkit to build with. Raises NoCuda for a CPU-only build, and exits if PYDET_CUDA forbids one."""
    wanted = switch("PYDET_CUDA")
    if wanted is False:
        raise NoCuda("PYDET_CUDA=0 was set")
    try:
        return suitable_toolkit()
    except NoCuda as reason:
        if wanted:
            raise SystemExit(
                f"PYDET_CUDA=1 asks for the CUDA kernels, but {reason}. They need a torch with CUDA, and a "
                "toolkit from 12.0 on that suits the driver; see docs/install.md."
            ) from None
        raise


def sources(*patterns: str) -> list[str]:
    return sorted(path.as_posix() for pattern in patterns for path in Path("csrc").glob(pattern))


def cxx_flags() -> list[str]:
    warnings = ["-Wall", "-Wextra"] + (["-Werror"] if switch("PYDET_WERROR") else [])
    torch_headers = [f"-isystem{path}" for path in cpp_extension.include_paths()]  # not ours to warn about
    return [*COMMON_FLAGS, *HOST_FLAGS, *warnings, *torch_headers]


def nvcc_flags() -> list[str]:
    host = [*HOST_FLAGS, "-Wall", "-Wextra"]
    warnings = ["--Werror=all-warnings"] if switch("PYDET_WERROR") else []
    return [*COMMON_FLAGS, *DEVICE_FLAGS, "-Xcompiler=" + ",".join(host), *warnings]


def cpu_library() -> Extension:
    return cpp_extension.CppExtension(
        "pydet._C",
        sources("cpu/*.cpp", "bindings/*.cpp"),
        include_dirs=[str(Path("csrc").resolve())],
        extra_compile_args={"cxx": cxx_flags()},
        py_limited_api=True,
    )


def search_module() -> Extension:
    return Extension(
        "pydet.detectors.proposals._search",
        sources("cpu/search/*.cpp", "bindings/search/*.cpp"),
        include_dirs=[str(Path("csrc").resolve())],  # pybind11's headers come with torch's
        extra_compile_args={"cxx": [*cxx_flags(), "-pthread"]},
        extra_link_args=["-pthread"],
    )


def cuda_library(toolkit: Toolkit) -> Extension:
    cpp_extension.CUDA_HOME = str(toolkit.home)  # torch guesses it wrongly behind a wrapper script
    # torch wants its own CUDA version. This library has its own runtime, and shares only the stable ABI.
    cpp_extension._check_cuda_version = lambda *_: None

    # Not CUDAExtension, which links the shared runtime and so ties the wheel to one CUDA version of torch.
    return cpp_extension.CppExtension(
        "pydet._C_cuda",
        sources("cuda/*.cu", "bindings/*.cpp"),
        include_dirs=[str(Path("csrc").resolve())],
        library_dirs=list(toolkit.library_dirs),
        libraries=["torch_cuda", "cudart_static", "dl", "pthread", "rt"],
        extra_compile_args={
            "cxx": [*cxx_flags(), "-DPYDET_CUDA", "-DUSE_CUDA"],
            "nvcc": [*nvcc_flags(), *architecture_flags(toolkit, ask_driver())],
        },
        extra_link_args=["-Wl,--exclude-libs,libcudart_static.a"],
        py_limited_api=True,
    )


class BuildLibraries(cpp_extension.BuildExtension):
    why_no_cuda: str | None = None

    def build_extension(self, ext: Extension) -> None:
        # A folder for each library, as both compile the bindings; a lasting one, so that ninja can reuse
        # objects even when pip asks for a temporary folder.
        self.build_temp = str(Path("build", "objects", ext.name))
        # Python's own flags make signed overflow wrap, which keeps compilers from simplifying index loops.
        wrapping = ("-fwrapv", "-fno-strict-overflow")
        self.compiler.compiler_so = [flag for flag in self.compiler.compiler_so if flag not in wrapping]
        super().build_extension(ext)

    def run(self) -> None:
        super().run()
        # Leave either the CUDA library or the reason for its absence, and nothing from an earlier build.
        package = Path(self.get_ext_fullpath("pydet._C")).parent
        if self.why_no_cuda is None:
            (package / OMISSION_NOTE).unlink(missing_ok=True)
        else:
            (package / "_C_cuda.abi3.so").unlink(missing_ok=True)
            (package / OMISSION_NOTE).write_text(self.why_no_cuda, encoding="utf-8")
            print(f"pydet was built without CUDA kernels: {self.why_no_cuda}", file=sys.stderr)


def main() -> None:
    if sys.platform == "win32":
        raise SystemExit("pydet's kernels need GCC or Clang on a Unix system; on Windows, use WSL.")
    libraries = [cpu_library(), search_module()]
    try:
        libraries.append(cuda_library(choose_toolkit()))
    except NoCuda as reason:
        BuildLibraries.why_no_cuda = str(reason)
    setup(
        license="MIT",  # here, as no form of it in pyproject.toml suits both old and new setuptools
        ext_modules=libraries,
        cmdclass={"build_ext": BuildLibraries},
    )


if __name__ == "__main__":
    main()
