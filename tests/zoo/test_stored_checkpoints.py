"""Checkpoints that a release wrote must open in every later one. The files in stored/ are never rewritten."""

import hashlib
import json
import shutil
from pathlib import Path

import pytest
import torch
from dataset_files import export_shapes
from PIL import Image
from tiny_detectors import shapes, tiny

import pydet
from pydet.catalogue import detector_class

FOLDER = Path(__file__).parents[1] / "stored/format-1"
RECORD = json.loads((FOLDER / "record.json").read_text())
MORE = FOLDER.with_name("format-1-more")
MORE_DETECTIONS = json.loads((MORE / "record.json").read_text())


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
    with torch.device("meta"):
        model = detector_class(kind).from_config(["a", "b"], stored["config"])
    assert layout_of(model) == stored["tensors"]


@pytest.mark.parametrize("kind", MORE_DETECTIONS)
def test_the_other_stored_models_find_what_they_found(kind):
    expected = MORE_DETECTIONS[kind]
    found = pydet.load(MORE / f"{kind}.safetensors").predict(FOLDER / "shapes.png", conf=0.02)[0][:2]
    assert found.names == expected["names"]
    points = found.boxes if found.keypoints is None else found.keypoints
    torch.testing.assert_close(points, torch.tensor(expected["points"]), rtol=0, atol=0.05)


def test_a_stored_run_goes_on_with_the_pictures_that_it_held_out(tmp_path):
    run = shutil.copytree(MORE / "interrupted-run", tmp_path / "run")
    model = tiny("sliding-window", width=2, dense=8)
    result = pydet.train(model, shapes(20, (1, 2)), out=run, resume=True, workers=0)
    assert (result.scores.images, len(model.trained_on), result.history[1]["step"]) == (2, 18, 3)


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
