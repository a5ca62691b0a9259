"""`pydet train`: the model that the options describe, the run's folder, and the last words."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import torch

from pydet import defaults
from pydet.checkpoints import load
from pydet.cli.messages import INTERRUPTED
from pydet.data.dataset import Dataset
from pydet.detectors import Detector
from pydet.detectors.catalogue import detector_class
from pydet.engine.metrics.scores import FIGURES, Scores
from pydet.engine.run_folder import RunFolder
from pydet.engine.training import train
from pydet.errors import InputError, printable

_RUNS = Path("runs")


@dataclass(frozen=True)
class Recipe:
    """The options that say which model to start from."""

    detector: str
    preset: str | None
    changes: dict[str, Any]
    backbone_weights: Path | None
    scratch: bool
    start: Path | None
    weights: Path | None
    names: Path | None

    def __post_init__(self) -> None:
        if self.detector not in defaults.DETECTORS:
            raise InputError(
                f"DETECTOR must be one of {', '.join(defaults.DETECTORS)}, got {self.detector!r}"
            )
        if sum(map(bool, (self.backbone_weights, self.scratch, self.start))) > 1:
            raise InputError("give only one of --backbone-weights, --scratch and --from")
        if self.start and self.preset:
            raise InputError("--from takes its model's settings, so it cannot go with --preset")
        if (self.weights or self.names) and not self.start:
            raise InputError("--weights and --names describe the model of --from, which was not given")

    @property
    def kind(self) -> type[Detector]:
        return detector_class(self.detector)

    def model(self, classes: Sequence[str], seed: int, resumed: Path | None) -> Detector:
        if not classes:
            raise InputError("there are no labelled objects to train on")
        torch.manual_seed(seed)
        if resumed is not None and resumed.exists():
            return self._of_this_kind(load(resumed), resumed)
        if self.start is None:
            pretrained = self.backbone_weights or not self.scratch
            arguments: dict[str, Any] = {"preset": self.preset or "default", "pretrained": pretrained}
            return self.kind(classes, **self.changes | arguments)
        model = load(self.start, classes=classes, weights=self.weights, names=self.names)
        return self._of_this_kind(model, self.start).with_settings(self.changes)

    def _of_this_kind(self, model: Detector, path: Path) -> Detector:
        kind = "yolo" if model.kind == "darknet" else model.kind
        if kind != self.detector:
            raise InputError(f"{path}: is a {kind} model, and not a {self.detector} one")
        return model


def parse_changes(pairs: Sequence[str], **named: object) -> dict[str, Any]:
    """A value is JSON, such as 3, true or [8,16], or else text."""
    changes: dict[str, Any] = {name: value for name, value in named.items() if value is not None}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or name in ("classes", "preset", "pretrained"):
            raise InputError(f"--set takes a setting as NAME=VALUE, got {pair!r}")
        changes[name.replace("-", "_")] = text
        with suppress(ValueError):
            changes[name.replace("-", "_")] = json.loads(text)
    return changes


def run_folder(out: Path | None, detector: str, resume: bool) -> RunFolder:
    """By default the next of runs/yolo, runs/yolo-2 and so on, or for resuming the latest."""
    if out is None:
        paths = (_RUNS / (detector if number == 1 else f"{detector}-{number}") for number in count(1))
        taken = list(takewhile(Path.exists, paths))
        following = _RUNS / (f"{detector}-{len(taken) + 1}" if taken else detector)
        out = taken[-1] if resume and taken else following
    folder = RunFolder(out)
    # Now, and not after a long reading of the data.
    if _is_first_process() and resume:
        folder.read_record()
    elif _is_first_process():
        folder.check_free()
    return folder


def train_and_report(
    model: Detector, data: Dataset, val: Dataset | None, folder: RunFolder, **options: Any
) -> int:
    try:
        result = train(model, data, val, out=folder.path, **options)
    except KeyboardInterrupt:
        print(printable(f"pydet: stopped; to go on, add --resume --out {folder.path}"), file=sys.stderr)
        return INTERRUPTED
    if _is_first_process():
        scored = f", with {headline(result.scores)} on validation" if result.scores else ""
        print(printable(f"Saved {folder.best}{scored}."))
    return 0


def headline(scores: Scores) -> str:
    titles = {"ap50": "AP50", "ap": "AP50:95"} | {name: name for name in scores if name not in FIGURES}
    return ", ".join(f"{title} {scores[name]:.3f}" for name, title in titles.items() if name in scores)


def _is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"
