import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from darknet_files import bright_cells, write_cell_finder
from tiny_detectors import shapes, tiny

import pydet
from pydet.cli import main
from pydet.data.augmentation import to_pixels


def test_onnx_runtime_gives_predicts_detections(tmp_path):
    checkpoint, file = Path(__file__).parents[1] / "stored/format-1/yolo.safetensors", tmp_path / "model.onnx"
    model, images = pydet.load(checkpoint), [sample.image for sample in shapes(3, (1, 3))]
    assert main(["export", str(checkpoint), "--onnx", str(file), "--conf", "0.06"]) == 0

    session = onnxruntime.InferenceSession(file)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(model.classes)
    outputs = session.run(None, {"images": torch.stack(list(map(to_pixels, images))).numpy()})
    for found, boxes, scores, labels, count in zip(model.predict(images, conf=0.06), *outputs, strict=True):
        assert 0 < count == len(found)
        assert labels.tolist() == found.labels.tolist() + [-1] * (len(labels) - count)
        assert boxes[:count] == pytest.approx(found.boxes.numpy(), abs=1e-2)
        assert scores[:count] == pytest.approx(found.scores.numpy(), abs=1e-4)


@pytest.mark.parametrize("limit", [None, 300])
def test_no_object_is_cut_off_unless_a_limit_is_set_and_then_an_output_says_so(tmp_path, limit):
    options = ["--max-det", str(limit)] if limit else []
    assert (
        main(["export", str(write_cell_finder(tmp_path, 320)), "--onnx", str(tmp_path / "m.onnx"), *options])
        == 0
    )
    corners = [(16 * x, 16 * y) for x in range(20) for y in range(20)]
    images = np.float32([bright_cells(320, corners[:count]) for count in (400, 300, 0)])[:, None] / 255
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    boxes, _, _, counts, *cut = session.run(None, {"images": images})
    assert (boxes.shape, counts.tolist()) == ((3, limit or 400, 4), [limit or 400, 300, 0])
    assert [flags.tolist() for flags in cut] == ([[True, False, False]] if limit else [])
    assert session.run(["counts"], {"images": images[2:]})[0].tolist() == [0]


@pytest.mark.parametrize(
    ("kind", "message"), [("yolo", "only a file that ends in .onnx"), ("localizer", "only YOLO")]
)
def test_refusals_leave_the_checkpoint(tmp_path, capsys, kind, message):
    checkpoint = tmp_path / "model.safetensors"
    pydet.save(tiny(kind), checkpoint)
    assert main(["export", str(checkpoint), "--onnx", str(checkpoint)]) == 2
    assert message in capsys.readouterr().err
    assert pydet.load(checkpoint).kind == kind
