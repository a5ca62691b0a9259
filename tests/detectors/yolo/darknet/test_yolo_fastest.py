"""A published model on real photographs, against results stored from OpenCV."""

import json

import numpy as np
import pytest
import torch

import pydet


@pytest.fixture
def cfg(data_dir):
    return data_dir / "yolo_fastest" / "yolo-fastest-1.1.cfg"


@pytest.mark.parametrize("recording", [False, True])
def test_raw_outputs(cfg, recording):
    stored = np.load(cfg.with_suffix(".opencv_dog_raw.npz"))
    with torch.set_grad_enabled(recording):
        outputs = pydet.load(cfg)(torch.from_numpy(stored["input_rgb_u8"]) / 255)
    expected = [torch.from_numpy(stored[name]) for name in ("conv_120", "conv_129")]
    torch.testing.assert_close(outputs, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("photo", ["dog.jpg", "horses.jpg", "person.jpg"])
def test_detections(cfg, photo):
    stored = json.loads(cfg.with_suffix(".opencv_reference.json").read_text())["photos"][photo]
    expected = [detection for detection in stored["detections"] if detection["score"] > 0.5]
    (found,) = pydet.load(cfg).predict(cfg.parent / "photos" / photo, conf=0.5)

    assert found.names == [detection["name"] for detection in expected]
    assert found.scores.tolist() == pytest.approx([detection["score"] for detection in expected], abs=0.02)
    corners = [[x, y, x + w, y + h] for x, y, w, h in (detection["xywh"] for detection in expected)]
    np.testing.assert_allclose(found.boxes, np.clip(corners, 0, stored["size"] * 2), atol=3)
