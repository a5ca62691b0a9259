"""Modes that last for a block: evaluation, and building layers without their weights."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

_LOCK = threading.Lock()
_BORROWERS: dict[nn.Module, int] = {}
"""For each module that has been taken out of training mode, how many calls need it to stay out."""


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Any number of threads may be in it at once."""
    # Module by module, because model.train() would also wake a batch norm that the user has frozen.
    with _LOCK:
        borrowed = [module for module in model.modules() if module.training or module in _BORROWERS]
        for module in borrowed:
            module.training = False
            _BORROWERS[module] = _BORROWERS.get(module, 0) + 1
    try:
        yield
    finally:
        with _LOCK:
            for module in borrowed:
                _BORROWERS[module] -= 1
                if _BORROWERS[module] == 0:
                    del _BORROWERS[module]
                    module.training = True


@contextmanager
def without_weights() -> Iterator[None]:
    """New layers have shapes, but no memory."""
    with torch.device("meta"), _Uninitialised():
        yield


class _Uninitialised(TorchFunctionMode):
    """Random values on the meta device make torch import SymPy, which takes longer than loading a model."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if getattr(func, "__module__", None) == nn.init.__name__:
            return kwargs["tensor"] if "tensor" in kwargs else args[0]
        return func(*args, **kwargs or {})
