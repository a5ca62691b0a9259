"""Tiny networks with random weights, against transformers' own processing. Nothing is downloaded."""

import json
import shutil
import sys

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_transformers import FAMILIES, NAMES, detr, hf, write_model

import pydet
from pydet.cli import main
from pydet.errors import MissingExtraError
from pydet.media.sources import read_pixels
from pydet.zoo import checkpoints, hugging_face


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)


@pytest.fixture
def folder(tmp_path):
    write_model(tmp_path / "model", "detr")
    return tmp_path / "model"


def noise(width, height):
    return Image.fromarray(np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8))


@pytest.mark.parametrize("family", FAMILIES)
def test_it_finds_what_transformers_finds(family, tmp_path):
    network, processor = write_model(tmp_path, family)
    model, pictures = pydet.load(tmp_path), [noise(150, 110), noise(150, 110), noise(41, 96)]
    assert model.classes == ("cat", "dog", "bird")
    assert model.trained_on is None
    if family == "rf-detr":  # Its processor would resize without rounding to bytes.
        pictures = [picture.resize((64, 64)) for picture in pictures]

    for picture, found in zip(pictures, model.predict(pictures, conf=0, batch=2), strict=True):
        with torch.no_grad():
            outputs = network(**processor(images=picture, return_tensors="pt"))
        # A network that is trained on padded pictures gives boxes as shares of the padded square.
        extent = (max(picture.size),) * 2 if family == "padded" else picture.size[::-1]
        (theirs,) = processor.post_process_object_detection(outputs, threshold=0, target_sizes=[extent])
        boxes = theirs["boxes"].clamp(min=0).minimum(torch.tensor(picture.size * 2))
        names = [NAMES[label] for label in theirs["labels"].tolist()]
        order = theirs["scores"].argsort(descending=True, stable=True).tolist()
        kept = [at for at in order if names[at] != "N/A" and (boxes[at, 2:] > boxes[at, :2]).all()]
        if outputs.logits.shape[2] == len(NAMES):  # A query can score two ids of one name, which count once.
            queries = [(names[at], *theirs["boxes"][at].tolist()) for at in kept]
            kept = [kept[queries.index(query)] for query in dict.fromkeys(queries)]
        assert kept
        if family in ("rt-detr", "d-fine", "rf-detr"):  # Their processors keep only the best.
            found = found[: len(kept)]
        assert found.names == [names[at] for at in kept]
        torch.testing.assert_close(found.scores, theirs["scores"][kept], atol=1e-4, rtol=0)
        torch.testing.assert_close(found.boxes, boxes[kept], atol=0.6 if family == "padded" else 0.02, rtol=0)


@pytest.mark.parametrize(("winner", "names"), [(3, set()), (4, {"cat"}), (5, {"bird"})])
def test_placeholders_are_dropped_and_repeated_names_joined(winner, names, folder):
    model = pydet.load(folder)
    model.network.class_labels_classifier.bias.data[winner] = 50
    assert set(model.predict(noise(60, 40))[0].names) == names


def test_cocos_ids_that_have_no_labels_are_no_classes():
    unused = hugging_face._NEVER_LABELLED_IN_COCO
    config, processor = detr()
    for names, classes in (
        ({1: "person"} | unused, ("person",)),
        ({1: "person", 26: "hat"}, ("person", "hat")),
    ):
        config.id2label = dict.fromkeys(range(91), "N/A") | names
        assert hugging_face.from_transformers(hf.DetrForObjectDetection(config), processor).classes == classes


def test_only_an_iou_that_is_passed_removes_boxes(folder):
    model, picture = pydet.load(folder), noise(60, 40)
    model.network.bbox_predictor.layers[-1].weight.data.zero_()  # All queries give one box.
    model.network.class_labels_classifier.bias.data[1] = 50
    for form in model, model.optimize():
        assert [len(form.predict(picture, iou=iou)[0]) for iou in (None, 0.45, 0.9)] == [12, 1, 1]
    sample = pydet.Sample(picture, model.predict(picture)[0].boxes[:1] + torch.tensor([[0], [0.1]]), [0, 0])
    assert [pydet.evaluate(model, [sample], iou=iou)["ar100"] for iou in (None, 0.45)] == [1, 0.5]


def test_more_than_100_objects_are_found():
    config, processor = FAMILIES["conditional"]()
    config.num_queries, config.id2label = 150, {0: "nut"}
    model = hugging_face.from_transformers(hf.AutoModelForObjectDetection.from_config(config), processor)
    assert len(model.predict(noise(60, 40), conf=0)[0]) == 150


