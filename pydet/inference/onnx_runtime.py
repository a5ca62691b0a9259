"""Runs a network's forward pass on ONNX Runtime."""

import io
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from pydet.errors import cause_of
from pydet.inference.graph_cache import Computation, store

Function = Callable[[Tensor], Sequence[Tensor]]

_OPSET = 18
_MOST_SHAPES = 12
_BLOBS = 12
_TOLERANCE = 1e-3
_LEAST_TOLERANCE = 1e-5  # All scores may be near 0, where the runtime's sigmoid keeps few digits.
_EXPORTING = threading.Lock()  # torch's exporter has global state.
_OPENING = threading.Lock()
_OWN = threading.local()


def open_session(graph: bytes, threads: int) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or ONNX Runtime reports to its maker as it starts
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    options.add_session_config_entry("session.force_spinning_stop", "1")  # torch needs the cores in between.
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def limit_own_threads(threads: int) -> None:
    """From now on, a graph that this thread runs gets so many threads, with this one."""
    _OWN.threads = threads


class Graph:
    """A serialised network with one required input. Any number of threads may run it at once."""

    def __init__(self, data: bytes, threads: int) -> None:
        self._data, self._threads = data, threads
        self._sessions: dict[int, Any] = {}

    @property
    def session(self) -> Any:
        threads = getattr(_OWN, "threads", self._threads)
        if threads not in self._sessions:
            with _OPENING:
                self._sessions[threads] = self._sessions.get(threads) or open_session(self._data, threads)
        return self._sessions[threads]

    def __call__(self, batch: Tensor, **optional: list[float]) -> list[Tensor]:
        session = self.session
        inputs = {name: np.array(values, np.float32) for name, values in optional.items()}
        inputs[session.get_inputs()[0].name] = batch.contiguous().numpy(force=True)
        return list(map(torch.from_numpy, session.run(None, inputs)))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_sessions": {}}


class _Traced(nn.Module):
    """It takes [B,H,W,C], the order in which pictures and maps already lie in memory. Bytes are scaled."""

    def __init__(self, owner: nn.Module, function: Function) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, batch: Tensor) -> Sequence[Tensor]:
        batch = batch.permute(0, 3, 1, 2)
        return self.function(batch.float() * (1 / 255) if batch.dtype == torch.uint8 else batch)


class OnRuntime:
    """Stands in for a method of `owner`, whose weights must not change any more.

    Each shape of input gets a graph of its own on first use, which must give the method's results on a test
    input. Where it cannot be made, and beyond a dozen shapes, the method itself runs.
    """

    def __init__(self, owner: nn.Module, function: Function, cache: Path | None) -> None:
        self._traced, self._cache = _Traced(owner, function).eval(), cache
        self._threads = torch.get_num_threads()
        self._graphs: dict[tuple[torch.Size, torch.dtype], Graph | None] = {}

    def __call__(self, batch: Tensor) -> Sequence[Tensor]:
        batch = batch.permute(0, 2, 3, 1)
        count, form = batch.shape[0], (batch.shape[1:], batch.dtype)
        if form not in self._graphs and len(self._graphs) < _MOST_SHAPES:
            with _EXPORTING, torch.inference_mode(False), torch.no_grad():
                if form not in self._graphs:
                    self._graphs[form] = self._prepare(*form)
        if (graph := self._graphs.get(form)) is None or count == 0:
            return self._traced(batch)
        if count == 1:
            return graph(batch)
        # One at a time, a picture's maps stay in the processor's caches.
        return list(map(torch.cat, zip(*map(graph, batch.split(1)), strict=True)))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_graphs": {}}

    def _prepare(self, shape: torch.Size, dtype: torch.dtype) -> Graph | None:
        example = _example(shape)
        example = (255 * example).byte() if dtype == torch.uint8 else example
        computation = Computation()
        with computation if self._cache else nullcontext():
            expected = self._traced(example)
        file = self._cache and self._cache / f"{computation.digest_of(expected)}.onnx"
        if file:
            with suppress(Exception):  # An entry that is missing or damaged is made anew.
                return _checked(Graph(file.read_bytes(), self._threads), example, expected)
        try:
            data = self._export(example)
            graph = _checked(Graph(data, self._threads), example, expected)
        except MemoryError:
            raise
        except Exception as error:  # The exporter and the runtime have many exception types.
            warnings.warn(
                f"a network could not be optimized, and stays on PyTorch: {cause_of(error)}", stacklevel=3
            )
            return None
        if file:
            store(data, file)
        return graph

    def _export(self, example: Tensor) -> bytes:
        with warnings.catch_warnings():
            # They say that the graph serves one shape. Other threads' warnings must still get through.
            for category in DeprecationWarning, FutureWarning:
                warnings.simplefilter("ignore", category)
            warnings.filterwarnings("ignore", module="torch")
            try:
                return _by_tracing(self._traced, example)
            except Exception:  # torch is going to drop that exporter.
                return _by_torch_export(self._traced, example)


def _by_tracing(network: nn.Module, example: Tensor) -> bytes:
    """It takes a tenth of the other way's time."""
    warnings.simplefilter("ignore", torch.jit.TracerWarning)
    buffer: Any = io.BytesIO()
    torch.onnx.export(network, (example,), buffer, opset_version=_OPSET, dynamo=False)
    return buffer.getvalue()


def _by_torch_export(network: nn.Module, example: Tensor) -> bytes:
    program = torch.onnx.export(network, (example,), opset_version=_OPSET, verbose=False)
    assert program is not None
    return program.model_proto.SerializeToString()


def _example(shape: torch.Size) -> Tensor:
    """[1,H,W,C], as smooth as a picture. On white noise a trained network can blow rounding errors up."""
    coarse = torch.rand(1, shape[2], _BLOBS, _BLOBS, generator=torch.Generator().manual_seed(0))
    smooth = F.interpolate(coarse, shape[:2], mode="bilinear")
    return (0.25 + 0.5 * smooth).permute(0, 2, 3, 1).contiguous()


def _checked(graph: Graph, example: Tensor, expected: Sequence[Tensor]) -> Graph:
    for actual, wanted in zip(graph(example), expected, strict=True):
        allowed = _TOLERANCE * wanted.abs().max() + _LEAST_TOLERANCE
        if actual.shape != wanted.shape or not (actual - wanted).abs().max() <= allowed:
            raise RuntimeError("ONNX Runtime gives other results")
    return graph
