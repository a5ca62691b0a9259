"""A run's losses and scores, for TensorBoard."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from pydet.engine.training.callbacks import Callback, TrainingState
from pydet.errors import check_extra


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
