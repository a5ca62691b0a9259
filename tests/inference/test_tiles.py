import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import pydet
from pydet import Detections, Sample
from pydet.detectors import Detector
from pydet.inference.tiles import lay_tiles
from pydet.transforms.resizing import InputFormat

TILE = 64


class BrightPatches(Detector):
    """It finds each patch of its input exactly, but not the ones that a shrunken picture has dimmed."""

    def __init__(self):
        super().__init__(["patch"], InputFormat((TILE, TILE), antialias=True))

    def detect(self, images, *, conf, iou, max_det):
        return [self._in(image[0].numpy()) for image in images]

    def _in(self, image):
        is_shrunken = len(np.unique(image)) > 2
        spans = [] if is_shrunken else ndimage.find_objects(ndimage.label(image > 0.5)[0])
        boxes = torch.tensor([[x.start, y.start, x.stop, y.stop] for y, x in spans]).view(-1, 4).float()
        return Detections(boxes, torch.full([len(boxes)], 0.9), torch.zeros(len(boxes)).long(), self.classes)


def picture_with(boxes):
    image = np.zeros((200, 300, 3), np.uint8)
    for x1, y1, x2, y2 in boxes:
        image[y1:y2, x1:x2] = 255
    return image


@given(st.integers(1, 700), st.integers(1, 700), st.integers(32, 200))
def test_tiles_cover_the_picture_and_overlap_by_a_tenth(height, width, side):
    tiles = lay_tiles(height, width, (side, side))
    assert (tiles[0].window[:2], tiles[-1].window[2:]) == ((0, 0), (width, height))
    starts = sorted({tile.window[0] for tile in tiles})
    assert all(np.diff(starts) <= 0.9 * side + 1)


@given(st.integers(1, 290), st.integers(1, 190), st.integers(3, 250), st.integers(3, 150))
def test_an_object_of_any_size_on_any_seam_comes_out_once_and_whole(x, y, width, height):
    box = [x, y, min(x + width, 300), min(y + height, 200)]
    (found,) = BrightPatches().predict(picture_with([box]), tile=TILE, batch=4)
    assert found.boxes.tolist() == [box]


def test_neighbours_stay_apart_and_are_scored():
    boxes = [[x, y, x + 25, y + 21] for x in range(2, 270, 27) for y in range(2, 170, 23)]
    sample = Sample(picture_with(boxes), boxes, [0] * len(boxes))
    assert sorted(BrightPatches().predict(sample.image, tile=TILE)[0].boxes.tolist()) == sorted(boxes)
    scores = [pydet.evaluate(BrightPatches(), [sample], tile=tile)["ap"] for tile in (None, TILE)]
    assert scores == pytest.approx([0, 1])


def test_too_many_tiles_are_refused():
    with pytest.raises(pydet.InputError, match="larger ones"):
        lay_tiles(10_000, 10_000, (32, 32))
