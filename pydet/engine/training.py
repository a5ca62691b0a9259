"""`pydet.train`: from a model and data to trained weights."""

import json
import os
import warnings
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from pydet.checkpoints import header_of
from pydet.data import splits
from pydet.data.classes import match_classes
from pydet.data.dataset import Dataset, as_dataset
from pydet.detectors import Detector
from pydet.engine import processes
from pydet.engine.display import Display
from pydet.engine.evaluation import evaluate
from pydet.engine.metrics.scores import Scores
from pydet.engine.optimiser import DivergedError
from pydet.engine.plan import Plan
from pydet.engine.run import Run
from pydet.engine.run_folder import RunFolder
from pydet.errors import InputError


@dataclass(frozen=True)
class Result:
    """What a run came to.

    Attributes:
        scores: Of the best weights on the validation pictures, or None if there were none.
        history: The rows of the metrics log.
    """

    scores: Scores | None
    history: list[dict[str, Any]] = field(repr=False)


def train(
    model: Detector,
    data: Sequence[Any],
    val: Sequence[Any] | None = None,
    *,
    epochs: int | None = None,
    minutes: float | None = None,
    batch: int | None = None,
    lr: float | None = None,
    seed: int | None = None,
    hold_out: float | None = None,
    workers: int | None = None,
    device: torch.device | str | None = None,
    out: str | PathLike[str] | None = None,
    resume: bool = False,
    quiet: bool = False,
) -> Result:
    """Trains the model, and leaves it in evaluation mode with the weights that validated best.

    Under torchrun every process calls it, and they share each batch.

    Args:
        data: A dataset, whose classes meet the model's by name, or any sequence of samples.
        val: The pictures that choose the best weights. By default a seeded part of `data` is held out.
        epochs, minutes: The budget, to which the schedule is fitted. Given both, the first to run out counts.
        batch: Pictures in a step, over all processes.
        lr: The peak learning rate.
        seed: Fixes all that is random but the model's first weights. It is 0 by default.
        hold_out: The fraction that is held out for want of `val`. It is 0.1 by default.
        workers: Processes that prepare the examples.
        device: Where to train, if not where the model is.
        out: A folder for checkpoints, the log and plots. Without it nothing is written.
        resume: Go on with the run in `out`, whose options are kept.
    """
    options = {
        "epochs": epochs,
        "minutes": minutes,
        "batch": batch,
        "lr": lr,
        "seed": seed,
        "hold_out": hold_out,
    }
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    if resume and out is None:
        raise InputError("resume needs out, the folder of the run")
    device = processes.own_device(torch.device(device or next(model.parameters()).device))
    with processes.joined(device), torch.random.fork_rng([device] if device.type == "cuda" else []):
        folder = RunFolder(Path(out)) if out is not None and processes.rank() == 0 else None
        display = Display(shown=not quiet and processes.rank() == 0)
        stored = processes.from_first(folder.read_record() if folder and resume else None)
        plan = Plan(**(stored["plan"] if stored else {}) | given)
        torch.manual_seed(plan.seed)

        data, val = _divide(model, data, val, plan, display)
        model.adapt_to(data)
        record = {
            "plan": asdict(plan),
            "model": header_of(model),
            "data": [_digest(data), _digest(val or [])],
        }
        if stored:
            _check_same(json.loads(json.dumps(record)), stored, out)
        elif folder:
            folder.claim(record)

        model.to(device).train()
        workers = _default_workers(device) if workers is None else workers
        run = Run(model, data, val, plan, folder, display, workers)
        last, best = processes.from_first(folder.reopen() if folder and resume else (None, None))
        if last is not None:
            run.restore(last, best)
            has_finished = run.position.stage == len(run.stages)
            display.say("The run had already finished." if has_finished else "Resuming.")
        return _complete(run, data)


def _divide(
    model: Detector, data: Sequence[Any], val: Sequence[Any] | None, plan: Plan, display: Display
) -> tuple[Dataset, Dataset | None]:
    """The pictures to learn from and those to validate on, which have none in common."""
    data = _in_model_classes(data, model)
    if val is None:
        data, val = splits.hold_out(data, plan.hold_out, plan.seed)
        source = f"held out with seed {plan.seed}"
    else:
        offered = _in_model_classes(val, model)
        val, source = splits.without(offered, data), f"of {offered.split or 'the validation set'}"
        if len(val) == 0 < len(offered):
            raise InputError(
                "every validation picture is also a training picture; give none, to hold some out"
            )
        if len(val) < len(offered):
            warnings.warn(
                f"{len(offered) - len(val)} pictures {source} are trained on, and not scored", stacklevel=3
            )

    if all(sample.ignored.all() for sample in data):
        raise InputError("there are no labelled objects to train on")
    trained = f"Training on {len(data)} pictures" + (f" of {data.split}" if data.split else "")
    if all(sample.ignored.all() for sample in val):
        display.say(f"{trained}. There are no objects to validate on, so the last weights are kept.")
        return data, None
    display.say(f"{trained}, and validating on {len(val)} {source}.")
    return data, val


def _in_model_classes(samples: Sequence[Any], model: Detector) -> Dataset:
    data = as_dataset(samples, model.classes)
    if data.classes == model.classes:
        return data
    return data.relabelled(match_classes(model.classes, data.classes), model.classes)


def _digest(data: Sequence[Any]) -> int:
    digest = len(data)
    for sample in data:
        digest = zlib.crc32(sample.boxes.numpy().tobytes() + sample.labels.numpy().tobytes(), digest)
    return digest


def _check_same(record: Mapping[str, Any], stored: Mapping[str, Any], out: object) -> None:
    for name, value in record["plan"].items():
        if value != stored["plan"][name]:
            raise InputError(
                f"{out}: the run was started with {name} {stored['plan'][name]}, not {value}. "
                "For other options, start a new run --from its best.safetensors"
            )
    if any(record["model"][key] != stored["model"][key] for key in ("detector", "classes", "config")):
        raise InputError(f"{out}: the run was started with another model or other classes")
    if record["data"] != stored["data"]:
        raise InputError(f"{out}: the run was started with other data; give the same dataset and splits")


def _default_workers(device: torch.device) -> int:
    """On a CPU the network needs the cores more."""
    if device.type == "cpu":
        return torch.get_num_threads() // 4
    return min(8, (os.cpu_count() or 1) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def _complete(run: Run, data: Dataset) -> Result:
    model, folder = run.model, run.folder
    try:
        run.finish()
    except DivergedError as error:
        if run.best is not None:
            model.load_state_dict(run.best)
        kept = [file for file in (folder.best, folder.last) if file.exists()] if folder else []
        last_good = f"; the last good checkpoint is {kept[0]}" if kept else ""
        raise DivergedError(f"{error}. Try a lower learning rate{last_good}") from None
    finally:
        model.zero_grad()
        model.eval()

    scores = run.scores or (evaluate(model, run.val) if run.val else None)
    if folder is not None:
        from pydet.engine import plots  # matplotlib takes a second to import.

        plots.plot_history(run.position.history, folder.loss_plot)
        plots.draw_predictions(model, run.val or data, folder.predictions)
        if scores is not None and scores.curves:
            plots.plot_precision(scores, folder.precision_plot)
    return Result(scores, run.position.history)
