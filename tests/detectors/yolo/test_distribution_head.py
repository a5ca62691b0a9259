import math

import pytest
import torch
from tiny_detectors import assert_same_detections, shapes, tiny

import pydet
from pydet.detectors.yolo.decoding import DistributionHead


def test_an_edge_lies_at_the_mean_of_its_bins():
    # Four bins stand for -1, 0, 1 and 2 cells. The cell in row 0 and column 1 has its middle at (30, 5).
    shares = torch.tensor([[0, 0, 1, 0], [0.5, 0, 0, 0.5], [0, 0, 0.25, 0.75], [0, 0, 0, 1]])
    raw = torch.zeros(1, 16 + 4 + 1 + 2, 2, 2)
    raw[0, :, 0, 1] = torch.cat(
        [shares.log().flatten(), torch.zeros(4), torch.tensor([0.8, 0.25, 0.5]).logit()]
    )
    boxes, scores = DistributionHead(((1, 1),), class_count=2, bins=4).decode(raw, (20, 40))
    assert boxes[0, 1].tolist() == pytest.approx([30 - 20, 5 - 0.5 * 10, 30 + 1.75 * 20, 5 + 2 * 10])
    assert scores[0, 1].tolist() == pytest.approx([0.2, 0.4])


def test_the_last_bin_stretches_to_any_size():
    shares, t = torch.tensor([[0.0, 1, 0, 0], [0.5, 0, 0, 0.5]] * 2), torch.full((4,), math.log(1000))
    raw = torch.cat([shares.log().flatten(), t, torch.zeros(2)]).view(1, -1, 1, 1)
    boxes, _ = DistributionHead(((1, 1),), class_count=1, bins=4).decode(raw, (8, 8))
    assert boxes[0, 0].tolist() == pytest.approx([4, 4 - 8 * 999.5, 4, 4 + 8 * 999.5])


@pytest.mark.slow
def test_it_learns_objects_that_are_longer_than_its_bins_reach():
    data = [
        sample for sample in shapes(300, (1, 1)) if (sample.boxes[0, 2:] - sample.boxes[0, :2]).min() > 18
    ]
    model = tiny("yolo", bins=4, strides=(4,))  # The bins reach 2 cells each way, or 16 pixels in all.
    pydet.train(model, data[20:], epochs=15, hold_out=0, workers=0)
    assert pydet.evaluate(model, data[:20])["ap75"] > 0.3


def test_anchors_need_no_word_about_bins():
    assert [tiny("yolo", **changes).settings.bins for changes in ({}, {"anchors": 3})] == [16, 0]


@pytest.fixture(scope="module")
def trained():
    model = tiny("yolo", bins=8)
    pydet.train(model, shapes(160), epochs=20, batch=4, lr=5e-3, hold_out=0, workers=0)
    return model


@pytest.mark.slow
def test_it_learns_to_find_shapes(trained):
    assert pydet.evaluate(trained, shapes(30))["ap50"] > 0.6


@pytest.mark.slow
def test_every_form_of_the_model_finds_the_same(trained, tmp_path):
    image = shapes(1, (2, 2))[0].image
    (wanted,) = trained.predict(image, conf=0.05)
    assert len(wanted) > 0
    pydet.save(trained, tmp_path / "m.safetensors")
    pydet.export(trained, tmp_path / "m.onnx", nms=False)
    more_classes = trained.with_classes([*trained.classes, "star"])
    for model in *map(pydet.load, tmp_path.glob("m.*")), trained.optimize(), more_classes:
        assert_same_detections(model.predict(image, conf=0.05)[0], wanted)


@pytest.mark.parametrize("changes", [{"anchors": 2}, {"classic": True, "strides": (8,)}, {"bins": 2}])
def test_settings_that_cannot_go_with_it(changes):
    with pytest.raises(pydet.InputError, match="bins"):
        tiny("yolo", **{"bins": 8} | changes)
