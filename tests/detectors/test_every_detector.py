"""What holds for all detectors alike."""

import copy
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from tiny_detectors import SETTINGS, shapes, tiny

import pydet
from pydet import catalogue
from pydet.catalogue import detector_class
from pydet.detectors.stages import GradientStage
from pydet.transforms.augmentation import to_pixels
from pydet.zoo.checkpoints import header_of

each_kind = pytest.mark.parametrize("kind", SETTINGS)


@pytest.mark.parametrize(
    ("kind", "epochs", "least"),
    [
        ("yolo", 20, 0.7),
        ("faster-rcnn", 40, 0.6),
        ("fast-rcnn", 20, 0.5),
        ("rcnn", 5, 0.7),
        ("sliding-window", 7, 0.7),
    ],
)
@pytest.mark.slow
def test_it_learns_to_find_shapes(device, kind, epochs, least):
    model = tiny(kind).to(device)
    pydet.train(model, shapes(160), epochs=epochs, batch=4, lr=5e-3, hold_out=0, workers=0)
    assert pydet.evaluate(model, shapes(30))["ap50"] > least  # An untrained one scores about 0.


@each_kind
def test_a_checkpoint_gives_the_same_detections_without_a_network(tmp_path, monkeypatch, kind):
    model, image = tiny(kind, ["é/\n", "b"]), shapes(1, (2, 2))[0].image
    pydet.save(model, tmp_path / "new/model.safetensors")
    monkeypatch.setattr(socket, "socket", None)
    loaded = pydet.load(tmp_path / "new/model.safetensors")
    assert (type(loaded), loaded.classes, loaded.settings) == (type(model), model.classes, model.settings)
    (before,), (after,) = (some.predict(image, conf=0) for some in (model, loaded))
    assert len(before) > 0
    assert torch.equal(before.boxes, after.boxes)
    assert torch.equal(before.scores, after.scores)
    assert loaded.with_classes(["x", "y", "z"]).predict(image, conf=0)[0].classes == ("x", "y", "z")


@each_kind
def test_predicting_from_two_threads_changes_nothing(kind):
    """A new model is in training mode. The events let the first call end while the second is under way."""
    model, image = tiny(kind), shapes(1, (2, 2))[0].image
    before, (expected,) = copy.deepcopy(model.state_dict()), model.predict(image, conf=0)
    second_began, first_ended = threading.Event(), threading.Event()

    def second_images():
        second_began.set()
        first_ended.wait(5)
        yield image

    with ThreadPoolExecutor() as pool:

        def first_images():
            calls.append(pool.submit(model.predict, second_images(), conf=0))
            second_began.wait(5)
            yield image

        calls = []
        model.predict(first_images())
        first_ended.set()
        calls += [pool.submit(model.predict, image, conf=0) for _ in range(8)]
    for call in calls:
        torch.testing.assert_close(call.result()[0].scores, expected.scores)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert model.training


@pytest.mark.parametrize("kind", [kind for kind in SETTINGS if kind != "sliding-window"])
def test_a_backbone_from_scratch_learns_at_the_full_rate(kind):
    assert {stage.backbone_lr for stage in tiny(kind).stages() if isinstance(stage, GradientStage)} == {1}
    assert tiny(kind, backbone_lr=0.5).settings.backbone_lr == 0.5


@each_kind
@pytest.mark.filterwarnings("ignore:max_det")
@pytest.mark.parametrize("size", [(1, 1), (300, 2), (70, 90)])
def test_any_picture_gives_boxes_inside_it(device, kind, size):
    images = [Image.new("L", size, 90)] * 2
    for found in tiny(kind).to(device).predict(images, conf=0, max_det=5, batch=2):
        assert len(found) <= 5
        assert ((found.boxes >= 0) & (found.boxes <= found.boxes.new_tensor(size * 2))).all()


@each_kind
@pytest.mark.parametrize("objects", [0, 2])
def test_a_users_own_loop_works_with_and_without_objects_in_mixed_precision(device, kind, objects):
    model, samples = tiny(kind).to(device), shapes(2, (objects, objects))
    images = torch.stack([to_pixels(sample.image) for sample in samples]).to(device)
    with torch.autocast(device, torch.bfloat16):
        loss = sum(model.loss(images, samples).values())
    loss.backward()
    gradients = torch.cat([value.grad.flatten() for value in model.parameters() if value.grad is not None])
    assert loss > 0
    assert gradients.isfinite().all()
    assert gradients.any()
    assert type(model.train()(images)) is type(model.eval()(images))


@each_kind
@pytest.mark.parametrize("preset", ["default", "large", "paper"])
def test_every_preset_builds(kind, preset):
    with torch.device("meta"):
        model = detector_class(kind)(["a"], preset, pretrained=False)
    assert json.loads(json.dumps(header_of(model)))["detector"] == kind
    assert model.stages()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3}, "has format 3, but this version of pydet reads up to format 2"),
        ({"detector": "os.system"}, "no detector named"),
        ({"classes": ["only one"]}, "does not match its settings"),
        ({"config": SETTINGS["yolo"] | {"width": 4096, "depth": 16}}, "does not match its settings"),
        ({"config": SETTINGS["yolo"] | {"backbone": "hf-hub:some/model"}}, "not a timm model"),
        ({"config": SETTINGS["yolo"] | {"width": "wide"}}, "width must be like"),
        ({"config": None}, "not a usable checkpoint"),
    ],
)
def test_a_header_is_not_trusted(tmp_path, change, message):
    model, path = tiny("yolo"), tmp_path / "model.safetensors"
    pydet.save(model, path)
    save_file(load_file(path), tmp_path / "changed", {"pydet": json.dumps(header_of(model) | change)})
    with pytest.raises(pydet.InputError, match=f"changed: .*{message}"):
        pydet.load(tmp_path / "changed")


@pytest.mark.parametrize("damaged", [slice(-20_000, None), slice(-9, -8)])
def test_a_checkpoint_whose_tensors_are_damaged(tmp_path, damaged):
    path = tmp_path / "model.safetensors"
    pydet.save(tiny("yolo"), path)
    content = bytearray(path.read_bytes())
    content[damaged] = bytes(byte != 1 for byte in content[damaged])
    path.write_bytes(content)
    with pytest.raises(pydet.InputError, match="its tensors do not match its checksum"):
        pydet.load(path)


def test_a_checkpoint_that_was_cut_short(tmp_path):
    path = tmp_path / "model.safetensors"
    pydet.save(tiny("sliding-window"), path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(pydet.InputError, match=r"model\.safetensors: the checkpoint is damaged or truncated"):
        pydet.load(path)


def test_a_detector_of_ones_own_is_registered_from_outside(tmp_path, monkeypatch):
    class Mine(pydet.YOLO):
        kind = "mine"

    monkeypatch.setattr(catalogue, "REGISTERED", {})
    pydet.save(Mine(["a"], pretrained=False, **SETTINGS["yolo"]), path := tmp_path / "m.safetensors")
    with pytest.raises(pydet.InputError, match=r"pydet\.register"):
        pydet.load(path)
    assert pydet.register(Mine) is Mine
    assert type(pydet.load(path)) is Mine
    for wrong in type("Unnamed", (pydet.YOLO,), {}), torch.nn.Linear, "mine":
        with pytest.raises(pydet.InputError, match=r"kind of its own|subclass"):
            pydet.register(wrong)
