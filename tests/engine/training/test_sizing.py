"""Training fits a new model to its data and device, and keeps what the user set."""

import json
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from tiny_detectors import assert_same_detections, tiny

import pydet
from pydet.cli import main
from pydet.data.sequences import as_dataset
from pydet.data.training_set import Draw, TrainingSet
from pydet.engine.training.plan import Plan
from pydet.engine.training.sizing import affordable_pixels
from pydet.nn import backbone
from pydet.transforms.augmentation import Augmentation
from pydet.transforms.resizing import InputFormat


def dots(side, dot, count=2, objects=6, extra=()):
    """Dark square pictures with white squares along the diagonal."""
    samples = []
    for number in range(count):
        pixels = np.full((side, side, 3), number, np.uint8)
        starts = np.linspace(side / 16, side * 15 / 16 - dot, objects).astype(int)
        for start in starts:
            pixels[start : start + dot, start : start + dot] = 255
        boxes = [*([start, start, start + dot, start + dot] for start in starts.tolist()), *extra]
        samples.append(pydet.Sample(pixels, boxes, [0] * len(boxes)))
    return as_dataset(samples, ["dot"])


def new(kind="YOLO", *preset, **changes):
    return getattr(pydet, kind)(["dot"], *preset, pretrained=False, **changes)


ANCHOR_FREE = {"bins": 16}
CHEAPER = {"crop": 256, "strides": [8, 16]}


@pytest.mark.parametrize(
    ("data", "chosen"),
    [
        (dots(640, 80), {}),
        (dots(200, 6), {}),  # A larger input would show no more.
        (dots(640, 36), {"size": 640, **CHEAPER}),
        (dots(480, 12), {"size": 480, **CHEAPER}),
        (dots(640, 36, extra=[[0, 0, 500, 400]]), {"size": 640}),
        (dots(2560, 72), {"size": 640, **CHEAPER}),
        (dots(2560, 54), {"size": 640, "tile": 960, **CHEAPER}),
        (dots(2560, 8), {"size": 640, "tile": 640, **CHEAPER}),
    ],
)
def test_smaller_objects_get_a_larger_input_and_then_tiles(data, chosen):
    assert new().choose_for(data, on_gpu=False) == chosen | ANCHOR_FREE


@pytest.mark.parametrize(
    ("arguments", "changes", "chosen"),
    [
        (["YOLO"], {"size": 256}, {"tile": 512, **ANCHOR_FREE}),
        (["YOLO"], {"tile": 0}, {"size": 640, **CHEAPER, **ANCHOR_FREE}),
        (["YOLO"], {"tile": 640}, ANCHOR_FREE),
        (["YOLO"], {"tile": 640, "bins": 0}, {}),
        (["YOLO"], {"width": 32, "crop": 0}, {"size": 640}),
        (["YOLO", "small"], {}, {"tile": 640}),
        (["FasterRCNN"], {}, {"tile": 640}),
    ],
)
def test_what_the_user_sets_is_kept(arguments, changes, chosen):
    assert new(*arguments, **changes).choose_for(dots(2560, 72), on_gpu=False) == chosen


def pixels_for(data, side):
    """A budget in which the default 50 epochs can show each picture at this side."""
    return 50 * len(data) * side**2


@pytest.mark.parametrize(
    ("data", "affordable", "chosen"),
    [
        (dots(640, 80), 200, {}),
        (dots(640, 80), 420, {"size": 416}),
        (dots(640, 80), 5000, {"size": 512}),  # Its objects then have 64 pixels.
        (dots(384, 48), 5000, {"size": 384}),
        (dots(640, 36), 200, {"size": 640, **CHEAPER}),
        (dots(2560, 96), 700, {"size": 640, **CHEAPER}),
        (dots(2560, 96), 1280, {"size": 640, "tile": 1280, **CHEAPER}),
    ],
)
def test_spare_time_goes_into_detail(data, affordable, chosen):
    assert new().choose_for(data, False, pixels_for(data, affordable)) == chosen | ANCHOR_FREE


def test_spare_time_goes_into_a_larger_backbone_if_the_objects_are_large(monkeypatch):
    create, data, larger = backbone._create, dots(640, 200), "mobilenetv3_large_100.ra_in1k"
    monkeypatch.setattr(backbone, "_create", lambda name, options, _: create(name, options, False))
    model, long = pydet.YOLO(["dot"]), pixels_for(data, 500)
    assert model.choose_for(data, False, pixels_for(data, 400)) == ANCHOR_FREE
    for kept in (
        new(),
        pydet.YOLO(["dot"], size=320),
        pydet.YOLO(["dot"], width=32),
        pydet.FasterRCNN(["dot"]),
    ):
        assert "backbone" not in kept.choose_for(data, False, long)
    with monkeypatch.context() as offline:
        offline.setattr(backbone, "_create", Mock(side_effect=pydet.InputError("could not be fetched")))
        assert model.choose_for(data, False, long) == ANCHOR_FREE
    model.adopt(model.choose_for(data, False, long))
    assert model.settings.backbone == model.network.backbone.name == larger


