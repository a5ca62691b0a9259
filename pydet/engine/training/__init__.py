"""Training, for any detector. This is `pydet.train`: from a model and data to trained weights."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from pydet.data.dataset import Dataset
from pydet.data.hold_out import HoldOut, choose_held_out
from pydet.data.sequences import as_dataset
from pydet.data.splits import Division, Whole, for_training
from pydet.data.training_set import TrainingSet
from pydet.detectors import Detector
from pydet.detectors.base import as_detector
from pydet.detectors.sizing import SelfSizing
from pydet.detectors.stages import GradientStage
from pydet.engine import processes
from pydet.engine.metrics.evaluation import warn_of_likeness
from pydet.engine.metrics.report import write_report
from pydet.engine.metrics.scores import Scores
from pydet.engine.training.batches import default_workers
from pydet.engine.training.callbacks import (
    AnyCallback,
    Callback,
    TensorBoardLog,
    as_callbacks,
    check_tensorboard,
)
from pydet.engine.training.display import Display
from pydet.engine.training.optimiser import DivergedError, precision_on
from pydet.engine.training.own_augmentation import Augment, AugmentedSet
from pydet.engine.training.plan import Plan
from pydet.engine.training.resuming import EarlierRun, record_of
from pydet.engine.training.run import Run
from pydet.engine.training.run_folder import RunFolder
from pydet.engine.training.sizing import (
    Input,
    advice_on_the_network,
    affordable_side,
    check_visible,
    choose_input,
)
from pydet.errors import InputError, cause_of
from pydet.gpus import gpu_problem, has_gpu
from pydet.inference.predictor import Predictor
from pydet.structures.classes import match_classes


@dataclass(frozen=True)
class Result:
    """What a run came to.

    Attributes:
        scores: Of the best weights on the validation pictures, or None if there were none.
        history: The rows of the metrics log.
        stopped_early: Whether `patience` or a callback ended the run before its budget did.
    """

    scores: Scores | None
    history: list[dict[str, Any]] = field(repr=False)
    stopped_early: bool = False


def train(
    model: Predictor,
    data: Sequence[Any] | Whole,
    val: Sequence[Any] | None = None,
    *,
    split: str | None = None,
    val_split: str | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    batch: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    hold_out: float | None = None,
    patience: int | None = None,
    augment: Augment | None = None,
    callbacks: Iterable[AnyCallback] = (),
    tensorboard: bool = False,
    workers: int | None = None,
    device: torch.device | str | None = None,
    out: str | PathLike[str] | RunFolder | None = None,
    resume: bool = False,
    quiet: bool = False,
) -> Result:
    """Trains the model, and leaves it in evaluation mode with the weights that validated best.

    Under torchrun every process calls it, and they share each batch.

    Args:
        data: A dataset, whose classes are matched to the model's by name, or any sequence of samples. Of a
            whole dataset the training split is used, and never the test split.
        val: The pictures that choose the best weights. By default they are a whole dataset's validation
            split, or else a part of `data` is held out.
        split, val_split: The names of the splits to train on and to validate on.
        epochs, minutes: The budget, to which the schedule is fitted. Given both, the first to run out counts.
        batch: Pictures in a step, over all processes.
        lr: The peak learning rate.
        seed: Fixes all that is random but the model's first weights. It is 0 by default.
        hold_out: The fraction that is held out if there is nothing else to validate on. It is 0.1 by default.
        patience: Stop after so many validations in a row without a better score.
        augment: Takes an image and a target and returns both, as torchvision's v2 transforms do. It comes
            before the detector's own augmentation.
        callbacks: Instances of `Callback`, or functions that get the `TrainingState` at each report.
        tensorboard: Also log to the folder "tensorboard" in `out`.
        workers: Processes that prepare the examples.
        device: Where to train, if not where the model is.
        out: A folder for checkpoints, the log, plots and a report. Without it nothing is written.
        resume: Go on with the run in `out`, whose options are kept.
    """
    model = as_detector(model, "trained")
    options = {
        "epochs": epochs,
        "minutes": minutes,
        "batch": batch,
        "lr": lr,
        "seed": seed,
        "hold_out": hold_out,
        "patience": patience,
    }
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if resume and out is None:
        raise InputError("resume needs out, the folder of the run")
    if tensorboard:
        if out is None:
            raise InputError("tensorboard needs out, the folder of the run")
        check_tensorboard()
    listeners = as_callbacks(callbacks)
    was_named = device is not None
    device = processes.own_device(torch.device(device or model.device))
    if device.type == "cuda" and (problem := gpu_problem(device.index)):
        raise InputError(f"{device} cannot be used: {problem}")
    with processes.joined(device), torch.random.fork_rng([device] if device.type == "cuda" else []):
        is_first = processes.rank() == 0
        folder = _as_folder(out) if out is not None and is_first else None
        with folder or nullcontext(), ExitStack() as logs:
            display = Display(shown=not quiet and is_first)
            earlier = processes.from_first(EarlierRun.take_over(folder) if folder and resume else None)
            plan = Plan(**(earlier.record["plan"] if earlier else {}) | given)
            torch.manual_seed(plan.seed)

            rule: HoldOut = partial(_hold_out, model, plan.hold_out, was_asked_for=hold_out is not None)
            rule = earlier.hold_out if earlier and earlier.last else rule
            division = _divide(model, data, val, split, val_split, rule, earlier)
            display.say(_describe(division))
            display.say(_describe_device(device, was_named))
            model.adapt_to(division.train)
            plain = TrainingSet(division.train)
            _fit_input(model, plain, plan, device, earlier, display)
            scored = division.val if division.val.has_objects else None
            _check_patience(plan, model, scored)
            augmented = plain if augment is None else _augmented(plain, augment, model)
            record = record_of(plan, model, division, augment is not None)
            if earlier:
                earlier.check_same(record)
            elif folder:
                folder.claim(record, [identity.name for identity in division.held_out.identities])

            fingerprints, _, looks = zip(*division.train.identities, strict=True)
            model.trained_on = (model.trained_on or frozenset()).union(filter(None, fingerprints))
            model.trained_on_looks = model.trained_on_looks.union(filter(None, looks))
            if scored and is_first:
                warn_of_likeness(model, scored)
            model.to(device).train()
            workers = default_workers(device) if workers is None else workers
            run = Run(model, plain, augmented, scored, plan, folder, display, workers)
            if earlier and earlier.last:
                run.restore(earlier.last, earlier.best)
                display.say("The run had already finished." if run.has_finished else "Resuming.")
            if tensorboard and folder:
                listeners.insert(0, logs.enter_context(TensorBoardLog(folder.tensorboard)))
            return _complete(run, division.train, listeners)


def _check_patience(plan: Plan, model: Detector, scored: Dataset | None) -> None:
    if plan.patience is None:
        return
    if scored is None:
        raise InputError("patience needs pictures with objects to validate on, and there are none")
    if not any(isinstance(stage, GradientStage) and stage.validated for stage in model.stages()):
        raise InputError(f"patience cannot stop a {model.kind} model, which is scored only at its end")


def _augmented(data: TrainingSet, augment: Augment, model: Detector) -> TrainingSet:
    augmented = AugmentedSet(data, augment, len(model.classes), model.uses_keypoints)
    augmented.try_out()
    return augmented


def _as_folder(out: str | PathLike[str] | RunFolder) -> RunFolder:
    return out if isinstance(out, RunFolder) else RunFolder(Path(out))


def _hold_out(model: Detector, share: float, data: Dataset, was_asked_for: bool) -> set[int]:
    trained_on = model.trained_on or ()
    if (held := choose_held_out(data, share, trained_on)) or not was_asked_for:
        return held
    if held := choose_held_out(data, share, trained_on, keeps_classes=False):
        warnings.warn(
            "the hold-out that was asked for takes the only photo of some classes, so those are not learnt; "
            "to train on every class, leave the option out",
            stacklevel=1,
        )
    return held


def _fit_input(
    model: Detector,
    data: TrainingSet,
    plan: Plan,
    device: torch.device,
    earlier: EarlierRun | None,
    display: Display,
) -> None:
    """A resumed run keeps its first choice, on whatever machine it goes on."""
    if isinstance(model, SelfSizing):
        before, on_gpu = vars(model.settings), device.type == "cuda"
        affordable = affordable_side(plan, device, len(data) * before["epochs"] * model.relative_cost)
        if earlier:
            chosen = {
                name: earlier.record["model"]["config"].get(name, before[name])
                for name in model.open_settings
            }
        else:
            start = Input(model.input_format, before.get("crop", 0), model.tile)
            chosen = choose_input(data.measurements, start, model.open_settings, on_gpu, affordable)
        model.adopt(chosen := processes.from_first(chosen))
        if changed := [f"{name} {value}" for name, value in chosen.items() if value != before[name]]:
            display.say(f"Chosen for these objects, this budget and this device: {', '.join(changed)}.")
        if advice := advice_on_the_network(model, on_gpu, affordable):
            display.say(advice)
    if model.finds_boxes and not earlier:
        check_visible(model, data.measurements)


def _divide(
    model: Detector,
    data: Sequence[Any] | Whole,
    val: Sequence[Any] | None,
    split: str | None,
    val_split: str | None,
    hold_out: HoldOut,
    earlier: EarlierRun | None,
) -> Division:
    """In the model's classes."""
    source = data if isinstance(data, Whole) else as_dataset(data, model.classes)
    offered = None if val is None else as_dataset(val, model.classes)
    train, scored, held_out = for_training(
        source, offered, split, val_split, model.trained_on or (), hold_out
    )
    train = model.aligned(_in_model_classes(earlier.own_pictures(train) if earlier else train, model))
    if not train.has_objects:
        raise InputError("there are no labelled objects to train on")
    if sorted(scored.keypoint_names) == sorted(train.keypoint_names):
        scored = scored.with_keypoints(train.keypoint_names)
    return Division(train, _in_model_classes(scored, model), held_out)


