"""Keeps ONNX graphs on disk, each under a digest of the computation that it stands for."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils.weak import WeakTensorKeyDictionary

from pydet import __version__
from pydet.files import replacing

_MOST_FILES = 32


class Computation(TorchFunctionMode):
    """A digest of every call to torch in its block, with all the arguments.

    A graph is a record of those calls. So the digest changes with whatever changes the graph: weights, but
    also hooks, plain attributes and the code of a layer.
    """

    def __init__(self) -> None:
        super().__init__()
        self._digest = hashlib.sha256(f"{__version__} {torch.__version__}".encode())
        self._origins = WeakTensorKeyDictionary()

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        call = resolve_name(func) or func, self._described(args), self._described(kwargs)
        self._digest.update(repr(call).encode())
        result = func(*args, **kwargs or {})
        for place, value in enumerate(result if isinstance(result, tuple | list) else [result]):
            if isinstance(value, Tensor):  # It is known by the call that made it, and not by its values.
                self._origins[value] = self._digest.digest(), place
        return result

    def digest_of(self, outputs: Sequence[Tensor]) -> str:
        self._digest.update(repr(self._described(outputs)).encode())
        return self._digest.hexdigest()

    def _described(self, value: Any) -> Any:
        if isinstance(value, tuple | list):
            return [self._described(part) for part in value]
        if isinstance(value, Mapping):
            return {name: self._described(part) for name, part in value.items()}
        if isinstance(value, Tensor) and value in self._origins:
            return self._origins[value]
        if isinstance(value, Tensor | np.ndarray):
            array = value.numpy(force=True) if isinstance(value, Tensor) else value
            return array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
        return type(value) if isinstance(value, torch.ScriptObject) else value  # the profiler's handles


def store(graph: bytes, file: Path) -> None:
    with suppress(OSError):  # Without a cache, the next run takes a moment longer.
        file.parent.mkdir(parents=True, exist_ok=True)
        with replacing(file) as partial:
            partial.write_bytes(graph)
        for old in sorted(file.parent.glob("*.onnx"), key=os.path.getmtime)[:-_MOST_FILES]:
            old.unlink()
