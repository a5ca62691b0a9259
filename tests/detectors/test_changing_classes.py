"""A changed list of classes costs a model only the classes that go."""

import pytest
import torch
from darknet_files import conv, head, net, write_model
from dataset_files import write_folder
from tiny_detectors import CLASSES, SETTINGS, shapes, tiny

import pydet
from pydet.cli import main

VARIANTS = [
    *((kind, {}) for kind in SETTINGS if kind != "landmarks"),
    ("yolo", {"classic": True, "strides": (16,), "anchors": 2}),
    ("localizer", {"classic": True}),
    ("faster-rcnn", {"hidden_classes": 2}),
    ("darknet", {}),
    ("darknet", {"kind": "region", "softmax": 1}),
]


@pytest.fixture(params=VARIANTS, ids=str)
def model(request, tmp_path):
    """Random values in every layer that has classes, as after training."""
    kind, changes = request.param
    if kind == "darknet":
        model = pydet.load(
            write_model(tmp_path, net(), conv(8, 3, stride=4), head(**changes)), classes=CLASSES
        )
    else:
        model = tiny(kind, **changes)
    for name in model.class_layers():
        for parameter in model.get_submodule(name).parameters():
            parameter.data.normal_(std=0.1)
    return model


def scores_by_name(model, conf=0.0):
    (found,) = model.predict(shapes(1, (2, 2))[0].image, conf=conf, iou=1)
    return {
        name: found.scores[found.labels == label] for label, name in enumerate(map(str.lower, model.classes))
    }


def test_a_new_order_changes_no_detection(model):
    torch.testing.assert_close(
        scores_by_name(model.with_classes(["triangle", "Circle", "square"])), scores_by_name(model)
    )


def test_a_new_class_starts_out_of_the_way(model):
    before, after = scores_by_name(model), scores_by_name(model.with_classes(["star", *CLASSES[::-1]]))
    assert (after.pop("star") < 0.02).all()
    torch.testing.assert_close(after, before, rtol=0.02, atol=1e-4)


def test_all_else_stays_when_every_class_goes(model):
    old, new = model.state_dict(), model.with_classes(["x", "y", "z"]).state_dict()
    changed = {name.rpartition(".")[0] for name in old if not torch.equal(old[name], new[name])}
    assert {name.removesuffix(".conv") for name in changed} == model.class_layers().keys()
    for layer, rows in model.class_layers().items():
        for name in (name for name in old if name.startswith(f"{layer}.")):
            assert torch.equal(old[name][: rows.before], new[name][: rows.before])


def test_a_trained_model_keeps_its_accuracy():
    data, model = shapes(60, (1, 2)), tiny("yolo")
    pydet.train(model, data, epochs=10, lr=5e-3, hold_out=0, workers=0, quiet=True)
    test = shapes(20, (1, 2))
    before = pydet.evaluate(model, test).by_class
    with pytest.warns(UserWarning, match="lacks"):
        after = pydet.evaluate(model.with_classes(["Triangle", "star", "circle"]), test).by_class
    for name in "circle", "triangle":
        assert after[name]["ap50"] == pytest.approx(before[name]["ap50"], abs=1e-3)
        assert before[name]["ap50"] > 0.1


def test_the_command_names_the_classes_that_go_and_can_keep_them(tmp_path, capsys):
    pydet.save(tiny("yolo", ["nut", "washer", "rivet"]), old := tmp_path / "old.safetensors")
    write_folder(tmp_path / "data", "ab", "nut"), write_folder(tmp_path / "data", "cd", "bolt")
    command = ["train", "yolo", str(tmp_path / "data"), "--from", str(old), "--epochs", "1", "--out"]
    assert main([*command, str(tmp_path / "fewer")]) == 0
    assert "loses these classes, which are not among the new ones: washer, rivet" in capsys.readouterr().err
    assert main([*command, str(tmp_path / "kept"), "--keep-classes"]) == 0
    assert "loses" not in capsys.readouterr().err
    classes = [pydet.load(tmp_path / run / "best.safetensors").classes for run in ("fewer", "kept")]
    assert classes == [("bolt", "nut"), ("nut", "washer", "rivet", "bolt")]
