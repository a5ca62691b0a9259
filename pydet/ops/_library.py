"""Loads the compiled kernels into `torch.ops.pydet`, or says why it cannot and what to do about it."""

from pathlib import Path

import torch

_PACKAGE = Path(__file__).resolve().parents[1]
_INSTRUCTION_SETS = ("baseline", "avx2", "avx512", "neon")
_REBUILD_WITH_CUDA = (
    "Install a CUDA toolkit of version 12.0 or later, but not newer than the CUDA version that nvidia-smi "
    "shows, and run `PYDET_CUDA=1 pip install .` in pydet's source folder."
)


def _load(library: Path) -> str | None:
    """Loads a library. On failure, returns the system's error, which torch hides behind its own."""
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
            f"pydet was imported from its source folder, {package.parent}, which has no compiled kernels. "
            "Start Python in another folder to use an installed pydet, or compile them here with "
            "`pip install -e .`."
        )
    else:
        raise ImportError(
            f"{library} is missing, so this installation of pydet is incomplete. "
            "Run `pip install .` in pydet's source folder."
        )


def _load_cuda_kernels(package: Path) -> str | None:
    """Returns None on success, or else the cause and how to fix it. The CPU kernels work either way."""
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
_verdicts: dict[int, str | None] = {}


def instruction_set() -> str:
    """The CPU kernels in use: "baseline", "avx2", "avx512" or "neon"."""
    return _INSTRUCTION_SETS[torch.ops.pydet.instruction_set()]


def cuda_problem() -> str | None:
    """None if the CUDA kernels are loaded. Otherwise, why they are not and how to fix it."""
    return _CUDA_PROBLEM


def device_problem(index: int) -> str | None:
    """None if a test kernel gives the right result on this GPU. Otherwise, the cause and how to fix it.

    The test runs once and synchronizes, so do not call this during a graph capture unless `is_judged(index)`.
    """
    if index not in _verdicts:
        try:
            if not (problem := cuda_problem()):
                nothing = torch.empty(0, 4, device=torch.device("cuda", index))
                # The first call of any operator runs the test kernel.
                torch.ops.pydet.box_iou.inference(nothing, nothing, 0, 0, 0.0)
        except torch.OutOfMemoryError:
            return "the GPU's memory is full."  # for now
        except (RuntimeError, AssertionError) as error:  # The second is torch's, if it cannot start CUDA.
            problem = " ".join(str(error).split("\nException raised from")[0].split())
        _verdicts[index] = problem
    return _verdicts[index]


def is_judged(index: int) -> bool:
    return index in _verdicts
