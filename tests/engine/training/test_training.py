import csv
import math
from dataclasses import replace
from itertools import count

import pytest
import torch
from PIL import Image
from tiny_detectors import CLASSES, shapes, tiny

import pydet
from pydet.detectors.stages import FitStage
from pydet.engine.training import plan as clock
from pydet.engine.training import run
from pydet.engine.training.optimiser import DivergedError, Optimiser, rate_factor
from pydet.nn.losses import Mean

DATA, VAL = shapes(12, (1, 2)), shapes(3, (1, 2))


def trained(data=DATA, val=VAL, **options):
    model = tiny("yolo")
    result = pydet.train(model, data, val, **{"epochs": 2, "batch": 4, "workers": 0} | options)
    return model.state_dict(), result


def same(first, second):
    return all(torch.equal(first[name], second[name]) for name in first)


def test_a_run_depends_on_its_seed_alone_and_leaves_the_callers_random_numbers():
    model, first = tiny("yolo"), trained()[0]
    state = torch.get_rng_state()
    pydet.train(model, DATA, VAL, epochs=2, batch=4, workers=1)
    assert torch.equal(torch.get_rng_state(), state)
    assert not model.training
    assert same(first, model.state_dict())
    assert not same(first, trained(seed=1)[0])


def test_what_a_run_leaves_and_that_another_cannot_replace_it(tmp_path):
    classes = ["$a^$", "_[red]b", "=c\n"]
    model = tiny("yolo", classes)
    pydet.train(model, list(DATA), list(VAL), epochs=2, batch=4, workers=0, out=tmp_path)
    files = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    pictures = {"loss.png", "precision-recall.png", "predictions.jpg"}
    texts = {"run.json", "metrics.csv", "report.html", "report.json"}
    assert files.keys() == {"best.safetensors", "last.safetensors", *texts, *pictures}
    assert all(Image.open(tmp_path / name).width > 400 for name in pictures)
    *_, last = csv.DictReader(files["metrics.csv"].decode().splitlines())
    assert (last["step"], 0 <= float(last["val ap"]) <= 1) == ("6", True)
    assert same(pydet.load(tmp_path / "best.safetensors").state_dict(), model.state_dict())

    with pytest.raises(pydet.InputError, match=r"already holds a run.*--resume"):
        trained(out=tmp_path)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == files


def test_the_schedule_is_fitted_to_a_budget_of_time(monkeypatch):
    ticks, progresses, step = count(), [], Optimiser.step
    monkeypatch.setattr(clock, "time", type("Clock", (), {"monotonic": lambda: next(ticks)}))
    monkeypatch.setattr(Optimiser, "step", lambda *given: progresses.append(given[-1]) or step(*given))
    history = trained(epochs=None, minutes=0.7)[1].history
    assert 38 <= history[-1]["seconds"] <= 45
    assert progresses == sorted(progresses)
    assert progresses[0] < 0.1 < 0.85 < progresses[-1]


def test_the_rate_warms_up_and_decays():
    assert [rate_factor(at) for at in (0, 0.5, 1)] == pytest.approx([0.1, 0.505, 0.01])


def test_a_part_is_held_out_and_the_user_is_told(capsys):
    held = trained(shapes(20, (1, 1)), None, epochs=1)[1].scores.images
    assert 0 < held < 6
    assert f"Training on {20 - held} pictures, and validating on {held} held out" in capsys.readouterr().err


def test_training_pictures_are_not_validated_on():
    with pytest.warns(UserWarning, match="1 pictures .* are used in training, so they are not scored"):
        assert trained(val=[DATA[0], *VAL], epochs=1)[1].scores.images == 3
    with pytest.raises(pydet.InputError, match="every validation picture is also a training picture"):
        trained(val=DATA)


def test_a_datasets_classes_meet_the_models_by_name():
    reordered = DATA.relabelled([2, 1, 0], [name.upper() for name in reversed(CLASSES)])
    assert same(trained(reordered, epochs=1)[0], trained(epochs=1)[0])