def test_conf_and_max_det(folder):
    model, images = pydet.load(folder), torch.rand(1, 3, 64, 64)
    (everything,) = model.detect(images, conf=0, iou=1, max_det=100)
    assert len(everything) > 2
    assert torch.equal(model.detect(images, conf=0, iou=1, max_det=2)[0].boxes, everything.boxes[:2])
    assert len(model.detect(images, conf=everything.scores[0].item(), iou=1, max_det=100)[0]) == 0


@pytest.mark.parametrize(
    ("family", "size", "expected"),
    [
        ("detr", None, (80, 64)),
        ("detr", 128, (160, 128)),
        ("detr", (40, 70), (70, 40)),
        ("rt-detr", 128, (128, 128)),
        ("padded", 50, (50, 40)),
    ],
)
def test_other_sizes(family, size, expected, tmp_path):
    write_model(tmp_path, family)
    model = pydet.load(tmp_path)
    assert model.format_at(size).place((100, 80)).size == expected
    assert model.format_at(size).fit(read_pixels(noise(100, 80)))[1].size == expected


def test_sizes_that_do_not_work_are_explained(tmp_path):
    write_model(tmp_path / "rt", "rt-detr")
    with pytest.raises(pydet.InputError, match="multiple of 32"):
        pydet.load(tmp_path / "rt").predict(noise(50, 50), size=70)
    write_model(tmp_path / "yolos", "yolos")
    with pytest.raises(pydet.InputError, match="cannot resize a picture of 900 x 2"):
        pydet.load(tmp_path / "yolos").predict(noise(900, 2))


def test_tiles_and_an_optimized_copy(folder):
    model, picture = pydet.load(folder), noise(150, 110)
    (whole,) = model.predict(picture, conf=0)
    assert len(model.predict(picture, conf=0, tile=64)[0]) > 0
    torch.testing.assert_close(model.optimize().predict(picture, conf=0)[0].boxes, whole.boxes)


def test_the_command_prints_only_its_result(folder, tmp_path, capfd):
    noise(60, 40).save(tmp_path / "a.png")
    level, has_bars = hf.logging.get_verbosity(), hf.logging.is_progress_bar_enabled()
    capfd.readouterr()
    assert main(["predict", str(folder), str(tmp_path / "a.png"), "--json", "--conf", "0"]) == 0
    out, err = capfd.readouterr()
    assert json.loads(out)["detections"]
    assert not err
    assert (hf.logging.get_verbosity(), hf.logging.is_progress_bar_enabled()) == (level, has_bars)


def test_it_takes_no_names_file(folder):
    with pytest.raises(pydet.InputError, match="has its own class names"):
        pydet.load(folder, names="other.names")


def test_pickled_weights_are_not_read(folder):
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with pytest.raises(pydet.InputError, match=r"model\.safetensors"):
        pydet.load(folder)


def test_a_models_own_code_is_not_run(folder):
    (folder / "own.py").write_text("raise SystemExit")
    (folder / "config.json").write_text(
        json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.C"}})
    )
    with pytest.raises(pydet.InputError, match="custom code"):
        pydet.load(folder)


def test_incomplete_models_and_other_tasks_are_refused(folder):
    weights = folder / "model.safetensors"
    save_file(
        {name: value.clone() for name, value in load_file(weights).items() if "class" not in name}, weights
    )
    with pytest.raises(pydet.InputError, match="its weights lack 2 tensors"):
        pydet.load(folder)
    weights.write_bytes(b"cut short")
    with pytest.raises(pydet.InputError, match="cannot be read"):
        pydet.load(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": "detr", "num_queries": "many"}))
    with pytest.raises(pydet.InputError, match=r"cannot be read.*num_queries"):
        pydet.load(folder)
    shutil.rmtree(folder)
    hf.ResNetConfig().save_pretrained(folder)
    with pytest.raises(pydet.InputError, match="resnet model, which is not an object detector"):
        pydet.load(folder)


def test_without_the_extra_the_error_names_it(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(MissingExtraError, match=r'pip install ".\[transformers\]"'):
        pydet.load("owner/name")


@pytest.mark.parametrize("path", ["runs/best", "absent/best.safetensors", "absent/a/b", "../absent"])
def test_a_mistyped_path_is_not_sent_to_the_hub(path, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(checkpoints, "load_hugging_face", pytest.fail)
    (tmp_path / "runs").mkdir()
    with pytest.raises(FileNotFoundError):
        pydet.load(path)
