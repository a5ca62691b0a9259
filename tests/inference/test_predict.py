import math

import numpy as np
import pytest
import torch
from darknet_files import (
    bright_cells,
    conv,
    head,
    net,
    red_and_blue,
    red_square,
    write_cell_finder,
    write_model,
    write_red_finder,
)
from PIL import Image

import pydet

SQUARE = [[64, 16, 96, 32]]


@pytest.fixture
def finder(tmp_path):
    return pydet.load(write_red_finder(tmp_path))


def test_boxes_are_in_the_pixels_of_the_original(finder):
    (found,) = finder.predict(red_square())
    assert (found.boxes.tolist(), found.names, found.labels.tolist()) == (SQUARE, ["red"], [0])
    assert found.scores.item() == pytest.approx(1 / (1 + math.exp(-10)))


@pytest.mark.parametrize("batch", [1, 2, 9])
def test_every_kind_of_source_in_order(finder, tmp_path, batch):
    pixels, path = red_square(), tmp_path / "square.png"
    Image.fromarray(pixels).save(path)
    tensor = torch.from_numpy(pixels).permute(2, 0, 1)
    sources = [path, np.zeros((5, 9)), str(path), Image.fromarray(pixels), tensor / 255]
    found = finder.predict(iter(sources), batch=batch)
    assert [each.boxes.tolist() for each in found] == [SQUARE, [], SQUARE, SQUARE, SQUARE]


def test_a_stacked_batch_and_an_empty_one(finder):
    assert [found.boxes.tolist() for found in finder.predict(np.stack([red_square()] * 3))] == [SQUARE] * 3
    assert finder.predict([]) == []


def test_a_box_keeps_every_class_that_passes(finder):
    pixels = red_and_blue()
    (found,) = finder.predict(pixels)
    assert (found.names, found.boxes.tolist()) == (["red", "blue"], SQUARE * 2)
    assert finder.predict(pixels, conf=0.9)[0].names == ["red"]
    with pytest.warns(UserWarning, match="max_det is 1, so some"):
        assert finder.predict(pixels, max_det=1)[0].names == ["red"]
    assert len(finder.predict(pixels, max_det=10**12)[0]) == 2


@pytest.mark.filterwarnings("error")
def test_every_object_is_found_unless_a_limit_is_set(tmp_path):
    model = pydet.load(write_cell_finder(tmp_path, 320))
    pixels = bright_cells(320, [(16 * x, 16 * y) for x in range(20) for y in range(20)])
    assert [len(model.predict(pixels, max_det=limit)[0]) for limit in (None, 400)] == [400, 400]


def test_selecting_by_comparing_the_list_of_names_is_refused(finder):
    (found,) = finder.predict(red_square())
    with pytest.raises(TypeError, match=r"for name in found\.names"):
        found[found.names == "red"]
    assert len(found[[name == "red" for name in found.names]]) == 1


def test_overlapping_boxes_of_a_class_are_suppressed(tmp_path):
    cfg = write_red_finder(tmp_path)
    cfg.write_text(cfg.read_text().replace("anchors=8,8", "anchors=24,8"))
    pixels = red_square()
    pixels[16:32, 32:64, 0] = 255  # The next cell too: the two boxes have IoU 0.5.
    model = pydet.load(cfg)
    assert [len(model.predict(pixels, iou=iou)[0]) for iou in (0.45, 0.55)] == [1, 2]


def test_another_size_has_another_grid(finder):
    (found,) = finder.predict(red_square(), size=(32, 64))
    assert found.boxes.tolist() == [[64, 16, 80, 32], [80, 16, 96, 32]]


def test_letterboxing_and_boxes_in_its_margins(tmp_path):
    model = pydet.load(write_red_finder(tmp_path, letter_box=1))
    pixels = np.zeros((64, 128, 3), np.uint8)
    pixels[32:, 96:, 2] = 255
    assert model.predict(pixels)[0].boxes.tolist() == [[96, 32, 128, 64]]
    # The grey margins score sigmoid(-10), above this threshold, but are not in the picture.
    assert len(model.predict(pixels, conf=1e-6)[0]) == 1


def test_a_grey_model_takes_colour_pictures(tmp_path):
    model = pydet.load(write_model(tmp_path, net(channels=1), conv(4, 3, stride=2), head()))
    picture = Image.fromarray(red_square())
    colour, grey = model.predict([picture, picture.convert("L")], conf=0)
    assert len(colour) > 0
    assert torch.equal(colour.boxes, grey.boxes)


def test_predict_evaluates_and_restores_each_modules_mode(tmp_path):
    model = pydet.load(write_model(tmp_path, net(), conv(4, 3), conv(4), head()))
    (expected,) = model.predict(red_square(), conf=0)
    model.train().network.layers[0].norm.eval()
    modes = [module.training for module in model.modules()]
    assert torch.equal(model.predict(red_square(), conf=0)[0].scores, expected.scores)
    with pytest.raises(pydet.InputError):
        model.predict(tmp_path / "absent.jpg")
    assert [module.training for module in model.modules()] == modes


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_results_are_ordinary_tensors_at_any_precision(finder, dtype):
    (found,) = finder.to(dtype).predict(red_square())
    assert found.boxes.tolist() == SQUARE
    assert not any(part.is_inference() or part.requires_grad for part in (found.boxes, found.scores))


@pytest.mark.parametrize(
    "setting",
    [{"conf": 25}, {"iou": math.nan}, {"max_det": -1}, {"batch": 0}, {"size": 30}, {"size": 80_000}],
)
def test_a_bad_setting_is_named(finder, setting):
    ((name, value),) = setting.items()
    with pytest.raises(pydet.InputError, match=f"^{name} must be .* got {value}$"):
        finder.predict(red_square(), **setting)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"conf": {}}, ["red", "blue"]),
        ({"conf": {"blue": 0.9}}, ["red"]),
        ({"conf": {"Red": 1, "blue": 0.87}}, ["blue"]),
        ({"conf": {"red": 1}, "agnostic": True, "max_det": 1}, ["blue"]),
        ({"conf": {"blue": 0.9}, "classes": ["blue"]}, []),
    ],
)
@pytest.mark.filterwarnings("error::UserWarning")
def test_a_class_may_have_its_own_threshold_which_comes_before_the_other_limits(finder, options, names):
    assert finder.predict(red_and_blue(), **options)[0].names == names


def test_a_low_threshold_for_one_class_is_not_for_the_others(finder):
    assert finder.predict(red_square(), conf={"blue": 0})[0].names == ["red"] + ["blue"] * 16


@pytest.mark.parametrize(("conf", "cause"), [({"green": 0.5}, "no class 'green'"), ({"red": 30}, "got 30")])
def test_a_bad_threshold_of_a_class_is_named(finder, conf, cause):
    with pytest.raises(pydet.InputError, match=cause):
        finder.predict(red_square(), conf=conf)