def _in_model_classes(data: Dataset, model: Detector) -> Dataset:
    if data.classes == model.classes or not data.classes:
        return data
    return data.relabelled(match_classes(model.classes, data.classes), model.classes)


def _describe(division: Division) -> str:
    train, val, held_out = division
    trained = f"Training on {len(train)} pictures" + (f" of {train.split}" if train.split else "")
    if not val.has_objects:
        return f"{trained}. No other picture has objects to validate on, so the last weights are kept."
    named = len(val) - len(held_out)
    sources = [f"{named} of {val.split or 'the validation set'}"] if named else []
    sources += [f"{len(held_out)} held out"] if len(held_out) else []
    return f"{trained}, and validating on {' and '.join(sources)}."


def _describe_device(device: torch.device, was_named: bool) -> str:
    precision = str(precision_on(device)).removeprefix("torch.")
    if device.type == "cuda":
        return (
            f"Device: {device} ({torch.cuda.get_device_name(device)}), in mixed precision with {precision}."
        )
    line = f"Device: {device}, in {precision}. Threads: {torch.get_num_threads()}."
    if device.type == "cpu" and not was_named and has_gpu():
        line += " There is a GPU: " + (gpu_problem() or 'to use it, pass device="cuda".')
    return line


def _complete(run: Run, data: Dataset, callbacks: list[Callback]) -> Result:
    model, folder, had_finished = run.model, run.folder, run.has_finished
    try:
        run.finish(callbacks)
    except DivergedError as error:
        if run.best is not None:
            model.load_state_dict(run.best)
        kept = [file for file in (folder.best, folder.last) if file.exists()] if folder else []
        last_good = f"; the last good checkpoint is {kept[0]}" if kept else ""
        raise DivergedError(f"{error}. Try a lower learning rate{last_good}") from None
    finally:
        model.zero_grad()
        model.eval()

    evaluation = run.evaluation or (run.validate() if run.val else None)
    scores = evaluation.scores if evaluation else None
    if folder is not None:
        with _never_fatal("the plots"):
            _plot(run, data, scores, folder)
        if evaluation and model.finds_boxes and not (had_finished and folder.report.exists()):
            with _never_fatal("the report"):
                scores = replace(
                    evaluation.scores, report=write_report(evaluation, folder.path, str(folder.best))
                )
    return Result(scores, run.position.history, run.position.stopped)


def _plot(run: Run, data: Dataset, scores: Scores | None, folder: RunFolder) -> None:
    from pydet.engine.training import plots  # matplotlib takes a second to import.

    plots.plot_history(run.position.history, folder.loss_plot)
    plots.draw_predictions(run.model, run.val or data, folder.predictions)
    if scores is not None and scores.curves:
        plots.plot_precision(scores, folder.precision_plot)


@contextmanager
def _never_fatal(what: str) -> Iterator[None]:
    """The model is trained and saved by now, and the caller must get it."""
    try:
        yield
    except Exception as error:
        warnings.warn(f"the model is saved, but {what} could not be written: {cause_of(error)}", stacklevel=1)
