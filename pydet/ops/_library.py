"""Loads the compiled kernels into `torch.ops.pydet`, or says why it cannot and what to do about it."""

from pathlib import Path

import torch

_PACKAGE = Path(__file__).resolve().parents[1]
_INSTRUCTION_SETS = ("baseline", "avx2", "neon")
_REBUILD_WITH_CUDA = (
    "With a CUDA toolkit of the same major version as torch's, run "
    "`pip install ninja 'setuptools>=70.1' && PYDET_CUDA=1 pip install --no-build-isolation .` "
    "in pydet's source folder."
)


def _load(library: Path) -> str | None:
    """Loads a library; on failure returns the system's complaint, which torch hides behind its own."""
    try:
        torch.ops.load_library(str(library))
    except OSError as error:
        return f"{library} does not load with torch {torch.__version__}: {error.__cause__ or error}."
    return None


def _load_cpu_kernels(package: Path) -> None:
    library = package / "_C.abi3.so"
    if library.exists():
        if failure := _load(library):
            raise ImportError(
                f"{failure} pydet needs torch 2.10 or later and a build made for this system: "
                "run `pip install .` in its source folder."
            )
    elif (package.parent / "csrc").is_dir():
        raise ImportError(
            f"pydet was imported from its source folder, {package.parent}, which holds no compiled kernels. "
            "Start Python in another folder to use an installed pydet, or compile them here with "
            "`pip install -e .`."
        )
    else:
        raise ImportError(
            f"{library} is missing, so this installation of pydet is incomplete. "
            "Run `pip install .` in pydet's source folder."
        )


def _load_cuda_kernels(package: Path) -> str | None:
    """Returns None on success, or else the cause and the cure. The CPU kernels work either way."""
    library = package / "_C_cuda.abi3.so"
    omission_note = package / "_cuda_omitted.txt"  # written by setup.py
    if torch.version.cuda is None:
        rebuild = "" if library.exists() else f" Then rebuild pydet. {_REBUILD_WITH_CUDA}"
        return f"torch {torch.__version__} was built without CUDA. Install a torch that has it.{rebuild}"
    if library.exists():
        cause = _load(library)
    elif omission_note.exists():
        cause = f"pydet was built without CUDA kernels because {omission_note.read_text(encoding='utf-8')}."
    else:
        cause = f"{library} is missing."
    return cause and f"{cause} {_REBUILD_WITH_CUDA}"


_load_cpu_kernels(_PACKAGE)  # first, since it defines the schemas
_CUDA_PROBLEM = _load_cuda_kernels(_PACKAGE)


def instruction_set() -> str:
    """The CPU kernels in use: "baseline", "avx2" or "neon"."""
    return _INSTRUCTION_SETS[torch.ops.pydet.instruction_set()]


def cuda_problem() -> str | None:
    """None when the CUDA kernels are loaded; otherwise why they are not, and the cure."""
    return _CUDA_PROBLEM
