"""The files of a training run. Only the first process touches them."""

import csv
import fcntl
import json
import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydet.engine.metrics.report import PAGE
from pydet.errors import InputError, printable
from pydet.files import PARTIAL_FILES, numbered, replacing, try_to_lock

_RECORD = "run.json"
_RECORD_START = b'{\n "plan"'


class RunFolder:
    """A run locks its folder from `claim` or `take_over` until its `with` block or its process ends.

    Args:
        numbered: Whether `claim` takes the first of yolo, yolo-2 and so on that does not exist.

    Attributes:
        command: The options of `pydet train` that chose the model, to be kept in the record.
    """

    def __init__(self, path: Path, numbered: bool = False) -> None:
        self.numbered = numbered
        self.command: dict[str, Any] = {}
        self._lock: int | None = None
        self._move_to(path)

    @classmethod
    def latest(cls, path: Path) -> "RunFolder":
        """The run with the highest number among yolo, yolo-2 and so on."""
        numbers = {
            record.parent: int(match[1] or 1)
            for record in path.parent.glob(f"*/{_RECORD}")
            if (match := re.fullmatch(rf"{re.escape(path.name)}(?:-(\d+))?", record.parent.name))
        }
        return cls(max(numbers, key=numbers.__getitem__, default=path))

    def _move_to(self, path: Path) -> None:
        self.path = path
        self.record = path / _RECORD
        self.held_out = path / "held-out.txt"
        self.best = path / "best.safetensors"
        self.last = path / "last.safetensors"
        self.metrics = path / "metrics.csv"
        self.loss_plot = path / "loss.png"
        self.precision_plot = path / "precision-recall.png"
        self.predictions = path / "predictions.jpg"
        self.report = path / PAGE
        self.tensorboard = path / "tensorboard"

    def __enter__(self) -> "RunFolder":
        return self

    def __exit__(self, *_: object) -> None:
        if self._lock is not None:
            with suppress(OSError):
                fcntl.flock(self._lock, fcntl.LOCK_UN)  # Closing is not enough while a worker has a copy.
            os.close(self._lock)
            self._lock = None

    def _take_lock(self) -> None:
        """On the folder itself, which takes no room on a full disk and leaves nothing behind a killed run."""
        self._lock = os.open(self.path, os.O_RDONLY)
        if not try_to_lock(self._lock):
            raise InputError(f"{self.path}: its run is still going on in another process or thread")

    def check_free(self) -> None:
        """A run that failed before it saved anything leaves its folder free."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path}: a run needs a folder, and this is a file")
        files = [self.last, self.best, self.metrics, self.loss_plot, self.precision_plot, self.predictions]
        if not (
            self.record.is_file() and _RECORD_START.startswith(self.record.read_bytes()[: len(_RECORD_START)])
        ):
            files += [self.record, self.held_out]
        if taken := [file for file in files if file.exists()]:
            raise InputError(
                f"{self.path}: already holds a run ({taken[0].name}); "
                "go on with --resume, or choose another --out"
            )

    def claim(self, record: Mapping[str, Any], held_out: Sequence[Path | int]) -> None:
        if self.numbered:
            self._make_next()
        self.check_free()
        self.path.mkdir(parents=True, exist_ok=True)
        self._take_lock()
        self.check_free()  # Another run may have come and gone.
        with replacing(self.record) as partial:
            partial.write_text(json.dumps({**record, "command": self.command}, indent=1) + "\n", "utf-8")
        self.held_out.unlink(missing_ok=True)
        if held_out:
            with replacing(self.held_out) as partial:
                partial.write_text("".join(f"{listed_name(name)}\n" for name in held_out), "utf-8")

    def _make_next(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        for path in numbered(self.path):
            with suppress(FileExistsError):
                path.mkdir()  # Of two runs that try at once, one fails.
                self.numbered = False
                return self._move_to(path)

    def take_over(self) -> None:
        self._take_lock()
        for leftover in self.path.glob(PARTIAL_FILES):
            leftover.unlink()

    def write_metrics(self, history: Sequence[Mapping[str, Any]]) -> None:
        columns = list(dict.fromkeys(name for row in history for name in row))
        with replacing(self.metrics) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(history)


def listed_name(name: Path | int) -> str:
    """A picture's line in held-out.txt."""
    return printable(f"sample {name}" if isinstance(name, int) else str(name))