@pytest.mark.parametrize(("longest", "bins"), [(440, 16), (460, 17), (640, 22)])
def test_the_bins_reach_the_edges_of_the_longest_object(longest, bins):
    chosen = new().choose_for(dots(640, 12, objects=120, extra=[[0, 0, longest, 30]]), on_gpu=False)
    assert (chosen["strides"], chosen["bins"]) == ([8, 16], bins)


def test_only_a_budget_of_time_on_a_cpu_can_have_time_to_spare():
    cpu, gpu = torch.device("cpu"), torch.device("cuda")
    assert affordable_pixels(Plan(minutes=20), cpu) == 2 * affordable_pixels(Plan(minutes=10), cpu) > 0
    assert affordable_pixels(Plan(), cpu) == affordable_pixels(Plan(minutes=10, epochs=5), cpu) == 0
    assert affordable_pixels(Plan(minutes=10), gpu) == 0


def test_a_gpu_gets_the_large_model_with_the_users_settings():
    model = new(batch=3)
    model.adopt(model.choose_for(dots(640, 80), on_gpu=True))
    assert (model.settings.backbone, model.settings.batch) == ("resnet50.a1_in1k", 3)
    assert model(torch.zeros(1, 3, 64, 64))[0].shape == (1, 6, 8, 8)
    assert new("YOLO", "small").choose_for(dots(640, 80), on_gpu=True) == {}


def test_the_seed_at_construction_decides_the_weights_of_a_rebuilt_network():
    def first_weights(at_construction, later):
        torch.manual_seed(at_construction)
        model = new()
        torch.manual_seed(later)
        model.adopt(ANCHOR_FREE)
        return model.network.heads[0][-1].weight

    assert torch.equal(first_weights(1, 0), first_weights(1, 5))
    assert not torch.equal(first_weights(1, 0), first_weights(2, 0))


def test_weights_that_were_loaded_frozen_or_saved_keep_their_network(tmp_path):
    loaded, frozen, data = new(), new(), dots(640, 36)
    loaded.load_state_dict(new().state_dict())
    frozen.network.backbone.requires_grad_(False)
    pydet.save(new(), tmp_path / "m.safetensors")
    for model in loaded, frozen, pydet.load(tmp_path / "m.safetensors"):
        assert model.choose_for(data, on_gpu=True) == {}


def on_module(model, hook):
    model.network.heads[2].register_forward_hook(lambda *_: hook() and None)


def on_model(model, hook):
    model.register_forward_pre_hook(lambda *_: hook() and None)


def on_weights(model, hook):
    next(model.parameters()).register_hook(lambda _: hook() and None)


def as_layer(model, hook):
    class Spy(torch.nn.Module):
        def forward(self, maps):
            return hook() and maps

    model.network.laterals[0] = torch.nn.Sequential(model.network.laterals[0], Spy())


@pytest.mark.parametrize("attach", [on_module, on_model, on_weights, as_layer])
def test_what_the_user_added_to_a_new_model_takes_part_in_its_training(attach):
    model, hook = new(batch=4), Mock()
    attach(model, hook)
    pydet.train(model, dots(384, 16), epochs=1, hold_out=0, workers=0, out=None, quiet=True)
    assert hook.called
    assert (model.settings.size, model.settings.crop) == (384, 256)


def test_a_resumed_choice_does_not_discard_hooks():
    model = new()
    on_module(model, Mock())
    with pytest.raises(pydet.InputError, match="on_start"):
        model.adopt(ANCHOR_FREE)


@pytest.fixture
def for_small_objects(tmp_path):
    model = new()
    model.adopt({"size": 640, **CHEAPER, **ANCHOR_FREE})
    pydet.save(model, tmp_path / "small.safetensors")
    return model.eval(), pydet.load(tmp_path / "small.safetensors")


def test_fine_tuning_on_longer_objects_adds_bins_and_stops_cropping(for_small_objects):
    image = torch.rand(1, 3, 64, 64)
    for model in for_small_objects:
        assert model.choose_for(dots(640, 36), on_gpu=False) == {}
        boxes, scores = model.candidates(image)
        model.adopt(model.choose_for(dots(640, 36, extra=[[0, 0, 640, 400]]), on_gpu=True))
        assert (model.settings.bins, model.settings.crop) == (22, 0)
        torch.testing.assert_close(model.candidates(image)[0], boxes, rtol=0, atol=0.1)
        torch.testing.assert_close(model.candidates(image)[1], scores)
        assert model.with_classes(["dot", "dash"]).settings.bins == 22


def test_fine_tuning_keeps_the_bins_and_crop_that_the_user_gave(for_small_objects):
    model = for_small_objects[1].with_settings({"bins": 16, "crop": 128})
    assert model.choose_for(dots(640, 500, objects=1), on_gpu=False) == {}


