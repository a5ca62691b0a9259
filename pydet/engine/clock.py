"""The run's time. Processes that share a run must agree on it, since it decides when they stop and score."""

import time

from pydet.engine import processes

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
