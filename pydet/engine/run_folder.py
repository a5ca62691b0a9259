"""The files of a training run. Only the first process touches them."""

import csv
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydet.checkpoints import Checkpoint, read_checkpoint
from pydet.errors import InputError
from pydet.files import PARTIAL_FILES, replacing


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record = path / "run.json"
        self.best = path / "best.safetensors"
        self.last = path / "last.safetensors"
        self.metrics = path / "metrics.csv"
        self.loss_plot = path / "loss.png"
        self.precision_plot = path / "precision-recall.png"
        self.predictions = path / "predictions.jpg"

    def check_free(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path}: a run needs a folder, and this is a file")
        if taken := [file for file in vars(self).values() if file != self.path and file.exists()]:
            raise InputError(
                f"{self.path}: already holds a run ({taken[0].name}); "
                "go on with --resume, or choose another --out"
            )

    def claim(self, record: Mapping[str, Any]) -> None:
        self.check_free()
        self.path.mkdir(parents=True, exist_ok=True)
        with self.record.open("x", encoding="utf-8") as file:  # Of two runs that start at once, one fails.
            file.write(json.dumps(record, indent=1) + "\n")

    def read_record(self) -> dict[str, Any]:
        if not self.record.exists():
            raise InputError(f"{self.path}: holds no run to resume")
        try:
            return json.loads(self.record.read_bytes())
        except ValueError as error:
            raise InputError(f"{self.record}: damaged ({error})") from error

    def reopen(self) -> tuple[Checkpoint | None, Checkpoint | None]:
        """The last and the best checkpoint, where the run got as far as those."""
        for leftover in self.path.glob(PARTIAL_FILES):
            leftover.unlink()
        last, best = (read_checkpoint(file) if file.exists() else None for file in (self.last, self.best))
        if last is not None and "training" not in last.header:
            raise InputError(f"{self.last}: holds weights alone, and no training to resume")
        return last, best

    def write_metrics(self, history: Sequence[Mapping[str, Any]]) -> None:
        columns = list(dict.fromkeys(name for row in history for name in row))
        with replacing(self.metrics) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, columns)
            writer.writeheader()
            writer.writerows(history)
