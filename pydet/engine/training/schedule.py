"""The run's time: how far a stage of gradient steps has come, and when it reports and is scored."""

import math
import time

from pydet.engine import processes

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
