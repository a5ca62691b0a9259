import numpy as np
import pytest
import torch
from PIL import Image

from pydet import Sample
from pydet.data.training_set import TrainingSet
from pydet.transforms.augmentation import Augmentation, Draw, draw_jitter, jittered, to_bytes
from pydet.transforms.resizing import InputFormat

BOX = [120, 40, 280, 160]


def red_box():
    image = Image.new("RGB", (400, 300))
    image.paste("red", BOX)
    return Sample(image, [BOX], [0], keypoints=[[BOX[:2]]], proposals=[BOX])


def examples(count, progress=0.0, letterbox=False, **changes):
    augment = Augmentation(InputFormat((64, 96), letterbox=letterbox), zoom=1.8, **changes)
    data = TrainingSet([red_box()])
    return [augment(data, Draw(0, np.random.default_rng(seed), progress))[0] for seed in range(count)]


@pytest.mark.parametrize("letterbox", [False, True])
@pytest.mark.parametrize("mosaic", [0, 1])
def test_boxes_stay_on_their_pixels(mosaic, letterbox):
    for example in examples(20, mosaic=mosaic, letterbox=letterbox):
        red = example.image[0].int() - example.image[1] > 127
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


@pytest.mark.parametrize("channels", [1, 3])
def test_no_jitter_changes_no_colour(channels):
    images = torch.randint(256, (2, channels, 3, 5), dtype=torch.uint8)
    jitters = torch.tensor(draw_jitter(0, channels, np.random.default_rng(0))).float().expand(2, -1, -1)
    torch.testing.assert_close(jittered(images, jitters), images / 255)


def test_jitter_is_pillows_conversion_by_that_matrix():
    image, jitter = Image.new("RGB", (1, 1), (10, 120, 250)), draw_jitter(0.4, 3, np.random.default_rng(1))
    expected = image.convert("RGB", tuple((jitter * [1, 1, 1, 255]).flat)).getpixel((0, 0))
    changed = jittered(to_bytes(image)[None], torch.tensor(jitter).float()[None])
    assert (255 * changed).flatten().tolist() == pytest.approx(expected, abs=0.51)


def test_shrinking_leaves_the_users_picture_alone():
    sample = red_box()
    small = TrainingSet([sample]).decoded(0, 100)
    assert (small.image.size, small.boxes.tolist()) == ((100, 75), [[30, 10, 70, 40]])
    assert sample.image.size == (400, 300)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_large_jpeg_is_decoded_at_a_fraction_of_its_size(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    upright = red_box().image.resize((1601, 1203))
    upright.rotate(90 * (orientation == 6), expand=True).save(tmp_path / "a.jpg", exif=exif)
    small = TrainingSet([Sample(tmp_path / "a.jpg", [[4 * side for side in BOX]], [0])]).decoded(0, 256)
    assert small.image.size == (201, 151)
    red = small.image.getchannel("R").point(lambda level: level > 128).getbbox()
    assert small.boxes[0].tolist() == pytest.approx(red, abs=1)
