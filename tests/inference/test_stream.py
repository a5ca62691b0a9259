import weakref
from itertools import count, islice

import numpy as np
import pytest
import torch
from PIL import Image
from tiny_detectors import assert_same_detections, shapes, stored, tiny

import pydet
from pydet import Detections
from pydet.detectors import Detector
from pydet.transforms.resizing import InputFormat


class Fixed(Detector):
    """A cat and a dog in nearly one place, and a second dog."""

    def __init__(self):
        super().__init__(["cat", "dog"], InputFormat((32, 32)))

    def candidates(self, images):
        boxes = torch.tensor([[0.0, 0, 10, 10], [0, 0, 10, 11], [20, 20, 30, 30]])
        scores = torch.tensor([[0.9, 0], [0, 0.8], [0, 0.7]])
        return boxes.expand(len(images), -1, -1), scores.expand(len(images), -1, -1)


BLANK = np.zeros((32, 32, 3), np.uint8)


@pytest.mark.parametrize(
    ("options", "scores"),
    [
        ({}, [0.9, 0.8, 0.7]),
        ({"agnostic": True}, [0.9, 0.7]),
        ({"classes": ["Dog"]}, [0.8, 0.7]),
        ({"classes": "dog", "agnostic": True, "max_det": 2}, [0.8, 0.7]),
        ({"classes": []}, []),
    ],
)
def test_classes_and_agnostic(options, scores):
    assert Fixed().predict(BLANK, **options)[0].scores.tolist() == pytest.approx(scores)


@pytest.mark.parametrize("options", [{"classes": ["wolf"]}, {"classes": [1]}, {"every": 0}, {"tile": 8}])
def test_a_bad_option_is_refused_before_any_picture_is_read(options):
    with pytest.raises(pydet.InputError):
        Fixed().stream("missing.jpg", **options)


def test_a_box_in_the_letterboxs_padding_is_dropped():
    model = Fixed()
    model.input_format = InputFormat((32, 32), letterbox=True)
    wide, square = model.predict([np.zeros((20, 64, 3), np.uint8), BLANK], batch=2)
    assert (wide.boxes.tolist(), len(square)) == ([[40, 18, 60, 20]], 3)


def test_thousands_of_objects_all_come_out():
    corners = 0.5 * torch.cartesian_prod(torch.arange(60), torch.arange(60))
    model = Fixed()
    model.candidates = lambda _: (torch.cat([corners, corners + 0.4], dim=1)[None], torch.ones(1, 3600, 1))
    assert len(model.predict(BLANK)[0]) == 3600


def test_an_endless_source_is_read_no_further_than_needed_and_not_kept():
    made = []

    def endless():
        for _ in count():
            made.append(weakref.ref(image := BLANK.copy()))
            yield image

    stream = Fixed().stream(endless(), batch=2)
    assert made == []
    assert len(list(islice(stream, 20))) == len(made) == 20
    assert sum(image() is not None for image in made) <= 3


def test_the_callers_modes_are_its_own_between_results():
    model = tiny("yolo").train()
    for found in model.stream([BLANK, BLANK], conf=0.0):
        assert (model.training, torch.is_grad_enabled(), found.boxes.is_inference()) == (True, True, False)


def test_an_iterator_may_write_each_picture_over_the_last(tmp_path):
    model, images = pydet.load(stored("yolo")), [sample.image for sample in shapes(4, (1, 2))]

    def snapshots():
        for image in images:
            image.save(tmp_path / "now.png")
            yield tmp_path / "now.png"

    torch.set_num_threads(2)
    results = zip(model.stream(snapshots(), conf=0.05, batch=3), model.stream(images, conf=0.05), strict=True)
    for found, wanted in results:
        assert_same_detections(found, wanted)


def test_folders(tmp_path):
    for name, side in {"b.png": 64, "a.png": 32, "inner/c.png": 96, ".hidden/d.png": 128}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        Image.new("RGB", (side, side)).save(tmp_path / name)
    for recursive, sides in (False, [10, 20]), (True, [10, 20, 30]):
        assert [found.boxes[0, 2] for found in Fixed().stream(tmp_path, recursive=recursive)] == sides


def test_bytes_become_grey_as_in_pillow():
    array = np.random.default_rng(0).integers(256, size=(8, 8, 3), dtype=np.uint8)
    pixels, _ = InputFormat((8, 8), channels=1).fit(torch.from_numpy(array).permute(2, 0, 1))
    assert np.array_equal((pixels[0] * 255).round(), Image.fromarray(array).convert("L"))


def test_joined_detections_match_their_classes_by_name():
    first = Fixed().predict(BLANK)[0]
    second = Detections(torch.ones(2, 4), torch.ones(2), torch.tensor([0, 1]), ["fox", "cat"])
    joined = Detections.cat([first, second[:0], second])
    assert (joined.names, joined.classes) == (["cat", "dog", "dog", "fox", "cat"], ("cat", "dog", "fox"))
    assert torch.equal(joined.boxes, torch.cat([first.boxes, second.boxes]))


def test_a_result_knows_its_file(tmp_path):
    Image.fromarray(BLANK).save(path := tmp_path / "a.png")
    assert [found.source for found in Fixed().predict([path, BLANK, str(path)])] == [path, None, path]
