import pytest

from pydet.engine import processes
from pydet.engine.training import plan as clock


def test_shared_processes_ask_the_first_about_once_a_second(monkeypatch):
    now, asked = 0.0, []
    monkeypatch.setattr(clock.time, "monotonic", lambda: now)
    monkeypatch.setattr(processes, "is_shared", lambda: True)
    monkeypatch.setattr(processes, "from_first", lambda value: (asked.append(value), value)[1])
    timer = clock.Clock(seconds=5)
    for step in range(1, 1001):
        now = step / 50
        assert timer.after_step() == pytest.approx(5 + now)
    assert 20 <= len(asked) <= 30
