"""Runs programs that were written for torchvision or transformers on pydet's kernels, unchanged.

torchvision's patch has two layers. `functions`, `two_stage` and `one_stage` take the place of Python
functions, and serve eager and compiled code. `kernels` goes beneath torchvision's dispatcher ops, and serves
what is scripted, traced or exported; such programs thus hold torchvision's ops alone, and still load where
there is no pydet. transformers' patch is `hungarian`. Neither library is imported until it is to be patched.
"""

import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib import import_module

import torch

from pydet.ops._library import cuda_problem
from pydet.patch.redirection import UnexpectedTarget, redirected

__all__ = ["Patch", "patch_torchvision", "patch_transformers"]

_lock = threading.Lock()


@dataclass
class _Library:
    name: str
    versions: str
    apply: Callable[[ExitStack], None]
    holders: set["Patch"] = field(default_factory=set)
    changes: ExitStack = field(default_factory=ExitStack)


class Patch:
    """One call's hold on a patch. The library is its old self again once every hold has been let go."""

    def __init__(self, library: _Library) -> None:
        self._library = library

    def undo(self) -> None:
        """Lets go. Doing so twice is harmless."""
        with _lock:
            self._library.holders.discard(self)
            if not self._library.holders:
                self._library.changes.close()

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
    return _hold(_TORCHVISION)


def patch_transformers() -> Patch:
    """Makes the Hungarian matchers of transformers' DETR family use pydet's kernels, in every thread.

    It reaches as far and lasts as long as `patch_torchvision`, and is independent of it.

    Raises:
        RuntimeError: if a matcher is missing, or does not match as those of transformers 5.27 do. Nothing is
            patched then.
    """
    return _hold(_TRANSFORMERS)


def _hold(library: _Library) -> Patch:
    try:
        version = import_module(library.name).__version__
    except ModuleNotFoundError as error:
        raise ImportError(
            f"pydet.patch_{library.name} needs {library.name} {library.versions}: {error}"
        ) from error
    with _lock:
        if not library.holders:
            if cuda_problem() and torch.version.cuda and torch.cuda.device_count() > 0:
                warnings.warn(
                    f"CUDA tensors stay on {library.name}'s kernels. {cuda_problem()}", stacklevel=3
                )
            with ExitStack() as changes:
                try:
                    library.apply(changes)
                except UnexpectedTarget as error:
                    raise RuntimeError(
                        f"{library.name} {version} was not patched, because {error}. pydet knows "
                        f"{library.name} {library.versions}, as released."
                    ) from None
                library.changes.push(changes.pop_all())
        patch = Patch(library)
        library.holders.add(patch)
        return patch


def _change_torchvision(changes: ExitStack) -> None:
    from pydet.patch import functions, kernels, one_stage, two_stage

    for module in functions, two_stage, one_stage:
        for target, replacement in module.REPLACEMENTS.items():
            changes.enter_context(redirected(target, replacement))
    changes.enter_context(kernels.overridden())


def _change_transformers(changes: ExitStack) -> None:
    from pydet.patch import hungarian, hungarian_trial

    for target, replacement in hungarian.REPLACEMENTS.items():
        changes.enter_context(redirected(target, replacement, hungarian_trial.compare))


_TORCHVISION = _Library("torchvision", "0.26 to 0.29", _change_torchvision)
_TRANSFORMERS = _Library("transformers", "5.27", _change_transformers)
