"""Results as Markdown, which also reads well in a terminal, and as JSON."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from benchmarks.measure import Measurement

Row = Mapping[str, str]


def number(value: float | None, scale: float = 1) -> str:
    """Three significant figures."""
    if value is None:
        return "-"
    return f"{value * scale:.0f}" if value * scale >= 100 else f"{value * scale:#.3g}".rstrip(".")


def milliseconds(seconds: float | None) -> str:
    return number(seconds, 1e3)


def megabytes(count: int | None) -> str:
    return "-" if count is None else f"{count / 1e6:.1f}"


def table(rows: Sequence[Row]) -> str:
    """Columns of figures are aligned to the right, and the others to the left."""
    columns = []
    for title in rows[0]:
        cells = [row[title].replace("|", r"\|") for row in rows]
        width = max(3, *map(len, [title, *cells]))
        if all(cell == "-" or cell.replace(".", "").isdecimal() for cell in cells):
            columns.append([cell.rjust(width) for cell in [title, "-" * (width - 1) + ":", *cells]])
        else:
            columns.append([cell.ljust(width) for cell in [title, "-" * width, *cells]])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*columns, strict=True))


def heading(machine: Mapping[str, Any]) -> str:
    hardware = f"{machine['processor']}, {machine['cores']} cores, {machine['instruction_set']}"
    versions = ", ".join(f"{name} {version}" for name, version in machine["versions"].items())
    return f"{machine['gpu'] or hardware}; {versions}."


def faults(measurements: Iterable[Measurement]) -> list[str]:
    """A section that lists every wrong result and failure, if there is any."""
    lines = dict.fromkeys(
        f"- {m.case}: {r.label} {r.fault}" for m in measurements for r in m.results if r.fault
    )
    return ["## Results that differ or failed", "\n".join(lines)] if lines else []


def progress(measurement: Measurement) -> None:
    times = ", ".join(
        f"{r.label} {milliseconds(r.seconds)}{'!' * bool(r.fault)}" for r in measurement.results
    )
    print(f"{measurement.case} (ms): {times}", file=sys.stderr, flush=True)


def save(stem: Path, record: Mapping[str, Any], paragraphs: Sequence[str]) -> None:
    """Write STEM.md and STEM.json. A run that may be stopped calls this after each result."""
    stem.with_suffix(".json").write_text(json.dumps(record, indent=1, default=asdict) + "\n", "utf-8")
    stem.with_suffix(".md").write_text("\n\n".join(paragraphs) + "\n", "utf-8")


def publish(
    stem: Path, record: Mapping[str, Any], shown: Sequence[str], appendix: Sequence[str] = ()
) -> None:
    """Save the results, and print the paragraphs in `shown`."""
    save(stem, record, [*shown, *appendix])
    print("\n\n".join(shown))
    print(f"Wrote {stem}.json and {stem}.md", file=sys.stderr)
