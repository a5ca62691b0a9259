"""What a run was asked to do, and how far it has come."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydet.detectors.stages import GradientStage, Stage
from pydet.errors import InputError


@dataclass(frozen=True)
class Plan:
    """The options that decide a run's result. Each None leaves the choice to the detector's stages."""

    epochs: int | None = None
    minutes: float | None = None
    batch: int | None = None
    lr: float | None = None
    seed: int = 0
    hold_out: float = 0.1
    patience: int | None = None

    def __post_init__(self) -> None:
        for name in "epochs", "minutes", "batch", "lr", "patience":
            value = getattr(self, name)
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be above 0, got {value}")
        if not 0 <= self.hold_out < 1:
            raise InputError(f"hold_out must be from 0 to below 1, got {self.hold_out}")
        if not 0 <= self.seed < 2**32:
            raise InputError(f"seed must be from 0 to {2**32 - 1}, got {self.seed}")

    def seconds_for(self, stages: Sequence[Stage], index: int, spent: float) -> float:
        """A stage's share of the time that is left, so that what one saves goes to the later ones."""
        if self.minutes is None or stages[index].share == 0:
            return math.inf
        left = max(60 * self.minutes - spent, 1e-3)
        return left * stages[index].share / sum(stage.share for stage in stages[index:])

    def epochs_for(self, stages: Sequence[Stage], stage: GradientStage) -> float:
        if self.epochs is None:
            return stage.epochs if self.minutes is None else math.inf
        return (
            self.epochs
            * stage.share
            / sum(other.share for other in stages if isinstance(other, GradientStage))
        )


@dataclass
class Position:
    """Times are seconds of training, which stand still while a run is interrupted.

    Attributes:
        step, total_steps: In this stage, and in all.
        top_merit: The highest fitness so far.
        stale: The validations since the one that scored highest.
        stopped: Whether patience or a callback has ended the gradient steps.
        history: A row for each report: the stage, the step, the losses, and any scores.
    """

    stage: int = 0
    step: int = 0
    seconds: float = 0.0
    stage_start: float = 0.0
    top_merit: float | None = None
    total_steps: int = 0
    stale: int = 0
    stopped: bool = False
    history: list[dict[str, Any]] = field(default_factory=list)
