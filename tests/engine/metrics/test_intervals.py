"""Intervals and comparisons, mostly of simulated detectors, whose true AP a large dataset gives."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from dataset_files import export_shapes
from replay import Replay, found
from scipy import stats
from tiny_detectors import shapes, stored, tiny

import pydet
from pydet import Sample
from pydet.cli import main
from pydet.data.dataset import Dataset
from pydet.engine.metrics import intervals
from pydet.engine.metrics.comparison import compared
from pydet.engine.metrics.figures import average_precisions, envelopes
from pydet.engine.metrics.matching import match
from pydet.engine.metrics.records import DETECTION, OBJECT
from pydet.engine.metrics.scores import score

NAMES = {0: "common", 1: "rare"}


def simulated(seed, images, *roughnesses):
    """Objects, and each detector's detections. Some pictures are hard for all detectors."""
    rng = np.random.default_rng(seed)
    image = np.repeat(np.arange(images), rng.poisson(3, images))
    objects = np.zeros(len(image), OBJECT)
    objects["image"], objects["label"], objects["area"] = image, rng.random(len(image)) < 0.25, 50**2
    objects["box"] = np.tile(rng.uniform(0, 500, (len(image), 2)), 2) + np.array([0, 0, 50, 50])
    hardness = rng.lognormal(0, 0.5, images)[image]

    def detections(roughness):
        rows = np.zeros(2 * len(image), DETECTION)
        spread = np.append(roughness * hardness, np.full(len(image), 20))  # A good box and a poor one.
        rows["image"], rows["label"] = np.tile(image, 2), np.tile(objects["label"], 2)
        rows["box"] = np.tile(objects["box"], (2, 1)) + rng.normal(0, spread[:, None], (len(rows), 4))
        rows["score"] = rng.random(len(rows)) / (1 + spread / 10)
        return rows[rng.random(len(rows)) < 0.9]

    return objects, *map(detections, roughnesses)


def scored(seed, images, *roughnesses):
    objects, *results = simulated(seed, images, *roughnesses)
    return [score(match(objects, detections, NAMES), NAMES, images) for detections in results]


def covers(interval, truth):
    return interval[0] <= truth <= interval[1]


@pytest.mark.slow
@pytest.mark.parametrize("images", [8, 60])
def test_the_intervals_cover_the_truth_in_nine_of_ten_trials(images):
    worse, better = scored(1000, 20_000, 3, 2.5)
    trials = [compared(*scored(seed, images, 3, 2.5)) for seed in range(100)]
    gain = better.by_class["rare"]["ap"] - worse.by_class["rare"]["ap"]
    covered = [
        [covers(one.interval, better["ap"] - worse["ap"]) for one in trials],
        [covers(one.by_class["rare"].interval, gain) for one in trials],
        *(
            [covers(one.first.estimate(name).interval, worse[name]) for one in trials]
            for name in ("ap", "ap50")
        ),
    ]
    assert np.mean(covered, axis=1).min() >= 0.9
    widths, differences = zip(*((np.ptp(one.interval), one.difference) for one in trials), strict=True)
    assert np.mean(widths) < 2 * (2 * 1.96 * np.std(differences))


def test_a_resample_scores_as_a_dataset_with_those_copies():
    objects, detections = simulated(0, 6, 3)
    objects["area"][::2], objects["difficult"][::7] = 20**2, True
    chosen = [0, 0, 0, 2, 5, 5]

    def copied(rows):
        parts = [rows[rows["image"] == image] for image in chosen]
        copies = np.concatenate(parts)
        copies["image"] = np.repeat(range(6), list(map(len, parts)))
        return copies

    wanted = score(match(copied(objects), copied(detections), [0]), NAMES, 6)
    draws = np.column_stack([np.ones(6), np.bincount(chosen)])
    figures = average_precisions(envelopes(match(objects, detections, [0]).verdicts[0], draws))
    assert len(figures) == 7
    assert {name: both[1] for name, both in figures.items()} == pytest.approx({n: wanted[n] for n in figures})


def test_coarse_curves_give_the_interval_of_whole_ones(monkeypatch):
    coarse = scored(0, 200, 3)[0].estimate().interval
    monkeypatch.setattr(intervals, "_POINTS", None)
    assert np.ptp(coarse) == pytest.approx(np.ptp(scored(0, 200, 3)[0].estimate().interval), rel=0.05)


def test_more_pictures_narrow_the_interval_and_show_a_small_gain():
    few, many = (compared(*scored(0, images, 3, 2.5)) for images in (5, 500))
    assert (few.could_be_chance, many.could_be_chance, many.difference > 0) == (True, False, True)
    assert np.ptp(few.first.estimate().interval) > 0.5 > 0.08 > np.ptp(many.first.estimate().interval)
    swapped = compared(many.second, many.first)
    assert swapped.interval == pytest.approx([-end for end in reversed(many.interval)])


