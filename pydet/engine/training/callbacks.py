"""Code that a run calls: a user's own, and the log for TensorBoard."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from pydet.detectors.base import Detector
from pydet.engine import processes
from pydet.errors import InputError, check_extra


@dataclass
class TrainingState:
    """What a callback sees of a run.

    Attributes:
        history: The rows of the metrics log, with those from before an interruption.
        is_first: Whether this is the process that writes. Under torchrun every process calls its callbacks.
        stage: The name of the current stage.
        step: The gradient steps so far, in all stages.
        progress: How much of the stage is done, from 0 to 1.
        losses: The terms of the latest step's loss. On a GPU, reading one waits for that step.
    """

    model: Detector = field(repr=False)
    history: list[dict[str, Any]] = field(repr=False)
    is_first: bool
    stage: str = ""
    step: int = 0
    progress: float = 0.0
    losses: dict[str, Tensor] = field(default_factory=dict)
    should_stop: bool = False

    @property
    def row(self) -> dict[str, Any]:
        """The latest row of `history`."""
        return dict(self.history[-1]) if self.history else {}

    def stop(self) -> None:
        """Takes no more gradient steps, in any process. The run is then scored and saved as usual."""
        self.should_stop = True


class Callback:
    """Override any of the methods."""

    def on_start(self, state: TrainingState) -> None:
        """Before the first stage, and again when a run is resumed."""

    def on_step(self, state: TrainingState) -> None:
        """After each gradient step. The model has its latest weights."""

    def on_report(self, state: TrainingState) -> None:
        """After each new `state.row`. The model is in evaluation mode, with the averaged weights."""

    def on_end(self, state: TrainingState) -> None:
        """Once the run has finished. The model has the best weights."""


AnyCallback = Callback | Callable[[TrainingState], object]


@dataclass
class _Function(Callback):
    function: Callable[[TrainingState], object]

    def on_report(self, state: TrainingState) -> None:
        self.function(state)


def as_callbacks(given: Iterable[AnyCallback]) -> list[Callback]:
    """A plain function is called at each report."""
    if not isinstance(given, Iterable):
        raise InputError(f"callbacks must be a list, got {given!r:.60}")
    callbacks = []
    for one in given:
        if isinstance(one, type) or not (isinstance(one, Callback) or callable(one)):
            raise InputError(f"a callback is a function or an instance of pydet.Callback, got {one!r:.60}")
        callbacks.append(one if isinstance(one, Callback) else _Function(one))
    return callbacks


class Callbacks:
    """Calls them in their order. Each process may have other ones."""

    def __init__(self, callbacks: list[Callback], state: TrainingState) -> None:
        self._callbacks, self.state = callbacks, state
        own = any(getattr(one.on_step, "__func__", None) is not Callback.on_step for one in callbacks)
        self.watch_steps = any(processes.from_all(own))
        """If not, the processes need not wait for each other after each step."""

    def call(self, event: str) -> bool:
        """Whether any process wants to stop."""
        for callback in self._callbacks:
            getattr(callback, event)(self.state)
        return any(processes.from_all(self.state.should_stop))


def check_tensorboard() -> None:
    check_extra("a log for TensorBoard", "tensorboard", "tensorboard")


class TensorBoardLog(Callback, AbstractContextManager):
    """Each row of the metrics log, against the number of steps."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer: Any = None

    def on_start(self, state: TrainingState) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # The steps since the last save are taken again, so what was logged for them is hidden.
        self._writer = SummaryWriter(str(self._folder.absolute()), purge_step=state.step + 1)

    def on_report(self, state: TrainingState) -> None:
        for name, value in state.row.items():
            if name.startswith(("loss", "val ")):
                tag = "loss/total" if name == "loss" else name.replace("val ", "val/", 1)
                self._writer.add_scalar(tag, value, state.step)
        self._writer.flush()

    def __exit__(self, *_: object) -> None:
        if self._writer is not None:
            self._writer.close()
