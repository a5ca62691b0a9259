"""Evaluation mode for a while, from any number of threads."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch import nn

_LOCK = threading.Lock()
_BORROWERS: dict[nn.Module, int] = {}
"""For each module that has been taken out of training mode, how many calls need it to stay out."""


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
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