@pytest.mark.parametrize("images", [1, 2, 3, 5, 10])
def test_a_few_perfect_pictures_prove_little(images):
    box = [0, 0, 9, 9]
    data = Dataset([Sample(image, [box], [0]) for image in range(images)], ("a",), checked=True)
    blind, perfect = (Replay(["a"], [found(*rows)] * images) for rows in ([], [[*box, 1, 0]]))
    first, second = (pydet.evaluate(model, data) for model in (blind, perfect))
    exact = stats.binomtest(images, images).proportion_ci().low
    assert second.estimate() == (1, (pytest.approx(exact, abs=0.3), 1), images)
    assert second.estimate().interval[0] < exact + 0.1
    assert compared(first, second).could_be_chance == (images <= 3)


def test_the_series_is_close_to_students_t():
    degrees = [2, 3, 5, 10, 100]
    assert list(map(intervals._students_t, degrees)) == pytest.approx(stats.t.ppf(0.975, degrees), rel=0.04)


def test_intervals_are_repeatable_and_computed_once_and_only_on_demand(monkeypatch):
    calls = []
    monkeypatch.setattr(intervals, "average_precisions", lambda *a: calls.append(a) or average_precisions(*a))
    (scores,), (again,) = scored(0, 9, 3), scored(0, 9, 3)
    assert not calls
    described = scores.as_json()
    assert (
        replace(scores, left_out=1).estimate("ap50", "rare").images == described["by_class"]["rare"]["images"]
    )
    assert len(calls) == len(NAMES)
    assert pickle.loads(pickle.dumps(again)).as_json() == described


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Of twelve pictures, one model knows the first three, and the other the third and the fourth."""
    monkeypatch.chdir(tmp_path)
    export_shapes(tmp_path / "data", shapes(12, (1, 2)))
    data = pydet.read_dataset("data")
    for name, model, known in (
        ("good", pydet.load(stored("yolo")), data[:3]),
        ("poor", tiny("yolo"), data[2:4]),
    ):
        model.trained_on = frozenset(identity.fingerprint for identity in known.identities)
        pydet.save(model, f"{name}.safetensors")
    return pydet.load("poor.safetensors"), pydet.load("good.safetensors"), data


def test_the_shell_and_python_compare_on_pictures_that_are_new_to_both(files, capsys):
    poor, good, data = files
    assert main(["compare", "poor.safetensors", "good.safetensors", "data", "--json", "--device", "cpu"]) == 0
    printed = json.loads(capsys.readouterr().out)
    for given in data, list(data):
        with pytest.warns(UserWarning, match="4 pictures that a model was trained on"):
            result = pydet.compare(poor, good, given)
        assert (result.difference, list(result.interval)) == (printed["difference"], printed["interval"])
    gain = pydet.evaluate(good, data[4:])["ap"] - pydet.evaluate(poor, data[4:])["ap"]
    assert (printed["images"], printed["left_out"], printed["difference"]) == (8, 4, gain)
    assert gain > 0
    with pytest.raises(pydet.InputError, match="but in the 4 pictures that a model was trained on"):
        pydet.compare(poor, good, data[:4])


def test_a_model_does_not_beat_itself(files, capsys):
    _, good, data = files
    result = pydet.compare(good, good, data[3:])
    assert {(one.difference, one.could_be_chance) for one in [result, *result.by_class.values()]} == {
        (0, True)
    }
    assert main(["compare", "good.safetensors", "good.safetensors", "data"]) == 0
    assert "The difference could be chance" in capsys.readouterr().out


def test_models_with_other_orders_of_classes_are_compared_by_name():
    cat, dog = [0, 0, 9, 9], [20, 0, 29, 9]
    known = shapes(9).identities
    samples = [Sample(image, [cat, dog], [0, 1]) for image in range(9)]
    data = Dataset(samples, ("cat", "dog"), checked=True, known_identities=known)
    first = Replay(["cat", "dog"], [found([*cat, 1, 0], [*dog, 1, 1])] * 9)
    result = pydet.compare(first, Replay(["dog", "cat"], [found([*dog, 1, 0])] * 9), data)
    by_class = {name: (own.difference, own.could_be_chance) for name, own in result.by_class.items()}
    assert (result.difference, by_class) == (-0.5, {"cat": (-1, False), "dog": (0, True)})


def test_landmarks_cannot_be_compared():
    with pytest.raises(pydet.InputError, match="needs models that predict boxes"):
        pydet.compare(tiny("yolo"), tiny("landmarks"), shapes(2))


def test_val_prints_each_ap_with_its_pictures_and_interval(files, capsys):
    _, good, data = files
    assert main(["val", "good.safetensors", "data", "--device", "cpu"]) == 0
    lines, scores = (
        [line.split() for line in capsys.readouterr().out.splitlines()],
        pydet.evaluate(good, data[3:]),
    )
    circles = sum(0 in sample.labels for sample in data[3:])
    for start, (value, (low, high), _) in [
        (["circle", str(circles), str(scores.objects["circle"])], scores.estimate("ap", "circle")),
        (["VOC", "9"], scores.estimate("voc_ap")),
    ]:
        wanted = [*start, f"{value:.3f}", f"({low:.3f}-{high:.3f})"]
        assert wanted in [line[: len(wanted)] for line in lines]
