"""Check, weigh and time every library's entries for one problem."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import torch
from torch import Tensor

from benchmarks import memory, timing
from benchmarks.peers import Peer
from benchmarks.problems import Entry, Problem


@dataclass
class Result:
    library: str
    variant: str = ""
    fault: str | None = None  # how the result differs, or why there is none
    seconds: float | None = None
    peak_bytes: int | None = None
    reuses_memory: bool = False

    @property
    def label(self) -> str:
        return f"{self.library} ({self.variant})" if self.variant else self.library


@dataclass
class Measurement:
    case: str
    threads: int
    results: list[Result] = field(default_factory=list)
    floor_seconds: float | None = None
    kernel_seconds: float | None = None
    baseline: str = "torchvision"
    """What the tables call the entries from `Problem.torchvision`."""

    @property
    def pydet(self) -> Result:
        return next(result for result in self.results if result.library == "pydet")

    @property
    def torchvision(self) -> Result | None:
        """Its fastest entry even when that is inexact, so that a speed-up is never overstated."""
        return fastest(result for result in self.results if result.library == "torchvision")

    @property
    def other(self) -> Result | None:
        """Of the other peers that gave the right result, the one that comes closest."""
        right = (r for r in self.results if r.library not in ("pydet", "torchvision") and not r.fault)
        return min(
            (r for r in right if r.seconds), key=lambda r: self.speed_up(r) or r.seconds or 0, default=None
        )

    @property
    def pydet_is_right(self) -> bool:
        return not any(result.fault for result in self.results if result.library == "pydet")

    def speed_up(self, peer: Result | None) -> float | None:
        """None unless pydet's own result was right. A peer that reuses its buffer meets pydet's `out=`."""
        if peer is None or not self.pydet_is_right:
            return None
        alike = (r for r in self.results if r.library == "pydet" and r.reuses_memory == peer.reuses_memory)
        return ratio(peer.seconds, next(alike, self.pydet).seconds)


def fastest(results: Iterable[Result]) -> Result | None:
    return min((result for result in results if result.seconds), key=lambda r: r.seconds or 0, default=None)


def ratio(numerator: float | None, denominator: float | None) -> float | None:
    return numerator / denominator if numerator and denominator else None


def difference(actual: Tensor, expected: Tensor, tolerance: float) -> str | None:
    """None if they agree. Indices must be identical."""
    if actual.shape != expected.shape:
        return f"differs: shape {list(actual.shape)}, not {list(expected.shape)}"
    if expected.is_floating_point():
        close = (actual.float() - expected.float()).abs() <= tolerance * expected.abs().max().float()
    else:
        close = actual == expected
    wrong = close.numel() - int(close.count_nonzero())
    return f"differs in {wrong} of {close.numel()} values" if wrong else None


def measure(
    case: str,
    problem: Problem,
    peers: Mapping[str, Peer],
    device: torch.device,
    budget: float,
    weigh: bool = True,
) -> Measurement:
    threads = torch.get_num_threads()
    libraries: dict[str, Peer] = {
        "torchvision": lambda problem, _: problem.torchvision(),
        "pydet": lambda problem, _: iter([problem.pydet(), *problem.pydet_reusing_memory()]),
        **peers,
    }
    measurement = Measurement(case, threads, baseline=problem.baseline)
    runnable: list[tuple[Entry, Result]] = []
    expected = problem.exact()
    for library, entries in libraries.items():
        try:
            for entry in entries(problem, threads):
                actual = entry.restore(entry.call())
                expected = actual if expected is None else expected
                result = Result(library, entry.variant, difference(actual, expected, problem.tolerance))
                result.reuses_memory = entry.reuses_memory
                runnable.append((entry, result))
                measurement.results.append(result)
        except Exception as error:  # one library's failure should not cost the whole run
            if expected is None:
                raise
            measurement.results.append(Result(library, fault=_failure(error)))

    calls = [entry.call for entry, _ in runnable]
    seconds = timing.medians(calls, device, budget, settle=bool(peers))
    for (_, result), median in zip(runnable, seconds, strict=True):
        result.seconds = median
    for entry, result in runnable:
        if weigh and result in (measurement.pydet, measurement.torchvision, measurement.other):
            result.peak_bytes = memory.peak_bytes(entry.call, device)
    return measurement


def add_kernel_time(measurement: Measurement, problem: Problem, device: torch.device, budget: float) -> None:
    """Time pydet in a CUDA graph, and check that the graph computes what a plain call does."""
    if problem.syncs or measurement.pydet.fault:
        return
    try:
        entry = problem.pydet()
        expected = entry.restore(entry.call())
        measurement.kernel_seconds, output = timing.replay(entry.call, device, budget)
        fault = difference(entry.restore(output), expected, problem.tolerance)
    except Exception as error:
        fault = _failure(error)
    if fault:
        measurement.kernel_seconds = None
        measurement.results.append(Result("pydet", "in a CUDA graph", fault))


def _failure(error: Exception) -> str:
    return f"failed: {type(error).__name__}: {' '.join(str(error).split())[:200]}"
