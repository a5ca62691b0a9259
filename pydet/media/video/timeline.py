"""Turns a video's timestamps into times that start at 0 and always rise."""

from fractions import Fraction

_USUAL_RATE = Fraction(25)


class Timeline:
    """All times are exact fractions of a second.

    Attributes:
        tick: The unit of the video's timestamps.
        rate: Its usual number of frames a second.
        start: The timestamp of the first frame, in seconds.
        end: The time at which the latest frame ends.
    """

    def __init__(self, tick: Fraction, rate: Fraction | None) -> None:
        self.tick = tick
        self.rate = rate or _USUAL_RATE
        self.start = self.end = Fraction(0)
        self._latest: Fraction | None = None
        self._origin: Fraction | None = None

    def advance(self, timestamp: int | None, ticks: int | None) -> tuple[Fraction, Fraction]:
        """The time and the duration of the next frame, from what the file says about it."""
        time = self.end
        if timestamp is not None:
            stated = timestamp * self.tick
            if self._latest is None:
                self._origin = self.start = stated
            elif self._origin is None or stated - self._origin <= self._latest:
                self._origin = stated - self.end  # Timestamps start again where recordings were joined.
            time = stated - self._origin
        duration = ticks * self.tick if ticks and ticks > 0 else 1 / self.rate
        self._latest, self.end = time, time + duration
        return time, duration
