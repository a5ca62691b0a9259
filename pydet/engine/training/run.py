"""Takes a detector through its stages, and scores, logs and saves it on the way."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pydet.data.dataset import Dataset
from pydet.data.sequences import seeded
from pydet.data.training_set import TrainingSet
from pydet.detectors.base import Detector
from pydet.detectors.stages import Budget, FitStage, GradientStage, Stage
from pydet.engine import processes
from pydet.engine.metrics.evaluation import evaluate_as_given
from pydet.engine.metrics.scores import FIGURES, Evaluation
from pydet.engine.training.batches import Batches, own_turns
from pydet.engine.training.callbacks import Callback, Callbacks, TrainingState
from pydet.engine.training.display import Display
from pydet.engine.training.optimiser import DivergedError, Optimiser
from pydet.engine.training.plan import Clock, Plan, Position, Schedule
from pydet.engine.training.run_folder import RunFolder
from pydet.nn.modes import evaluating
from pydet.zoo.checkpoints import Checkpoint, header_of, write_checkpoint

_NOTES = "notes/"
_SCORING_NOISE = 0.3  # About how far a figure from a single picture strays, as a fraction of its size.


def tolerance(fitness: float, pictures: int) -> float:
    """How far fitness may fall by chance. A share has less room near 0 and 1; an error has its own scale."""
    size = min(fitness, 1 - fitness) if 0 <= fitness <= 1 else abs(fitness)
    return _SCORING_NOISE * size / math.sqrt(pictures)


class Run:
    """One run, from its start or from a checkpoint.

    Attributes:
        data, augmented: For the fits, and for the gradient steps.
        folder: None where nothing is to be written.
        best: The weights that have scored best.
        evaluation: Theirs, if they were scored since the run was last started.
    """

    def __init__(
        self,
        model: Detector,
        data: TrainingSet,
        augmented: TrainingSet,
        val: Dataset | None,
        plan: Plan,
        folder: RunFolder | None,
        display: Display,
        workers: int,
    ) -> None:
        self.model, self.data, self.val, self.plan = model, data, val, plan
        self.augmented = augmented
        self.folder, self.display, self.workers = folder, display, workers
        self.device = next(model.parameters()).device
        self.stages = model.stages()
        self.position = Position()
        self.best: dict[str, Tensor] | None = None
        self.evaluation: Evaluation | None = None
        self._optimiser_state: dict[str, Tensor] = {}

    @property
    def has_finished(self) -> bool:
        return self.position.stage == len(self.stages)

    def restore(self, last: Checkpoint, best: Checkpoint | None) -> None:
        self.model.load_state_dict(last.weights)
        self.model.trained_on = (self.model.trained_on or frozenset()) | (last.trained_on or frozenset())
        self.model.trained_on_looks |= last.trained_on_looks
        self.position = Position(**last.header["training"])
        self.best = best.weights if best else None
        for name, value in last.training.items():
            if name.startswith(_NOTES):
                self.data.notes[name.removeprefix(_NOTES)] = value
            else:
                self._optimiser_state[name] = value

    def finish(self, callbacks: list[Callback]) -> None:
        """Runs the stages that are left, and leaves the best weights in the model."""
        position = self.position
        self._clock = Clock(position.seconds)
        self._state = TrainingState(self.model, position.history, processes.rank() == 0)
        self._callbacks = Callbacks(callbacks, self._state)
        self._call("on_start")
        while not self.has_finished:
            stage = self.stages[position.stage]
            self._state.stage, self._state.progress = stage.name, 0.0
            with self.display.stage(stage.name):
                row = self._run(stage)
                position.stage, position.step, self._state.progress = position.stage + 1, 0, 1.0
                if row is not None:
                    self._report({"stage": stage.name, **row}, scoring=stage.validated or self.has_finished)
            position.stage_start = self._clock.read()
            self._save({})
        if self.best is not None:
            self.model.load_state_dict(self.best)
        with evaluating(self.model):
            self._call("on_end")

    def _run(self, stage: Stage) -> dict[str, Any] | None:
        """Gives the stage's last row, if any. After a stop, only the fits that complete a model run."""
        position = self.position
        if position.stopped and any(isinstance(one, GradientStage) for one in self.stages[position.stage :]):
            return {} if stage is self.stages[-1] else None
        seconds = self.plan.seconds_for(self.stages, position.stage, position.stage_start)
        return (
            self._take_steps(stage, seconds)
            if isinstance(stage, GradientStage)
            else self._fit(stage, seconds)
        )

    def _seed(self, *more: int) -> int:
        return int(np.random.SeedSequence([self.plan.seed, self.position.stage, *more]).generate_state(1)[0])

    def _fit(self, stage: FitStage, seconds: float) -> dict[str, Any]:
        if processes.rank() == 0:
            torch.manual_seed(self._seed())
            with torch.no_grad(), evaluating(self.model), seeded(self._seed()):
                stage.run(self.data, Budget(seconds, self._seed(), self.display.advance_to))
        self.data.notes = self.augmented.notes = processes.from_first(self.data.notes)
        processes.copy_from_first(self.model.state_dict().values())
        return {}

    def _take_steps(self, stage: GradientStage, seconds: float) -> dict[str, Any] | None:
        """Gives its last row, or None if it was stopped at a row that is already scored."""
        position = self.position
        size = max(self.plan.batch or stage.batch, processes.count())
        epochs = self.plan.epochs_for(self.stages, stage)
        scored = len(self.val) if self.val and stage.validated else 0
        with seeded(self._seed()):
            self._epoch_turns = stage.turns_in_an_epoch(self.data)
            in_a_row = stage.turns_in_a_row(self.data)
        schedule = Schedule(
            self._epoch_turns, scored, size, epochs, seconds, position.stage_start, self._clock.read()
        )
        optimiser = Optimiser(self.model, stage, self.plan.lr or stage.lr, self.device)
        if position.step:
            optimiser.restore(self._optimiser_state)

        # torch.manual_seed takes most of a millisecond to note a seed for devices that are not in use.
        seed_step = torch.default_generator.manual_seed if self.device.type == "cpu" else torch.manual_seed
        seed = self.plan.seed, position.stage
        batches = Batches(self.augmented, stage.examples, stage.colour, size, seed, own_turns(size), in_a_row)
        for images, targets in batches.stream(position.step, schedule.progress, self.workers, self.device):
            seed_step(self._seed(position.step, processes.rank()))
            optimiser.step(images, targets, position.step, min(1, schedule.progress(position.step)))
            position.step, schedule.now = position.step + 1, self._clock.after_step()
            position.total_steps += 1
            self.display.advance_to(schedule.progress(position.step))
            self._state.progress = min(1, schedule.progress(position.step))
            self._state.losses = optimiser.latest_losses()
            if self._callbacks.watch_steps:
                self._call("on_step")
            if schedule.progress(position.step) >= 1 or position.stopped:
                break
            if schedule.report_is_due(position.step):
                row = {"stage": stage.name, **self._progress_row(optimiser, size)}
                scoring = stage.validated and schedule.scoring_is_due(position.step)
                with optimiser.averaged() as state:
                    self._report(row, scoring)
                    if not position.stopped:
                        self._save(state)
                if position.stopped:
                    optimiser.ema.copy_to_model()
                    return None if scoring else {"step": row["step"], "epoch": row["epoch"]}
                schedule.reported(self._clock.read(), scoring)
        row = self._progress_row(optimiser, size)
        optimiser.ema.copy_to_model()
        return row

    def _progress_row(self, optimiser: Optimiser, batch: int) -> dict[str, Any]:
        losses, step = optimiser.take_losses(), self.position.step
        row = {"step": step, "epoch": step * batch / self._epoch_turns, "loss": sum(losses.values())}
        return row | {f"loss/{name}": mean for name, mean in losses.items()}

    def _report(self, row: dict[str, Any], scoring: bool) -> None:
        if not torch.stack([value.isfinite().all() for value in self.model.state_dict().values()]).all():
            raise DivergedError(f"training diverged in the {row['stage']} stage: some weights are not finite")
        if scoring:
            row |= self._score()
        self.position.history.append({"seconds": self._clock.read(), **row})
        self.display.row(self.position.history[-1])
        if self.plan.patience and self.position.stale >= self.plan.patience:
            self._stop(f"the last {self.position.stale} validations brought no better score")
        with evaluating(self.model):
            self._call("on_report")

    def _call(self, event: str) -> None:
        self._state.step = self.position.total_steps
        in_training = [module for module in self.model.modules() if module.training]
        if self._callbacks.call(event):
            self._stop("a callback asked for it")
        if not self.model.training:  # People call `eval` before they look at a prediction.
            for module in in_training:
                module.training = True

    def _stop(self, reason: str) -> None:
        if not (self.position.stopped or self.has_finished):
            self.position.stopped = True
            self.display.say(f"Stopping early: {reason}.")

    def _score(self) -> dict[str, float]:
        """Keeps the weights unless earlier ones scored better by more than chance: later ones know more."""
        if self.val is None:
            self._keep(None)
            return {}
        evaluation = self.validate()
        scores = evaluation.scores
        fitness, top = self.model.fitness(scores), self.position.top_merit
        if top is None or fitness >= top - tolerance(top, len(self.val)):
            self._keep(evaluation)
        self.position.stale = 0 if top is None or fitness > top else self.position.stale + 1
        self.position.top_merit = fitness if top is None else max(top, fitness)
        shown = [name for name in scores if name in ("ap", "ap50") or name not in FIGURES]
        return {f"val {name}": scores[name] for name in shown}

    def validate(self) -> Evaluation:
        assert self.val is not None
        return evaluate_as_given(self.model, self.val, batch=1 if self.device.type == "cpu" else 16)

    def _keep(self, evaluation: Evaluation | None) -> None:
        self.best = {name: value.to("cpu", copy=True) for name, value in self.model.state_dict().items()}
        self.evaluation = evaluation
        if self.folder is not None:
            write_checkpoint(self.folder.best, Checkpoint(header_of(self.model), self.best, {}))

    def _save(self, optimiser_state: dict[str, Tensor]) -> None:
        self.position.seconds = self._clock.read()
        if self.folder is not None:
            header = header_of(self.model) | {"training": asdict(self.position)}
            tensors = optimiser_state | {_NOTES + name: value for name, value in self.data.notes.items()}
            write_checkpoint(self.folder.last, Checkpoint(header, self.model.state_dict(), tensors))
            self.folder.write_metrics(self.position.history)
