"""Training fits a new model's input to its data, keeps what the user set, and changes no layer."""

import json
from unittest import mock
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from tiny_detectors import assert_same_detections, tiny

import pydet
from pydet.cli import main
from pydet.data.measurements import measure
from pydet.data.sequences import as_dataset
from pydet.data.training_set import TrainingSet
from pydet.engine.training.plan import Plan
from pydet.engine.training.sizing import Input, advice_on_the_network, affordable_side, choose_input
from pydet.transforms.augmentation import Augmentation, Draw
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


def choice(model, data, on_gpu=False, affordable=0):
    """The settings that would change, without the size of the pictures."""
    start = Input(model.input_format, getattr(model.settings, "crop", 0), model.tile)
    chosen = choose_input(measure(data), start, model.open_settings - {"picture_size"}, on_gpu, affordable)
    return {name: value for name, value in chosen.items() if value != getattr(model.settings, name)}


def boxes_in(size, *kinds):
    """Two pictures with so many objects of each class, given as (count, width, height)."""
    boxes = [[0, 0, width, height] for count, width, height in kinds for _ in range(count)]
    labels = [label for label, (count, _, _) in enumerate(kinds) for _ in range(count)]
    return [pydet.Sample("never opened", boxes, labels, size=size)] * 2


@pytest.mark.parametrize(
    ("data", "chosen"),
    [
        (dots(640, 80), {}),
        (dots(200, 6), {}),  # A larger input would show no more.
        (dots(640, 36), {"size": 640, "crop": 256}),
        (dots(480, 12), {"size": 480, "crop": 256}),
        (dots(640, 36, extra=[[0, 0, 500, 400]]), {"size": 640}),
        (dots(2560, 72), {"size": 640, "crop": 256}),
        (dots(2560, 54), {"size": 640, "tile": 960, "crop": 256}),
        (dots(2560, 8), {"size": 640, "tile": 640, "crop": 256}),
    ],
)
def test_smaller_objects_get_a_larger_input_and_then_tiles(data, chosen):
    assert choice(new(), data) == chosen


@pytest.mark.parametrize(
    ("data", "chosen"),
    [
        (boxes_in((640, 640), (120, 16, 16), (1, 560, 560)), {"size": 640}),  # No crop cuts the rare class.
        (boxes_in((640, 640), (120, 100, 100), (1, 16, 16)), {"size": 480}),
        (boxes_in((4000, 4000), (120, 500, 500), (1, 30, 30)), {"size": 640, "tile": 1600}),
        (boxes_in((640, 640), (9, 400, 12)), {"size": 640}),
        (boxes_in((400, 8000), (30, 60, 60)), {"size": 640, "crop": 256, "tile": 3200}),
        (boxes_in((8000, 400), (30, 60, 60)), {"size": 640, "crop": 256, "tile": 3200}),
        (boxes_in((640, 640), (120, 100, 100), (1, 60, 30)), {}),
    ],
)
def test_every_class_and_both_sides_count(data, chosen):
    assert choice(new(), data) == chosen


def test_a_rare_class_is_measured_in_a_large_dataset():
    data = boxes_in((640, 640), (1000, 100, 100)) * 100 + boxes_in((640, 640), (0, 0, 0), (1, 9, 9))[:1]
    measured = measure(data)
    assert (len(measured.pictures) < 30, measured.labels.unique().tolist()) == (True, [0, 1])


@pytest.mark.parametrize(
    ("arguments", "changes", "chosen"),
    [
        (["YOLO"], {"size": 256}, {"tile": 512}),
        (["YOLO"], {"tile": 0}, {"size": 640, "crop": 256}),
        (["YOLO"], {"tile": 640}, {}),
        (["YOLO"], {"width": 32, "crop": 0}, {"size": 640}),
        (["YOLO", "small"], {}, {"tile": 640}),
        (["FasterRCNN"], {}, {"tile": 640}),
    ],
)
def test_what_the_user_sets_is_kept(arguments, changes, chosen):
    assert choice(new(*arguments, **changes), dots(2560, 72)) == chosen


@pytest.mark.parametrize(
    ("data", "affordable", "chosen"),
    [
        (dots(640, 80), 200, {}),
        (dots(640, 80), 420, {"size": 416}),
        (dots(640, 80), 5000, {"size": 512}),  # Its objects then have 64 pixels.
        (dots(384, 48), 5000, {"size": 384}),
        (dots(640, 36), 200, {"size": 640, "crop": 256}),
        (dots(2560, 96), 700, {"size": 640, "crop": 256}),
        (dots(2560, 96), 1280, {"size": 640, "tile": 1280, "crop": 256}),
    ],
)
def test_spare_time_goes_into_detail(data, affordable, chosen):
    assert choice(new(), data, affordable=affordable) == chosen


