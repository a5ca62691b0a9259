"""Checkpoints that a release wrote must open in every later one. The files in stored/ are never rewritten."""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from dataset_files import export_shapes
from PIL import Image
from tiny_detectors import CLASSES, shapes, tiny

import pydet
from pydet.catalogue import detector_class
from pydet.data.writing import dataset_writer
from pydet.zoo.migrations import migrated_header

FOLDER = Path(__file__).parents[1] / "stored/format-1"
RECORD = json.loads((FOLDER / "record.json").read_text())
MORE = FOLDER.with_name("format-1-more")
MORE_DETECTIONS = json.loads((MORE / "record.json").read_text())
ANCHOR_FREE = FOLDER.with_name("format-1-anchor-free")
ANCHOR_FREE_DETECTIONS = json.loads((ANCHOR_FREE / "record.json").read_text())


@pytest.mark.parametrize("kind", RECORD["detections"])
def test_a_stored_model_finds_what_it_found(kind):
    expected = RECORD["detections"][kind]
    found = pydet.load(FOLDER / f"{kind}.safetensors").predict(Image.open(FOLDER / "shapes.png"))[0][:2]
    assert found.names == expected["names"]
    torch.testing.assert_close(found.boxes, torch.tensor(expected["boxes"]), rtol=0, atol=0.05)


@pytest.mark.parametrize("kind", RECORD["layouts"])
def test_stored_settings_still_give_the_same_tensors(kind):
    """The default presets, whose weights are too large to keep here."""
    stored = RECORD["layouts"][kind]
    header = {"format": 1, "detector": kind, "config": stored["config"]}
    with torch.device("meta"):
        model = detector_class(kind).from_config(["a", "b"], migrated_header(header)["config"])
    assert layout_of(model) == stored["tensors"]


@pytest.mark.parametrize("kind", MORE_DETECTIONS)
def test_the_other_stored_models_find_what_they_found(kind):
    expected = MORE_DETECTIONS[kind]
    found = pydet.load(MORE / f"{kind}.safetensors").predict(FOLDER / "shapes.png", conf=0.02)[0][:2]
    assert found.names == expected["names"]
    points = found.boxes if found.keypoints is None else found.keypoints
    torch.testing.assert_close(points, torch.tensor(expected["points"]), rtol=0, atol=0.05)


@pytest.mark.parametrize("kind", ["detr", "yolox"])
def test_the_models_of_format_2_find_what_they_found(kind):
    """DETR's tensors have transformers' names, so this also fails if a new version changes those."""
    if kind == "detr":
        pytest.importorskip("transformers")
    folder = FOLDER.with_name(f"format-2-{kind}")
    expected = json.loads((folder / "record.json").read_text())
    found = pydet.load(folder / f"{kind}.safetensors").predict(FOLDER / "shapes.png")[0][:2]
    assert found.names == expected["names"]
    torch.testing.assert_close(found.boxes, torch.tensor(expected["boxes"]), rtol=0, atol=0.05)


@pytest.mark.parametrize("form", ["plain", "standalone"])
def test_stored_files_with_limits_as_inputs_find_what_their_checkpoint_found(form):
    expected = MORE_DETECTIONS["darknet"]
    model = pydet.load(FOLDER.with_name("onnx-with-limits") / f"{form}.onnx")
    found = model.predict(FOLDER / "shapes.png")[0][:2]
    assert found.names == expected["names"]
    torch.testing.assert_close(found.boxes, torch.tensor(expected["points"]), rtol=0, atol=0.05)


def test_a_stored_run_goes_on_with_the_pictures_that_it_held_out(tmp_path):
    run = shutil.copytree(MORE / "interrupted-run", tmp_path / "run")
    model = tiny("sliding-window", width=2, dense=8)
    result = pydet.train(model, shapes(20, (1, 2)), out=run, resume=True, workers=0)
    assert (result.scores.images, len(model.trained_on), result.history[1]["step"]) == (2, 18, 3)


@pytest.mark.parametrize("name", ANCHOR_FREE_DETECTIONS)
def test_a_stored_anchor_free_model_and_its_exports_find_what_they_found(name):
    expected, model = ANCHOR_FREE_DETECTIONS[name], pydet.load(ANCHOR_FREE / name)
    found = model.predict(FOLDER / "shapes.png", conf=0.1)[0][:3]
    assert (found.names, len(model.trained_on) > 100) == (expected["names"], True)
    torch.testing.assert_close(found.boxes, torch.tensor(expected["boxes"]), rtol=0, atol=0.05)
    torch.testing.assert_close(found.scores, torch.tensor(expected["scores"]), rtol=0, atol=1e-3)


def test_a_stored_run_goes_on_without_the_picture_that_it_dropped_for_its_name(tmp_path):
    """It took leaf_rot_7 for a version of the test picture, and its dataset was in another folder."""
    with dataset_writer(tmp_path / "data", "coco", CLASSES) as writer:
        for number, sample in enumerate(shapes(24, (1, 2))):
            sample = replace(sample, keypoints=None, splits=frozenset(["train" if number else "test"]))
            writer.add(sample, name={0: "leaf", 1: "leaf_rot_7"}.get(number, f"p{number}"))
    run, data = (
        shutil.copytree(ANCHOR_FREE / "interrupted-run", tmp_path / "run"),
        pydet.read_dataset(tmp_path / "data"),
    )
    with pytest.raises(pydet.InputError, match=r"pydet\.load\(\) its last\.safetensors"):
        pydet.train(pydet.YOLO(CLASSES, pretrained=False), data, out=run, resume=True)
    model = pydet.load(run / "last.safetensors")
    result = pydet.train(model, data, out=run, resume=True, workers=0)
    assert (result.scores.images, len(model.trained_on)) == (6, 16)
    assert [row["step"] for row in result.history] == [4, 8, 12]


def test_a_stored_model_does_not_know_its_pictures_and_says_so(tmp_path):
    data = pydet.read_dataset(export_shapes(tmp_path, shapes(2, (1, 1))))
    with pytest.warns(UserWarning, match="does not record what it was trained on"):
        assert pydet.evaluate(pydet.load(FOLDER / "yolo.safetensors"), data).images == 2


def test_half_a_download_is_refused_even_without_a_checksum(tmp_path):
    content = (FOLDER / "yolo.safetensors").read_bytes()
    (tmp_path / "half.safetensors").write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
    with pytest.raises(pydet.InputError, match="all zeros"):
        pydet.load(tmp_path / "half.safetensors")


def layout_of(model):
    """A digest of the tensors' names and shapes."""
    shapes = sorted((name, list(value.shape)) for name, value in model.state_dict().items())
    return hashlib.sha256(json.dumps(shapes).encode()).hexdigest()
