"""With random weights: the published ones are never fetched here."""

import re
from pathlib import Path

import pytest
import torch
from tiny_detectors import shapes

import pydet
from benchmarks.torchvision_weights import randomise, torchvision_model
from pydet.transforms.augmentation import to_pixels

PUBLISHED = "checkpoints/fasterrcnn_resnet50_fpn_coco-258fb6c6.pth"
IMAGE = shapes(1, (3, 3))[0].image.resize((150, 100))


@pytest.fixture(autouse=True)
def offline(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.hub, "get_dir", lambda: str(tmp_path))
    monkeypatch.delattr("pydet.zoo.published._download")
    monkeypatch.setattr("pydet.zoo.published.PublishedFile.matches", lambda *_: True)


def reference(slots, eps):
    torch.manual_seed(0)
    model = torchvision_model(slots, eps)
    randomise(model)
    norm = model.backbone.body.bn1  # A variance so small that epsilon matters.
    norm.running_var[0], norm.weight[0] = 1e-6, 1e-3
    model.transform.min_size, model.transform.max_size = (120,), 200
    model.rpn._post_nms_top_n["testing"], model.roi_heads.detections_per_img = 30, 1000
    return model


def assert_same_detections(ours, theirs, names):
    with torch.no_grad():
        (expected,) = theirs([to_pixels(IMAGE)])
    shown = [row for row, label in enumerate(expected["labels"]) if names[label] != "N/A"]
    (found,) = ours.with_settings({"size": 120, "proposals": 30}).predict(IMAGE, conf=0.05, iou=0.5)
    assert len(shown) > 2
    assert found.names == [names[label] for label in expected["labels"][shown]]
    torch.testing.assert_close(found.boxes, expected["boxes"][shown], rtol=0, atol=1e-2)
    torch.testing.assert_close(found.scores, expected["scores"][shown], rtol=0, atol=1e-4)


@pytest.mark.slow
def test_the_published_files_layout_by_name(tmp_path):
    from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights

    theirs = reference(91, eps=0.0)
    old_names = {
        re.sub(r"(_blocks\.\d|head\.conv)(\.0)+", r"\1", name): v for name, v in theirs.state_dict().items()
    }
    (tmp_path / PUBLISHED).parent.mkdir()
    torch.save(old_names, tmp_path / PUBLISHED)
    ours = pydet.load("fasterrcnn_resnet50_fpn")
    assert (len(ours.classes), ours.classes[11]) == (80, "stop sign")
    assert_same_detections(ours, theirs, FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"])


def test_a_model_that_was_fine_tuned_from_cocos_has_no_epsilon_either(tmp_path):
    theirs = reference(3, eps=0.0)
    torch.save(theirs.state_dict(), tmp_path / "mine.pth")
    with pytest.warns(UserWarning, match="began from COCO's weights.*norm_eps"):
        ours = pydet.load(tmp_path / "mine.pth")
    assert_same_detections(ours, theirs, ["", "1", "2"])
    # Or else thawing the norms would divide by each deviation twice.
    torch.testing.assert_close(
        ours.features.backbone.body.bn1.weight[1:], theirs.backbone.body.bn1.weight[1:]
    )


@pytest.mark.slow
def test_a_users_own_file_and_fine_tuning_on_new_classes(tmp_path):
    theirs = reference(3, eps=1e-5)
    torch.save(theirs.state_dict(), tmp_path / "mine.pth")
    (tmp_path / "names.txt").write_text("cat\ndog\n")
    ours = pydet.load(tmp_path / "mine.pth", names=tmp_path / "names.txt", norm_eps=1e-5)
    assert_same_detections(ours, theirs, ["", "cat", "dog"])

    data = shapes(1, (2, 2))
    tuned = ours.with_classes(data.classes).with_settings({"size": 64, "regions": 8, "proposals": 8})
    assert torch.equal(tuned.head.fc7.weight, theirs.roi_heads.box_head.fc7.weight)
    pydet.train(tuned, data, epochs=1, batch=1, workers=0)
    assert not torch.equal(tuned.head.fc7.weight, theirs.roi_heads.box_head.fc7.weight)


def test_other_files_are_refused_and_no_code_in_them_runs(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    for content, message in (
        (Touch(), "holds more than tensors"),
        ({"w": torch.ones(1)}, "neither a pydet checkpoint"),
    ):
        torch.save(content, tmp_path / "other.pt")
        with pytest.raises(pydet.InputError, match=message):
            pydet.load(tmp_path / "other.pt")
    assert not (tmp_path / "ran").exists()