def test_only_a_budget_of_time_on_a_cpu_can_have_time_to_spare():
    cpu, gpu = torch.device("cpu"), torch.device("cuda")
    assert affordable_side(Plan(minutes=40), cpu, 9) == 2 * affordable_side(Plan(minutes=10), cpu, 9) > 0
    assert affordable_side(Plan(), cpu, 9) == affordable_side(Plan(minutes=10, epochs=5), cpu, 9) == 0
    assert affordable_side(Plan(minutes=10), gpu, 9) == 0


def test_a_larger_network_is_only_suggested():
    assert choice(new(), dots(2560, 72), on_gpu=True) == {"size": 1280}
    assert "--preset large" in advice_on_the_network(new(), True, 0)
    assert "--backbone" in advice_on_the_network(new(), False, 500)
    assert advice_on_the_network(new(), False, 400) is advice_on_the_network(tiny("yolo"), True, 500) is None


def test_training_keeps_the_network_that_it_was_given():
    model, hook = new(batch=4), Mock(return_value=None)
    model.network.heads[2].register_forward_hook(hook)
    before = list(model.parameters())
    pydet.train(model, dots(384, 16), epochs=1, hold_out=0, workers=0, quiet=True)
    assert (model.settings.size, model.settings.crop, hook.called) == (384, 256, True)
    assert list(map(id, model.parameters())) == list(map(id, before))
    new().load_state_dict(model.state_dict())


def test_fine_tuning_changes_only_crops_that_would_cut_the_objects(tmp_path):
    model, long = new(), dots(640, 36, extra=[[0, 0, 640, 400]])
    model.adopt({"size": 640, "crop": 256})
    pydet.save(model, tmp_path / "m.safetensors")
    for trained in model, pydet.load(tmp_path / "m.safetensors"):
        assert choice(trained, dots(2560, 8)) == {}
        assert choice(trained, long, on_gpu=True) == {"crop": 0}
        assert choice(trained.with_settings({"crop": 128}), long) == {}


def scattered_dots(seed, side):
    rng = np.random.default_rng(seed)
    image = Image.fromarray(rng.integers(40, 70, (side // 8, side // 8, 3), np.uint8)).resize((side, side))
    spots = rng.permutation([(x, y) for x in range(0, side - 24, 24) for y in range(0, side - 24, 24)])
    corners = spots[: len(spots) // 3] + rng.integers(12, size=(len(spots) // 3, 2))
    for x, y in corners.tolist():
        ImageDraw.Draw(image).ellipse([x, y, x + 12, y + 12], "yellow")
    return pydet.Sample(image, np.hstack([corners, corners + 12]), [0] * len(corners))


@pytest.mark.slow
def test_a_tiled_model_finds_its_objects_in_a_larger_area_and_with_more_pixels():
    model, same = tiny("yolo", ["dot"]), scattered_dots(9, 192)
    pydet.train(model, [scattered_dots(seed, 192) for seed in range(4)], epochs=25, hold_out=0, workers=0)
    finer, both = (
        pydet.Sample(one.image.resize((by * one.image.width,) * 2), by * one.boxes, one.labels)
        for one, by in [(same, 3), (scattered_dots(10, 384), 2)]
    )
    assert model.tile
    assert (
        min(pydet.evaluate(model, [one])["ap50"] for one in (same, finer, both, scattered_dots(11, 576)))
        > 0.8
    )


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
    assert "size 384, crop 256." in " ".join("".join(capsys.readouterr()).split())
    assert pydet.load(tmp_path / "whole/best.safetensors").settings == whole.settings
    with pytest.raises(KeyboardInterrupt):
        trained("parts", callbacks=[Interruption()])
    torch.testing.assert_close(trained("parts", resume=True).state_dict(), whole.state_dict(), rtol=0, atol=0)


def views_searched(model, image, **options):
    """The whole picture, and each tile."""
    views, find = [], model.find

    def counting(pictures, request):
        return find((views.append(picture) or picture for picture in pictures), request)

    with mock.patch.object(model, "find", counting):
        model.predict(image, **options)
    return len(views)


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
    assert views_searched(loaded, image, tile=0) == 1
    assert views_searched(loaded, image) == 1 + 4 * 4
    assert (loaded.optimize().tile, loaded.optimize().picture_size) == (64, 200)
    if kind == "yolo":
        pydet.export(loaded, tmp_path / "m.onnx", nms=False)
        exported = pydet.load(tmp_path / "m.onnx")
        assert views_searched(exported, image) == 1 + 4 * 4
        assert len(exported.predict(image, conf=0.002)[0]) == pytest.approx(len(tiled), abs=3)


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


def test_a_rare_class_is_placed_in_view_as_often_as_a_common_one():
    examples = Augmentation(InputFormat((256, 256)), zoom=1, stretch=1, crop=64)
    sample = pydet.Sample(
        np.zeros((256, 256, 3), np.uint8), [[0, 0, 9, 9]] * 99 + [[200, 200, 209, 209]], [0] * 99 + [1]
    )
    shown = [examples.apply([sample], np.random.default_rng(seed)).labels.tolist() for seed in range(40)]
    assert shown.count([1]) >= 10
