import math

import numpy as np
import pytest
import torch
from PIL import Image

import pydet


def detections(boxes, labels=None, classes=("cat", "dog"), **more):
    boxes = torch.tensor(boxes, dtype=torch.float32).view(-1, 4)
    labels = torch.tensor(labels or [0] * len(boxes), dtype=torch.int64)
    return pydet.Detections(boxes, torch.full((len(boxes),), 0.5), labels, classes, **more)


def ink(found):
    return np.array(pydet.draw(Image.new("L", (200, 100)), found))


def test_a_box_is_an_outline_with_its_caption_above():
    drawn = ink(detections([20, 40, 120, 90])).any(axis=2)
    assert drawn[[40, 90], 20:121].all()
    assert drawn[40:91, [20, 120]].all()
    assert not drawn[41:90, 21:120].any()
    assert drawn[30:39, 20:50].any()
    assert not drawn[:, :20].any()


def test_captions_can_be_left_out():
    drawn = np.array(pydet.draw(Image.new("L", (200, 100)), detections([20, 40, 120, 90]), captions=False))
    assert drawn.any(axis=2).sum() == 2 * (100 + 50)


def test_the_source_is_untouched_and_nothing_found_draws_nothing():
    source = Image.new("RGB", (50, 50))
    assert pydet.draw(source, detections([5, 5, 40, 40])).getbbox() is not None
    assert source.getbbox() is None
    assert not ink(detections([])).any()


def test_classes_differ_in_colour_and_captions_on_one_box_do_not_hide_each_other():
    drawn = ink(detections([[20, 40, 120, 90]] * 2, labels=[0, 1]))
    above, below = drawn[35, 20], drawn[48, 20]
    assert above.any()
    assert below.any()
    assert above.tolist() != below.tolist()


def test_a_caption_stays_inside_the_picture():
    drawn = ink(detections([195, 0, 200, 60])).any(axis=2)
    assert drawn[:12, 165:190].any()


def test_keypoints_are_dots():
    found = detections([20, 40, 120, 90], keypoints=torch.tensor([[[70, 65], [math.nan, 0]]]))
    assert ink(found)[65, 70].any()


def test_odd_boxes_and_names_are_drawn_or_left_out():
    assert not ink(detections([0, 0, math.nan, math.inf])).any()
    assert ink(detections([[90, 80, 10, 20], [-1e30, -1e30, 1e30, 1e30]], classes=["猫 [/b] {x}\n$"])).any()


def scattered(count, side, size):
    corners = torch.rand(count, 2, generator=torch.Generator().manual_seed(0)) * (torch.tensor(size) - side)
    return detections(torch.cat([corners, corners + side], dim=1).tolist())


@pytest.mark.parametrize(
    ("count", "side", "size", "most"),
    [(200, 100, (2560, 1920), 0.12), (2000, 12, (2560, 1920), 0.02), (100, 40, (640, 480), 0.12)],
)
def test_a_crowd_does_not_bury_the_picture(count, side, size, most):
    found = scattered(count, side, size)
    drawn = np.array(pydet.draw(Image.new("RGB", size), found)).any(axis=2)
    assert drawn.mean() < most
    right, bottom = found.boxes[:, 2:].long().T.numpy()
    assert drawn[bottom, right].mean() > 0.95  # A few corners lie under a caption's black letters.


def test_lines_and_captions_suit_each_object():
    found = detections([[100, 200, 900, 1000], [1500, 200, 1520, 220]])
    drawn = np.array(pydet.draw(Image.new("RGB", (2560, 1920)), found)).any(axis=2)
    assert (drawn[600, :500].sum(), drawn[210, 1400:1510].sum()) == (7, 1)
    assert drawn[:200, 100].sum() > 60
    assert 10 < drawn[:200, 1500].sum() < 20


def test_a_sample_is_drawn_with_its_labels_or_with_what_was_found_in_it():
    boxes = [[20, 40, 90, 90], [110, 40, 180, 90]]
    sample = pydet.Sample(Image.new("L", (200, 100)), boxes, [1, 1], crowd=[False, True])
    numbered, named = (np.array(pydet.draw(sample, classes=names)) for names in ((), ("cat", "a long name")))
    assert named[60, 20].tolist() == ink(detections(boxes[0], [1]))[60, 20].tolist()
    assert named[60, 110].tolist() == [200, 200, 200]
    assert (named[30:39, 60].any(), numbered[30:39, 60].any()) == (True, False)
    found = detections([5, 30, 50, 60])
    assert np.array_equal(pydet.draw(sample, found), ink(found))
    with pytest.raises(TypeError, match="or a Sample"):
        pydet.draw(sample.image)
