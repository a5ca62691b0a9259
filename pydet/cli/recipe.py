"""What the options of a training command mean: the model to start from, and the run's folder."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch

from pydet.catalogue import DETECTORS, REGISTERED, detector_class
from pydet.detectors.base import Detector, as_detector
from pydet.detectors.yolo.grid_detector import GridDetector
from pydet.engine.training.resuming import started_command
from pydet.engine.training.run_folder import RunFolder
from pydet.errors import InputError
from pydet.inference.predictor import Predictor
from pydet.zoo.checkpoints import load

_RUNS = Path("runs")
_PATHS = ("backbone_weights", "start", "weights", "names")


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
    keep_classes: bool = False

    def __post_init__(self) -> None:
        if self.detector not in (kinds := [*DETECTORS, *REGISTERED]):
            raise InputError(f"DETECTOR must be one of {', '.join(kinds)}, got {self.detector!r}")
        if sum(map(bool, (self.backbone_weights, self.scratch, self.start))) > 1:
            raise InputError("give only one of --backbone-weights, --scratch and --from")
        if self.start and self.preset:
            raise InputError("--from takes its model's settings, so it cannot go with --preset")
        if (self.weights or self.names or self.keep_classes) and not self.start:
            raise InputError(
                "--weights, --names and --keep-classes describe the model of --from, which was not given"
            )

    @property
    def kind(self) -> type[Detector]:
        return detector_class(self.detector)

    def as_json(self) -> dict[str, Any]:
        """A path that is no file is a model's published name."""
        paths = {name: path for name in _PATHS if (path := getattr(self, name))}
        return asdict(self) | {
            name: str(path.resolve() if path.exists() else path) for name, path in paths.items()
        }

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
        model = load(
            self.start,
            classes=classes,
            keep_classes=self.keep_classes,
            weights=self.weights,
            names=self.names,
        )
        return self._of_this_kind(model, self.start).with_settings(self.changes)

    def _of_this_kind(self, model: Predictor, path: Path) -> Detector:
        kind = "yolo" if isinstance(model, GridDetector) else model.kind
        if kind != self.detector:
            raise InputError(f"{path}: is a {kind} model, and not a {self.detector} one")
        return as_detector(model, "trained")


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
        return RunFolder.latest(_RUNS / detector) if resume else RunFolder(_RUNS / detector, numbered=True)
    folder = RunFolder(out)
    if is_first_process() and not resume:
        folder.check_free()  # Now, and not after a long reading of the data.
    return folder


def resumed_recipe(given: Recipe, folder: RunFolder) -> Recipe:
    """The run's own, provided that no option that is given again says something else."""
    if not (started := started_command(folder, given.as_json())):
        return given
    started.update({name: Path(started[name]) for name in _PATHS if started[name]})
    return Recipe(**started)


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"
