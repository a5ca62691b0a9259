"""What a run shows while it goes on: lines on standard error, and in a terminal a progress bar."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from pydet.errors import printable

_UNSHOWN = ("stage", "step", "epoch", "seconds")


class Display:
    def __init__(self, shown: bool) -> None:
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, quiet=not shown)
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TaskProgressColumn(),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            disable=not (shown and sys.stderr.isatty()),
            redirect_stdout=False,
        )

    def say(self, line: str) -> None:
        self._console.print(printable(line), soft_wrap=True)

    def row(self, row: Mapping[str, Any]) -> None:
        minutes, seconds = divmod(round(row["seconds"]), 60)
        epoch = f", epoch {row['epoch']:.1f}" if "epoch" in row else ""
        figures = (
            f"{name} {value:.3f}" for name, value in row.items() if name not in _UNSHOWN and "/" not in name
        )
        self.say(f"{minutes:3}:{seconds:02}  {row['stage']}{epoch}  {'  '.join(figures)}".rstrip())

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self._task = self._bar.add_task(name, total=1)
        try:
            with self._bar:
                yield
        finally:
            self._bar.remove_task(self._task)

    def advance_to(self, fraction: float) -> None:
        self._bar.update(self._task, completed=fraction)
