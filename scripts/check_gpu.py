#!/usr/bin/env python3
"""Build pydet in place, then test, time and sanitize its CUDA kernels on a GPU, and train and predict.

Works offline. docs/cuda-testing.md lists the packages that each step needs.
"""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-pno:cacheprovider", "--slow"]
MOST_TEST_PROCESSES = 8  # They take turns on one GPU, so more would not help.
FAILURE_LINES = 25
SECONDS_TO_REPORT = 5


@dataclass(frozen=True)
class Step:
    name: str
    command: list[str]
    seconds_allowed: float
    variables: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Result:
    step: Step
    verdict: str
    seconds: float
    output: list[str]

    @property
    def passed(self) -> bool:
        return self.verdict == "passed"


def build_step(device: str) -> Step:
    command = [sys.executable, "setup.py", "build_ext", "--inplace"]
    line_numbers = os.environ.get("NVCC_APPEND_FLAGS", "") + " -lineinfo"  # For the sanitizers' reports.
    required = {"PYDET_CUDA": "1"} if device == "cuda" else {}
    return Step("build", command, 110, {**required, "NVCC_APPEND_FLAGS": line_numbers})


def tests_step(device: str) -> Step:
    processes = min(os.cpu_count() or 1, MOST_TEST_PROCESSES)
    parallel = [f"--numprocesses={processes}"] if find_spec("xdist") else []
    chosen = [f"--device={device}", "--durations=10", "tests/ops", "tests/cuda"]
    return Step("tests", [*PYTEST, *parallel, *chosen], 140)


def sanitizer_step(tool: str, device: str, *options: str) -> Step:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    program = shutil.which("compute-sanitizer") or str(toolkit / "compute-sanitizer")
    sanitizer = [program, f"--tool={tool}", "--kernel-name=kernel_substring=pydet", "--error-exitcode=1"]
    reporting = ["--print-limit=20", "--show-backtrace=device", "--launch-timeout=0"]
    watcher = [*sanitizer, *reporting, *options] if device == "cuda" else []
    command = [*watcher, *PYTEST, f"--device={device}", "tests/cuda/test_every_kernel.py"]
    # With torch's allocator, an overrun would stay inside one of its large blocks.
    return Step(tool, command, 80, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})


def benchmark_step(name: str, module: str, seconds_allowed: float, device: str, out: Path) -> Step:
    command = [sys.executable, "-m", f"benchmarks.{module}", f"--device={device}", f"--out={out}"]
    return Step(name, command, seconds_allowed, {"HF_HUB_OFFLINE": "1"})


def stages(device: str, out: Path) -> list[list[Step]]:
    """The most valuable first. A stage's steps run at once. With all time used up, it is under 10 minutes."""
    return [
        [build_step(device)],
        [tests_step(device)],
        [benchmark_step("benchmark", "operators", 70, device, out)],
        [benchmark_step("assignment", "assignment", 40, device, out)],
        [benchmark_step("prediction", "whole_prediction", 45, device, out)],
        [benchmark_step("training", "training", 60, device, out)],
        [sanitizer_step("memcheck", device, "--padding=128"), sanitizer_step("racecheck", device)],
    ]


def environment(step: Step) -> dict[str, str]:
    # An environment's ninja lies beside its Python, even if the environment was never activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)])
    return {**os.environ, "PATH": path, "PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "2", **step.variables}


def stop(process: subprocess.Popen[bytes]) -> None:
    """First as with Ctrl-C, on which pytest reports the failures that it has seen."""
    os.killpg(process.pid, signal.SIGINT)
    with suppress(subprocess.TimeoutExpired):
        process.wait(SECONDS_TO_REPORT)
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def run(step: Step, log: Path, seconds_allowed: float, running: set[int]) -> Result:
    start = time.monotonic()
    with log.open("w") as stream:
        try:
            process = subprocess.Popen(
                step.command,
                cwd=ROOT,
                env=environment(step),
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # A group of its own, so that its children can be stopped with it.
            )
        except OSError as error:
            return Result(step, "did not start", 0, [str(error)])
        running.add(process.pid)
        try:
            verdict = "passed" if process.wait(seconds_allowed) == 0 else "failed"
        except subprocess.TimeoutExpired:
            stop(process)
            verdict = "timed out"
        running.discard(process.pid)
    output = log.read_text(errors="replace").strip().splitlines()
    return Result(step, verdict, time.monotonic() - start, output)


def run_together(steps: list[Step], out: Path, limit: float | None) -> list[Result]:
    running: set[int] = set()
    with ThreadPoolExecutor() as pool:
        try:
            futures = [
                pool.submit(run, step, out / f"{step.name}.log", limit or step.seconds_allowed, running)
                for step in steps
            ]
            return [future.result() for future in futures]
        except KeyboardInterrupt:
            for group in running.copy():
                os.killpg(group, signal.SIGKILL)
            raise


def summary(results: list[Result]) -> str:
    return "\n".join(
        f"{r.step.name:<10} {r.verdict:<13} {r.seconds:4.0f} s  {r.output[-1][:80] if r.output else ''}"
        for r in results
    )


def parse_arguments() -> argparse.Namespace:
    names = [step.name for stage in stages("cuda", ROOT) for step in stage]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", nargs="+", choices=names, default=names, help="default: all")
    parser.add_argument(
        "--out", type=Path, default=ROOT / "build/gpu", metavar="DIR", help="default: build/gpu"
    )
    parser.add_argument("--limit", type=float, metavar="SECONDS", help="time allowed for each step")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses the steps, with no sanitizer"
    )
    options = parser.parse_args()
    if options.limit is not None and not options.limit > 0:
        parser.error(f"--limit must be above 0, got {options.limit}")
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out: {error}")
    return options


def main() -> int:
    options = parse_arguments()
    out = options.out.resolve()
    results: list[Result] = []
    for stage in stages(options.device, out):
        steps = [step for step in stage if step.name in options.steps]
        if steps:
            print("Running", ", ".join(step.name for step in steps), flush=True)
        for result in run_together(steps, out, options.limit):
            results.append(result)
            (out / "summary.txt").write_text(summary(results) + "\n")
            if not result.passed:
                excerpt = [line[:200] for line in result.output[-FAILURE_LINES:]]
                print(f"--- {result.step.name} {result.verdict}", *excerpt, sep="\n", flush=True)

    print(f"\nLogs and timings are in {out}", summary(results), sep="\n")
    return 0 if all(result.passed for result in results) else 1


if __name__ == "__main__":
    sys.exit(main())