def test_the_choice_is_printed_stored_and_resumed_to_the_same_weights(tmp_path, capsys):
    class Interruption(pydet.Callback):
        def on_step(self, state):
            if state.step == 3:
                raise KeyboardInterrupt

    def trained(out, **options):
        torch.manual_seed(0)
        model = new(batch=4)
        pydet.train(
            model, dots(384, 16, count=3), epochs=2, hold_out=0, workers=0, out=tmp_path / out, **options
        )
        return model

    whole = trained("whole")
    assert "size 384, crop 256, strides [8, 16], bins 16" in " ".join("".join(capsys.readouterr()).split())
    assert pydet.load(tmp_path / "whole/best.safetensors").settings == whole.settings
    with pytest.raises(KeyboardInterrupt):
        trained("parts", callbacks=[Interruption()])
    torch.testing.assert_close(trained("parts", resume=True).state_dict(), whole.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("kind", ["yolo", "faster-rcnn"])
@pytest.mark.slow
def test_predict_val_and_export_follow_a_model_that_was_trained_on_tiles(tmp_path, kind):
    data, model = dots(200, 10), tiny(kind, ["dot"])
    result = pydet.train(model, data, dots(201, 10), epochs=1, workers=0, out=tmp_path)
    assert (model.tile, result.history[-1]["epoch"]) == (64, pytest.approx(1, abs=0.2))
    assert result.history[-1]["step"] >= 2 * (200 / 64) ** 2 / model.settings.batch
    loaded, image = pydet.load(tmp_path / "best.safetensors"), data[0].image
    tiled = loaded.predict(image, conf=0.002, tile=64)[0]
    assert_same_detections(loaded.predict(image, conf=0.002)[0], tiled)
    assert len(loaded.predict(image, conf=0.002, tile=0)[0]) < len(tiled)
    assert loaded.optimize().tile == 64
    if kind == "yolo":
        pydet.export(loaded, tmp_path / "m.onnx", nms=False)
        assert len(pydet.load(tmp_path / "m.onnx").predict(image, conf=0.002)[0]) == pytest.approx(
            len(tiled), abs=3
        )


def test_the_command_takes_a_tile(tmp_path):
    pydet.write_dataset(dots(200, 10), tmp_path / "data", format="coco")
    model = ["--scratch", "--backbone", "test_resnet", "--size", "64", "--tile", "96"]
    assert (
        main(
            ["train", "yolo", str(tmp_path / "data"), *model, "--epochs", "1", "--out", str(tmp_path / "run")]
        )
        == 0
    )
    assert json.loads((tmp_path / "run/run.json").read_text())["model"]["config"]["tile"] == 96


def test_objects_that_the_model_cannot_see_are_never_a_silent_success():
    with pytest.raises(pydet.InputError, match=r"could learn nothing.*0\.3 pixels"):
        pydet.train(tiny("yolo", ["dot"], tile=0), dots(1280, 6), epochs=1)
    with pytest.warns(UserWarning, match=r"will learn little.*3\.0 pixels"):
        pydet.train(tiny("yolo", ["dot"], tile=0), dots(128, 6), epochs=1, workers=0)


@pytest.mark.parametrize(
    ("options", "side", "dot"),
    [({"crop": 64}, 64, 10), ({"tile": 128}, 256, 40), ({"tile": 256, "crop": 96}, 96, 20)],
)
@pytest.mark.parametrize("mosaic", [0, 1])
def test_crops_and_tiles_keep_the_scale_and_mostly_show_an_object(options, side, dot, mosaic):
    examples = Augmentation(InputFormat((256, 256)), zoom=1, stretch=1, mosaic=mosaic, **options)
    data, seen = TrainingSet(dots(512, 20, objects=2)), 0
    for seed in range(20):
        (example,) = examples(data, Draw(0, np.random.default_rng(seed), 0))
        assert example.image.shape == (3, side, side)
        seen += len(example.boxes) > 0
        assert ((example.boxes[:, 2:] - example.boxes[:, :2]) < dot + 2).all()
        for x1, y1, x2, y2 in example.boxes.round().int().tolist():
            assert (example.image[:, y1 + 2 : y2 - 2, x1 + 2 : x2 - 2] == 255).all()
        is_labelled = torch.zeros(side, side, dtype=torch.bool)
        for x1, y1, x2, y2 in example.boxes.round().int().tolist():
            is_labelled[y1:y2, x1:x2] = True
        assert ((example.image[0] > 200) & ~is_labelled).sum() <= 2 * dot
    assert seen >= 14


def test_an_object_that_is_large_for_a_tile_is_seen_in_the_whole_picture():
    examples = Augmentation(InputFormat((64, 64)), zoom=1, stretch=1, flip=0, tile=128)
    data = TrainingSet(dots(512, 256, objects=1))
    boxes = [examples(data, Draw(0, np.random.default_rng(seed), 0))[0].boxes.tolist() for seed in range(10)]
    assert boxes.count([[4, 4, 36, 36]]) >= 6
