"""Show how pydet's time and peak memory grow when the input grows tenfold."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch

from benchmarks import machine, memory, options, report, timing
from benchmarks import workloads as w
from benchmarks.measure import ratio
from benchmarks.problems import Case, Match, Merge, Nms, RotatedNms, SoftNms


@dataclass
class Point:
    case: str
    seconds: float
    peak_bytes: int | None


def all_series(seed: int, device: torch.device) -> Iterator[list[Case]]:
    """In each series, a case has ten times the input of the one before."""
    g = w.rng(seed)

    def nms(n: int, classes: int = 0) -> Case:
        boxes, scores = (tensor.to(device) for tensor in w.spread_out(n, g))
        labels = torch.randint(classes, (n,), generator=g).to(device) if classes else None
        return f"nms {n}" + f", {classes} classes" * bool(classes), Nms(boxes, scores, labels, 0.5)

    def rotated_nms(n: int) -> Case:
        boxes, scores = (tensor.to(device) for tensor in w.long_and_parallel(n, g))
        return f"rotated nms, {n} long parallel boxes", RotatedNms(boxes, scores, 0.5)

    def soft_nms(n: int) -> Case:
        return f"soft nms, {n} boxes", SoftNms(*(tensor.to(device) for tensor in w.spread_out(n, g)))

    def merge(n: int) -> Case:
        boxes, scores = (tensor.to(device) for tensor in w.spread_out(n, g))
        return f"merge {n}", Merge(boxes, scores, 0.5)

    def match(objects: int, anchors: int) -> Case:
        problem = Match(w.objects(objects, g).to(device), w.objects(anchors, g).to(device))
        return f"match {objects} x {anchors}", problem

    yield [nms(n) for n in (2000, 20_000, 200_000)]
    yield [nms(n) for n in (5000, 50_000, 500_000)]
    yield [nms(n, 80) for n in (5000, 50_000, 500_000)]
    # Both sides grow, so anything that is kept for each pair would grow a hundredfold.
    yield [match(n, 1000 * n) for n in (10, 100, 1000)]
    yield [rotated_nms(n) for n in (2000, 20_000)]
    yield [soft_nms(n) for n in (2000, 20_000)]
    yield [merge(n) for n in (5000, 50_000, 500_000)]


def main(argv: Sequence[str] | None = None) -> int:
    parser = options.parser(__doc__)
    parser.add_argument("--threads", type=options.thread_count, default=1)
    args = parser.parse_args(argv)
    torch.set_num_threads(args.threads)
    host = machine.describe(args.device)

    series = list(all_series(args.seed, args.device))
    before = {cases[i][0]: cases[i - 1][0] for cases in series for i in range(1, len(cases))}
    points: dict[str, Point] = {}
    for name, problem in options.selected((case for cases in series for case in cases), args.only):
        call = problem.pydet().call
        call()
        (seconds,) = timing.medians([call], args.device, args.budget or 0.6)
        points[name] = Point(name, seconds, memory.peak_bytes(call, args.device))

    rows = [row(point, points.get(before.get(name, ""))) for name, point in points.items()]
    shown = ["# Scaling", f"{report.heading(host)} Threads: {args.threads}.", report.table(rows)]
    record = {"machine": host, "seed": args.seed, "threads": args.threads, "points": list(points.values())}
    report.publish(args.out / f"scaling-{args.device.type}", record, shown)
    return 0


def row(point: Point, tenth: Point | None) -> report.Row:
    return {
        "case": point.case,
        "ms": report.milliseconds(point.seconds),
        "time growth": report.number(ratio(point.seconds, tenth.seconds) if tenth else None),
        "peak MB": report.megabytes(point.peak_bytes),
        "memory growth": report.number(ratio(point.peak_bytes, tenth.peak_bytes) if tenth else None),
    }


if __name__ == "__main__":
    sys.exit(main())
