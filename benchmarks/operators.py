"""Time each operator beside torchvision and the fastest other peers, after checking their results."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import torch

from benchmarks import machine, options, peers, report, timing
from benchmarks.cases import all_cases
from benchmarks.measure import Measurement, Result, add_kernel_time, measure, ratio
from benchmarks.report import Row, megabytes, milliseconds, number


def main(argv: Sequence[str] | None = None) -> int:
    parser = options.parser(__doc__)
    parser.add_argument("--threads", type=options.thread_count, nargs="+", help="default: 1 and all")
    parser.add_argument("--peers", nargs="*", choices=peers.NAMES, default=peers.NAMES, help="default: all")
    args = parser.parse_args(argv)
    device, on_gpu = args.device, args.device.type == "cuda"
    budget = args.budget or (0.15 if on_gpu else 0.3)
    thread_counts = [1] if on_gpu else sorted(set(args.threads or [1, machine.cores()]))
    found, missing = peers.load([] if on_gpu else args.peers)
    host = machine.describe(device, found)
    if on_gpu:
        torch.cuda.set_stream(torch.cuda.Stream())  # a graph can't capture the default stream

    cases = list(options.selected(all_cases(args.seed, device), args.only))
    bandwidths = {}
    for threads in thread_counts:
        torch.set_num_threads(threads)
        bandwidths[threads] = timing.bandwidth(device, budget)

    runs: dict[int, list[Measurement]] = {threads: [] for threads in thread_counts}
    titles = {n: "CUDA" if on_gpu else "One thread" if n == 1 else f"{n} threads" for n in runs}
    stem = args.out / f"operators-{device.type}"

    def results() -> tuple[dict[str, Any], list[str]]:
        measurements = [measurement for run in runs.values() for measurement in run]
        shown = ["# Operators", report.heading(host)]
        shown += [f"Missing peer: {name} ({why})." for name, why in missing.items()]
        for threads, run in runs.items():
            serial = runs.get(1) if threads > 1 else None
            rows = [summary(m, serial[index] if serial else None, on_gpu) for index, m in enumerate(run)]
            copy = f"A large copy moves {number(bandwidths[threads], 1e-9)} GB/s."
            shown += [f"## {titles[threads]}", copy, report.table(rows)]
        record = {"machine": host, "seed": args.seed, "missing": missing, "bytes_per_second": bandwidths}
        return record | {"measurements": measurements}, shown + report.faults(measurements)

    for name, problem in cases:
        traffic = problem.least_traffic()
        for threads, run in runs.items():
            torch.set_num_threads(threads)
            run.append(measure(name, problem, found, device, budget))
            run[-1].floor_seconds = traffic / bandwidths[threads]
            report.progress(run[-1])
        report.save(stem, *results())
    if on_gpu:  # last, because a failed capture can spoil whatever follows it
        for (_, problem), measurement in zip(cases, runs[1], strict=True):
            add_kernel_time(measurement, problem, device, budget / 3)
            report.save(stem, *results())

    record, shown = results()
    measurements = record["measurements"]
    every_entry = report.table([detail(m, result) for m in measurements for result in m.results])
    report.publish(stem, record, shown, ["## Every entry", every_entry])
    if find_spec("matplotlib"):
        from benchmarks.plot import draw

        panels = {titles[threads]: run for threads, run in runs.items()}
        draw(panels, host["gpu"] or host["processor"], stem.with_suffix(".png"))
    else:
        print("No plot: matplotlib is not installed", file=sys.stderr)
    return 0 if all(measurement.pydet_is_right for measurement in measurements) else 1


def summary(m: Measurement, serial: Measurement | None, on_gpu: bool) -> Row:
    ours, theirs, other = m.pydet, m.torchvision, m.other
    row = {"case": m.case, "pydet ms": milliseconds(ours.seconds)}
    if on_gpu:
        row["kernels ms"] = milliseconds(m.kernel_seconds)
    if serial:
        row["thread gain"] = number(ratio(serial.pydet.seconds, ours.seconds))
    row["baseline"] = m.baseline if theirs else "-"
    row["baseline ms"] = milliseconds(theirs.seconds if theirs else None)
    row["speed-up"] = number(m.speed_up(theirs))
    if not on_gpu:
        row["fastest other"] = other.library if other else "-"
        row["its ms"] = milliseconds(other.seconds if other else None)
        row["lead"] = number(m.speed_up(other))
    row["pydet MB"] = megabytes(ours.peak_bytes)
    row["baseline MB"] = megabytes(theirs.peak_bytes if theirs else None)
    row["x floor"] = number(ratio(m.kernel_seconds or ours.seconds, m.floor_seconds))
    row["flagged"] = ", ".join(dict.fromkeys(result.library for result in m.results if result.fault))
    return row


def detail(m: Measurement, result: Result) -> Row:
    return {
        "case": m.case,
        "threads": str(m.threads),
        "library": result.label.replace("torchvision", m.baseline),
        "ms": milliseconds(result.seconds),
        "peak MB": megabytes(result.peak_bytes),
        "check": result.fault or "agrees",
    }


if __name__ == "__main__":
    sys.exit(main())