def test_the_weights_that_scored_best_are_kept():
    model, seen = tiny("yolo"), []
    model.fitness = lambda _: seen.append(model.network.heads[0][-1].bias.clone()) or [0, 1, 0][len(seen) - 1]
    pydet.train(model, DATA, VAL, epochs=3, workers=0)
    assert [torch.equal(bias, model.network.heads[0][-1].bias) for bias in seen] == [False, True, False]


@pytest.mark.parametrize(
    ("scores_in_turn", "kept"),
    [((-0.060, -0.089), 0), ((-0.060, -0.062), 1), ((0.6, 0.58), 1), ((0.05, 0.0), 0), ((0.99, 0.95), 0)],
)
def test_later_weights_may_fall_short_only_by_what_suits_the_figure(scores_in_turn, kept):
    model, seen = tiny("yolo"), []
    model.fitness = lambda _: (
        seen.append(model.anchors.sum() + next(model.parameters()).sum()) or scores_in_turn[len(seen) - 1]
    )
    pydet.train(model, DATA, VAL, epochs=2, workers=0)
    assert seen.index(model.anchors.sum() + next(model.parameters()).sum()) == kept


def test_a_diverged_loss_stops_the_run_and_leaves_the_last_good_checkpoint(tmp_path):
    model, steps = tiny("yolo"), count(1)

    def loss(images, targets):
        return {"loss": Mean(model(images)[0].mean() * (math.nan if next(steps) == 5 else 1), 1)}

    stage = replace(model.stages()[-1], loss=loss)
    model.stages = lambda: [stage]
    with pytest.raises(DivergedError, match=r"diverged at step 5.*lower learning rate.*best\.safetensors"):
        pydet.train(model, DATA, VAL, epochs=3, batch=4, workers=0, out=tmp_path)
    assert same(pydet.load(tmp_path / "best.safetensors").state_dict(), model.state_dict())


@pytest.mark.parametrize("kind", ["yolo", "sliding-window", "rcnn"])
@pytest.mark.slow
def test_ctrl_c_in_any_stage_resumes_to_the_same_weights(tmp_path, monkeypatch, kind):
    options = {"epochs": 3, "batch": 6, "workers": 0}
    whole = tiny(kind)
    pydet.train(whole, DATA, VAL, **options)

    save, saves = run.Run._save, count(1)

    def save_and_stop(*given):
        save(*given)
        raise KeyboardInterrupt

    monkeypatch.setattr(run.Run, "_save", save_and_stop)
    while True:
        model = tiny(kind)
        try:
            pydet.train(model, DATA, VAL, out=tmp_path, resume=next(saves) > 1, **options)
            break
        except KeyboardInterrupt:
            options = {"workers": 0}
    assert next(saves) > (4 if kind == "yolo" else 5)  # YOLO has no stage but its three epochs.
    assert same(whole.state_dict(), model.state_dict())


def test_resuming_needs_the_same_run(tmp_path):
    model = tiny("yolo")
    model.stages = lambda: [FitStage("nothing", lambda *_: None)]
    with pytest.raises(pydet.InputError, match="holds no run to resume"):
        trained(out=tmp_path, resume=True)
    pydet.train(model, DATA, VAL, epochs=2, batch=4, out=tmp_path)
    with pytest.raises(pydet.InputError, match="started with epochs 2, not 3"):
        trained(out=tmp_path, resume=True, epochs=3)
    with pytest.raises(pydet.InputError, match="started with other data"):
        trained(DATA[1:], out=tmp_path, resume=True)
    with pytest.raises(pydet.InputError, match="started with other data"):
        trained(
            [replace(sample, image=sample.image.rotate(90)) for sample in DATA], out=tmp_path, resume=True
        )
    with pytest.raises(pydet.InputError, match=r"started with flip 0\.5, not 0"):
        pydet.train(tiny("yolo", flip=0), DATA, VAL, out=tmp_path, resume=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minutes": math.nan}, "minutes must be above 0"),
        ({"lr": 0}, "lr must be above 0"),
        ({"data": shapes(4, (0, 0))}, "no labelled objects"),
        ({"resume": True}, "resume needs out"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(pydet.InputError, match=message):
        trained(**options)
