import numpy as np
import pytest
import torch
from PIL import Image

from pydet.media.sources import read_pixels
from pydet.transforms.resizing import InputFormat


@pytest.mark.parametrize("original", [(97, 211), (9, 5)])
def test_stretching_is_opencvs_bilinear_resize(original):
    cv2 = pytest.importorskip("cv2")
    array = np.random.default_rng(0).integers(0, 256, (*original, 3), np.uint8)
    pixels, _ = InputFormat((32, 48)).fit(read_pixels(Image.fromarray(array)))
    np.testing.assert_allclose(pixels.permute(1, 2, 0) * 255, cv2.resize(array, (48, 32)), atol=1.001)


def test_letterboxing_centres_the_picture_on_grey():
    pixels, placement = InputFormat((4, 8), letterbox=True).fit(
        read_pixels(Image.new("RGB", (20, 40), "white"))
    )
    assert pixels.tolist() == [[[0.5, 0.5, 0.5, 1, 1, 0.5, 0.5, 0.5]] * 4] * 3
    boxes = torch.tensor([[3, 0, 4, 2], [0, -1, 8, 9.0]])
    assert placement.boxes_in_original(boxes).tolist() == [[0, 0, 10, 20], [0, 0, 20, 40]]


def test_a_sliver_keeps_one_row():
    pixels, _ = InputFormat((3, 3), channels=1, letterbox=True).fit(read_pixels(Image.new("RGB", (1000, 1))))
    assert pixels.tolist() == [[[0.5] * 3, [0] * 3, [0.5] * 3]]
