import math

import pytest
import torch
from PIL import Image
from tiny_detectors import CLASSES, assert_same_detections, assert_same_weights, shapes
from torch.testing import assert_close

import pydet
from pydet.cli import main
from pydet.detectors.yolo.yolox.model import YOLOX
from pydet.engine.training.run import Run


def tiny(**changes):
    torch.manual_seed(0)
    return YOLOX(CLASSES, width=4, size=64, **changes)


@pytest.fixture
def nano(data_dir):
    return data_dir / "yolox_nano/yolox_nano.pth"


def test_a_box_is_the_cell_plus_t_with_a_size_of_exp_t_cells():
    raw = torch.zeros(1, 8, 4, 4)
    raw[0, :4, 1, 2] = torch.tensor([1.5, -0.25, math.log(3), 0])
    boxes, scores = tiny().heads[1].decode(raw, (64, 64))
    assert_close(boxes[0, 6], torch.tensor([56.0 - 24, 12 - 8, 56 + 24, 12 + 8]))
    assert (scores == 0.25).all()


def test_a_class_of_coco_keeps_its_scores_beside_a_new_one(nano):
    images = torch.rand(1, 3, 64, 64)
    with pytest.warns(UserWarning, match="loses these classes"):
        tuned = pydet.load(nano, classes=["raccoon", "Dog"])
    assert_close(tuned.candidates(images)[1][..., 1], pydet.load(nano).candidates(images)[1][..., 16])


def test_the_class_layers_learn_fastest_and_the_backbone_slowest():
    (stage,) = tiny(backbone_lr=0.5, class_lr=7).stages()
    layers = "backbone.2.0.0.conv", "heads.1.box", "heads.1.class_branch.0.0.conv", "heads.1.classes"
    assert [stage.rate_of(f"network.{layer}.weight") for layer in layers] == [0.5, 1, 1, 7]


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    data, options = shapes(8, (1, 2)), {"epochs": 2, "hold_out": 0, "workers": 0}
    pydet.train(whole := tiny(), data, **options)
    save = Run._save

    def save_and_stop(*given):
        save(*given)
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "_save", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        pydet.train(tiny(), data, out=tmp_path, **options)
    monkeypatch.undo()
    pydet.train(resumed := tiny(), data, out=tmp_path, resume=True, **options)
    assert_same_weights(resumed, whole)
    assert not torch.equal(whole.network.heads[0].box.weight, tiny().network.heads[0].box.weight)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the model loses")
def test_the_command_fine_tunes_it_and_every_form_of_the_result_agrees(nano, tmp_path):
    pydet.write_dataset(shapes(40, (1, 2)), tmp_path / "data", "coco")
    options = ["--size", "96", "--epochs", "8", "--workers", "0", "--out", str(tmp_path / "run")]
    assert main(["train", "yolo", str(tmp_path / "data"), "--from", str(nano), *options]) == 0
    model, unseen = pydet.load(tmp_path / "run/best.safetensors"), shapes(20, (1, 2))
    assert pydet.evaluate(model, unseen)["ap50"] > 0.6

    pydet.export(model, tmp_path / "model.onnx")
    picture = unseen[0].image.crop((0, 0, 64, 56))
    (wanted,) = model.predict(picture)
    assert len(wanted) > 0
    for other in model.optimize(), pydet.load(tmp_path / "model.onnx"):
        assert_same_detections(other.predict(picture)[0], wanted)


@pytest.mark.slow
def test_tiles_find_what_the_whole_picture_is_too_large_for(nano, data_dir):
    scene = Image.new("RGB", (5000, 700), "grey")
    scene.paste(Image.open(data_dir / "yolo_fastest/photos/dog.jpg").resize((384, 288)), (2000, 200))
    model = pydet.load(nano)
    assert "dog" not in model.predict(scene)[0].names
    assert "dog" in model.predict(scene, tile=700)[0].names


@pytest.mark.parametrize(
    ("objects", "given", "lr"), [(4, 0, 1e-4), (400, 0, 3e-4), (9000, 0, 1e-3), (4, 0.5, 0.5)]
)
def test_more_objects_get_a_higher_learning_rate(objects, given, lr):
    model = tiny(lr=given)
    model.adapt_to([pydet.Sample.of("a.png", {"boxes": [[0, 0, 9, 9]] * objects, "labels": [0] * objects})])
    assert model.stages()[0].lr == pytest.approx(lr)
