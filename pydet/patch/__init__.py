"""Runs unchanged torchvision and transformers programs on pydet's kernels.

The patch for torchvision has two layers. `functions`, `two_stage` and `one_stage` replace Python functions,
for eager and compiled code. `kernels` overrides the kernels of torchvision's dispatcher ops, for scripted,
traced and exported code. Such code therefore contains only torchvision's ops, and loads without pydet. The
patch for transformers is in `hungarian` and `deformable`. A library is imported only when it is patched.
"""

import threading
import warnings
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib import import_module

import torch

from pydet.ops._library import cuda_problem
from pydet.patch.redirection import MissingTarget, UnexpectedTarget, redirected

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
    """The result of `patch_torchvision` or `patch_transformers`. It can be used as a context manager.

    If a library was patched several times, it is restored when all of these objects have been undone.
    """

    def __init__(self, library: _Library) -> None:
        self._library = library

    def undo(self) -> None:
        """Undoes this call of the patch function. Calling it again does nothing."""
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

    It also applies to functions that were imported and models that were built earlier. Calls may be nested.

    Returns:
        The patch. It is active until you call its `undo()`, or until its `with` block ends.

    Raises:
        RuntimeError: If a function to be replaced differs from that of torchvision 0.26 to 0.29. Nothing is
            patched in that case.
    """
    return _hold(_TORCHVISION)


def patch_transformers() -> Patch:
    """Makes transformers' Hungarian matchers and deformable attention use pydet's kernels, in every thread.

    It also applies to models that were built earlier, and is independent of `patch_torchvision`. A model
    whose deformable attention has another formula keeps it, with a warning.

    Returns:
        The patch. It is active until you call its `undo()`, or until its `with` block ends.

    Raises:
        RuntimeError: If a matcher is missing, or behaves differently from that of transformers 5.27. Nothing
            is patched in that case.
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
                    f"CUDA tensors will use {library.name}'s kernels. {cuda_problem()}", stacklevel=3
                )
            with ExitStack() as changes:
                try:
                    library.apply(changes)
                except UnexpectedTarget as error:
                    raise RuntimeError(
                        f"{library.name} {version} was not patched, because {error}. pydet supports "
                        f"unmodified {library.name} {library.versions}."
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
    from pydet.patch import deformable, hungarian, hungarian_trial

    for target, replacement in hungarian.REPLACEMENTS.items():
        changes.enter_context(redirected(target, replacement, hungarian_trial.compare))
    for target, replacement in deformable.REPLACEMENTS.items():
        try:
            changes.enter_context(redirected(target, replacement, deformable.compare))
        except MissingTarget:  # This version lacks the model.
            pass
        except UnexpectedTarget as error:
            warnings.warn(f"a model keeps its own deformable attention, because {error}", stacklevel=4)


_TORCHVISION = _Library("torchvision", "0.26 to 0.29", _change_torchvision)
_TRANSFORMERS = _Library("transformers", "5.27", _change_transformers)
