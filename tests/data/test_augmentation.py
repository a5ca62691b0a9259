import numpy as np
import pytest
import torch
from PIL import Image

from pydet import Sample
from pydet.data.augmentation import Augmentation, jitter_colour
from pydet.data.resizing import InputFormat
from pydet.data.training_set import Draw, TrainingSet, shrink

BOX = [120, 40, 280, 160]


def red_box():
    image = Image.new("RGB", (400, 300))
    image.paste("red", BOX)
    return Sample(image, [BOX], [0], keypoints=[[BOX[:2]]], proposals=[BOX])


def examples(count, progress=0.0, letterbox=False, **changes):
    augment = Augmentation(InputFormat((64, 96), letterbox=letterbox), colour=0, zoom=1.8, **changes)
    data = TrainingSet([red_box()])
    return [augment(data, Draw(0, np.random.default_rng(seed), progress))[0] for seed in range(count)]


@pytest.mark.parametrize("letterbox", [False, True])
@pytest.mark.parametrize("mosaic", [0, 1])
def test_boxes_stay_on_their_pixels(mosaic, letterbox):
    for example in examples(20, mosaic=mosaic, letterbox=letterbox):
        red = example.image[0] - example.image[1] > 0.5
        inner, outer = torch.zeros(2, 64, 96, dtype=torch.bool)
        for left, top, right, bottom in example.boxes.round().int().tolist():
            inner[top + 1 : bottom - 1, left + 1 : right - 1] = True
            outer[max(0, top - 1) : bottom + 1, max(0, left - 1) : right + 1] = True
        assert red[inner].all()
        assert red[~outer].sum() <= 96  # A sliver under a pixel wide has no box.


def test_proposals_and_keypoints_move_with_the_boxes():
    for example in examples(10, flip=0):
        torch.testing.assert_close(example.proposals, example.boxes)
        torch.testing.assert_close(example.keypoints[0].clamp(min=0), example.boxes[:, :2])


def test_an_object_that_is_mostly_cut_off_is_ignored():
    flags = torch.cat([example.difficult for example in examples(20, mosaic=1)])
    assert flags.any()
    assert not flags.all()


def test_training_ends_without_mosaics():
    assert max(len(example.boxes) for example in examples(10, mosaic=1)) > 1
    assert max(len(example.boxes) for example in examples(10, mosaic=1, progress=0.9)) == 1


def test_no_jitter_changes_no_colour():
    image = Image.new("RGB", (1, 1), (10, 120, 250))
    assert jitter_colour(image, 0, np.random.default_rng(0)).getpixel((0, 0)) == (10, 120, 250)


def test_shrinking_leaves_the_users_picture_alone():
    sample = red_box()
    small = shrink(sample, 100)
    assert (small.image.size, small.boxes.tolist()) == ((100, 75), [[30, 10, 70, 40]])
    assert sample.image.size == (400, 300)
