"""Callbacks, early stopping and TensorBoard."""

import json
import sys
from itertools import count

import pytest
import torch
from dataset_files import export_shapes
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tiny_detectors import SETTINGS, assert_same_weights, shapes, tiny

import pydet
from pydet.cli import main
from pydet.engine.training.run import Run

DATA, VAL = shapes(8, (1, 2)), shapes(2, (1, 2))


def train(model, **options):
    """An epoch is two steps."""
    return pydet.train(model, DATA, VAL, **{"epochs": 2, "batch": 4, "workers": 0} | options)


class Recorder(pydet.Callback):
    def __init__(self):
        self.events, self.losses = [], []

    def on_start(self, state):
        self.events.append("start")

    def on_step(self, state):
        self.events.append((state.step, state.progress, state.model.training))
        self.losses.append(float(sum(state.losses.values())))
        state.model.predict(torch.rand(3, 64, 64))

    def on_report(self, state):
        self.events.append((state.stage, "val ap" in state.row, state.model.training))

    def on_end(self, state):
        self.events.append("end")


def test_callbacks_see_the_run_and_do_not_change_it():
    watched, alone, recorder, rows = tiny("yolo"), tiny("yolo"), Recorder(), []
    result = train(watched, callbacks=[recorder, lambda state: rows.append(state.row)])
    assert recorder.events == [
        "start",
        *((1, 0.25, True), (2, 0.5, True), ("network", True, False)),
        *((3, 0.75, True), (4, 1, True), ("network", True, False)),
        "end",
    ]
    assert (rows, result.stopped_early) == (result.history, False)
    assert rows[-1]["loss"] == pytest.approx(sum(recorder.losses[2:]) / 2)
    train(alone)
    assert_same_weights(watched, alone)


@pytest.mark.parametrize(
    ("kind", "event", "step", "stages"),
    [
        ("yolo", "on_start", 0, ["network"]),
        ("yolo", "on_step", 1, ["network"]),
        ("yolo", "on_report", 2, ["network"]),
        ("rcnn", "on_step", 1, ["proposals", "fine-tuning", "SVMs", "box regressors"]),
        ("sliding-window", "on_step", 1, ["window sizes", "classifier", "classifier again"]),
    ],
)
def test_a_stopped_run_is_completed_scored_and_saved(tmp_path, kind, event, step, stages):
    model, stopper, steps = tiny(kind), pydet.Callback(), []
    setattr(stopper, event, lambda state: state.step == step and state.stop())
    result = train(model, epochs=9, out=tmp_path, callbacks=[stopper, lambda state: steps.append(state.step)])
    assert [row["stage"] for row in result.history] == stages
    assert (steps[-1], result.stopped_early, result.history[-1]["val ap"]) == (
        step,
        True,
        result.scores["ap"],
    )
    assert_same_weights(model, pydet.load(tmp_path / "best.safetensors"))


def test_a_stop_at_a_report_without_scores_is_still_scored():
    def stop(state):
        if state.step:
            state.stop()

    result = pydet.train(
        tiny("yolo"), DATA, shapes(4, (1, 2)), epochs=9, batch=4, workers=0, callbacks=[stop]
    )
    assert [("loss" in row, "val ap" in row) for row in result.history] == [(True, False), (False, True)]


@pytest.mark.parametrize("event", ["on_start", "on_step"])
def test_a_callback_that_calls_eval_changes_nothing(event):
    watched, alone, look = tiny("yolo"), tiny("yolo"), pydet.Callback()
    setattr(look, event, lambda state: state.model.eval())
    train(watched, callbacks=[look])
    train(alone)
    assert_same_weights(watched, alone)


def scripted(scores):
    """A model whose validations have these scores in turn, and the callback that tells it how far it is."""
    model, states = tiny("yolo"), []
    model.fitness = lambda _: scores[sum("val ap" in row for row in states[-1].history)]
    callback = pydet.Callback()
    callback.on_start = states.append
    return model, [callback]


def test_patience_counts_from_the_best_validation_and_survives_interruptions(tmp_path, monkeypatch, capsys):
    scores = [0.2, 0.1, 0.9, 0.9, 0.1, 0.1, 1.0]
    options = {"epochs": 9, "batch": 4, "patience": 3}
    whole, callbacks = scripted(scores)
    result = pydet.train(whole, DATA, VAL, workers=0, callbacks=callbacks, **options)
    assert (result.history[-1]["epoch"], result.stopped_early) == (6, True)
    assert "Stopping early: the last 3 validations" in capsys.readouterr().err

    save = Run._save

    def save_and_stop(*given):
        save(*given)
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "_save", save_and_stop)
    for turn in count():
        model, callbacks = scripted(scores)
        try:
            result = pydet.train(
                model, DATA, VAL, workers=0, callbacks=callbacks, out=tmp_path, resume=turn > 0, **options
            )
            break
        except KeyboardInterrupt:
            options = {}
    assert (turn, result.history[-1]["epoch"], result.stopped_early) == (6, 6, True)
    assert_same_weights(whole, model)


def test_tensorboard_shows_each_row_once_after_a_resume(tmp_path):
    def interrupt(state):
        if state.step == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(tiny("yolo"), epochs=3, out=tmp_path, tensorboard=True, callbacks=[interrupt])
    history = train(tiny("yolo"), epochs=3, out=tmp_path, tensorboard=True, resume=True).history
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    for tag, name in ("loss/total", "loss"), ("loss/box", "loss/box"), ("val/ap50", "val ap50"):
        logged = [(event.step, event.value) for event in events.Scalars(tag)]
        assert logged == [(row["step"], pytest.approx(row[name])) for row in history if name in row]


def test_the_command_takes_patience_and_tensorboard(tmp_path, monkeypatch, capsys):
    settings = [f"--set={name}={json.dumps(value)}" for name, value in SETTINGS["yolo"].items()]
    data, out = export_shapes(tmp_path / "data", shapes(10, (1, 1))), tmp_path / "run"
    command = ["train", "yolo", str(data), f"--out={out}", "--scratch", "--workers=0", *settings]
    command += ["--epochs=30", "--lr=1e-9", "--patience=1", "--tensorboard"]
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "tensorboard", None)
        assert (main(command), out.exists()) == (2, False)
        assert 'pip install ".[tensorboard]"' in capsys.readouterr().err
    assert main(command) == 0
    printed = capsys.readouterr()
    assert ("Stopping early" in printed.err, f"{out}/report.html" in printed.out) == (True, True)
    assert any((out / "tensorboard").iterdir())


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("yolo", {"callbacks": [Recorder]}, "an instance of pydet.Callback"),
        ("yolo", {"callbacks": print}, "must be a list"),
        ("yolo", {"tensorboard": True}, "tensorboard needs out"),
        ("yolo", {"patience": 0}, "patience must be above 0"),
        ("yolo", {"patience": 1, "hold_out": 0}, "pictures with objects to validate on"),
        ("rcnn", {"patience": 1, "val": VAL}, "scored only at its end"),
    ],
)
def test_bad_options(kind, options, message):
    with pytest.raises(pydet.InputError, match=message):
        pydet.train(tiny(kind), DATA, **options)
