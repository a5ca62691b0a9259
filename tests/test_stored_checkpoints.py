"""Checkpoints that a release wrote must open in every later one. The files in stored/ are never rewritten."""

import hashlib
import json
from pathlib import Path

import pytest
import torch
from PIL import Image

import pydet
from pydet.detectors.catalogue import detector_class

FOLDER = Path(__file__).parent / "stored/format-1"
RECORD = json.loads((FOLDER / "record.json").read_text())


@pytest.mark.parametrize("kind", RECORD["detections"])
def test_a_stored_model_finds_what_it_found(kind):
    expected = RECORD["detections"][kind]
    found = pydet.load(FOLDER / f"{kind}.safetensors").predict(Image.open(FOLDER / "shapes.png"), max_det=2)[
        0
    ]
    assert found.names == expected["names"]
    torch.testing.assert_close(found.boxes, torch.tensor(expected["boxes"]), rtol=0, atol=0.05)


@pytest.mark.parametrize("kind", RECORD["layouts"])
def test_stored_settings_still_give_the_same_tensors(kind):
    """The default presets, whose weights are too large to keep here."""
    stored = RECORD["layouts"][kind]
    with torch.device("meta"):
        model = detector_class(kind).from_config(["a", "b"], stored["config"])
    assert layout_of(model) == stored["tensors"]


def layout_of(model):
    """A digest of the tensors' names and shapes."""
    shapes = sorted((name, list(value.shape)) for name, value in model.state_dict().items())
    return hashlib.sha256(json.dumps(shapes).encode()).hexdigest()
