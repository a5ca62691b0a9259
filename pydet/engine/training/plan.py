"""What a run was asked to do, how far it has come, and when it reports and is scored."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from pydet import defaults
from pydet.detectors.stages import GradientStage, Stage
from pydet.engine import processes
from pydet.errors import InputError


@dataclass(frozen=True)
class Plan:
    """The options that decide a run's result. Each None leaves the choice to the detector's stages."""

    epochs: int | None = None
    minutes: float | None = None
    batch: int | None = None
    lr: float | None = None
    seed: int = 0
    hold_out: float = defaults.HOLD_OUT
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


_REPORTS = 20  # in a budget of time
_MOST_REPORTS = 200  # in a budget of epochs
_LONGEST_UNSAVED = 600.0
_WORK_FOR_EACH_SECOND_SCORED = 25
_PICTURES_FOR_EACH_SCORED = 4


class Schedule:
    """A stage ends after `epochs` or `seconds`, whichever comes first. One of them may be infinite.

    Without a limit in time, no result depends on the clock.

    Args:
        pictures, scored: How many pictures there are to train on, and to validate on.
        batch: Pictures in a step.
        start, now: On the run's clock. The caller keeps `now` up to date.
    """

    def __init__(
        self, pictures: int, scored: int, batch: int, epochs: float, seconds: float, start: float, now: float
    ) -> None:
        self.now = now
        self._start, self._seconds = start, seconds
        self._steps = math.ceil(epochs * pictures / batch) if epochs < math.inf else math.inf
        self._report_steps = max(pictures / batch, self._steps / _MOST_REPORTS, 1)
        self._reports_between_scores = max(1, math.ceil(_PICTURES_FOR_EACH_SCORED * scored / pictures))
        self._reported_at = self._scored_at = now
        self._scoring_seconds = 0.0

    def progress(self, step: int) -> float:
        """It reaches 1 early enough to leave time for the last scoring."""
        usable = max(self._seconds - self._scoring_seconds, self._seconds / 2)
        return max(step / self._steps, (self.now - self._start) / usable)

    def report_is_due(self, step: int) -> bool:
        has_waited = self.now - self._reported_at >= min(self._seconds / _REPORTS, _LONGEST_UNSAVED)
        return has_waited or (self._steps < math.inf and self._ends_a_round(step))

    def scoring_is_due(self, step: int) -> bool:
        if self._seconds < math.inf:
            return self.now - self._scored_at >= _WORK_FOR_EACH_SECOND_SCORED * self._scoring_seconds
        return self._ends_a_round(step) and step // self._report_steps % self._reports_between_scores == 0

    def reported(self, now: float, scored: bool) -> None:
        if scored:
            self._scoring_seconds, self._scored_at = now - self.now, now
        self.now = self._reported_at = now

    def _ends_a_round(self, step: int) -> bool:
        return step // self._report_steps > (step - 1) // self._report_steps


_SECONDS_BETWEEN_READINGS = 1.0
_FEWEST_STEPS_BETWEEN_READINGS = 8


class Clock:
    """Seconds of training, by the first process's clock."""

    def __init__(self, seconds: float) -> None:
        self._start = time.monotonic() - seconds
        self._reading, self._steps, self._step_seconds, self._interval = seconds, 0, 0.0, 1

    def read(self) -> float:
        self._reading, self._steps = processes.from_first(time.monotonic() - self._start), 0
        return self._reading

    def after_step(self) -> float:
        """Asking the first process makes a GPU wait. So between readings all estimate from the last pace."""
        self._steps += 1
        if processes.is_shared() and self._steps < self._interval:
            return self._reading + self._steps * self._step_seconds
        before, steps = self._reading, self._steps
        self._step_seconds = (self.read() - before) / steps
        wanted = max(
            _FEWEST_STEPS_BETWEEN_READINGS, _SECONDS_BETWEEN_READINGS / max(self._step_seconds, 1e-3)
        )
        self._interval = min(2 * self._interval, int(wanted))  # The first steps are slow, and tell little.
        return self._reading
