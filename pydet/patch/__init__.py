"""Runs programs that were written for torchvision on pydet's kernels, unchanged.

The patch has two layers. `functions` and `detection` take the place of Python functions, and serve eager and
compiled code. `kernels` goes beneath torchvision's dispatcher ops, and serves what is scripted, traced or
exported; such programs thus hold torchvision's ops alone, and still load where there is no pydet.
"""

import threading
import warnings
from contextlib import ExitStack

import torch

from pydet.ops._library import cuda_problem

try:
    import torchvision
except ModuleNotFoundError as error:
    raise ImportError(f"pydet.patch_torchvision needs torchvision 0.26 to 0.29: {error}") from error

from pydet.patch import detection, functions, kernels
from pydet.patch.redirection import UnexpectedTarget, redirected

__all__ = ["Patch", "patch_torchvision"]

_lock = threading.Lock()
_holders: set["Patch"] = set()
_changes = ExitStack()


class Patch:
    """One call's hold on the patch. torchvision is its old self again once every hold has been let go."""

    def undo(self) -> None:
        """Lets go. Doing so twice is harmless."""
        with _lock:
            _holders.discard(self)
            if not _holders:
                _changes.close()

    def __enter__(self) -> "Patch":
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def patch_torchvision() -> Patch:
    """Makes torchvision's operators and detection models use pydet's kernels, in every thread.

    This reaches names that were imported and models that were built earlier. It lasts until the result's
    `undo()` is called, or its `with` block ends. Calls may nest.

    Raises:
        RuntimeError: if a function to be replaced is not the one that torchvision 0.26 to 0.29 have. Nothing
            is patched then.
    """
    with _lock:
        if not _holders:
            _warn_if_a_gpu_is_left_out()
            _changes.push(_apply())
        patch = Patch()
        _holders.add(patch)
        return patch


def _apply() -> ExitStack:
    with ExitStack() as changes:
        try:
            for target, replacement in (functions.REPLACEMENTS | detection.REPLACEMENTS).items():
                changes.enter_context(redirected(target, replacement))
            changes.enter_context(kernels.overridden())
        except UnexpectedTarget as error:
            raise RuntimeError(
                f"torchvision {torchvision.__version__} was not patched, because {error}. pydet knows "
                "torchvision 0.26 to 0.29, as released."
            ) from None
        return changes.pop_all()


def _warn_if_a_gpu_is_left_out() -> None:
    if cuda_problem() and torch.version.cuda and torch.cuda.device_count() > 0:
        warnings.warn(f"CUDA tensors stay on torchvision's kernels. {cuda_problem()}", stacklevel=3)
