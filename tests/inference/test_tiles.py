from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage

import pydet
from pydet import Detections, Sample, ops
from pydet.detectors import Detector
from pydet.inference.tiles import lay_tiles, merge_tiles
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


LARGE = [50, 50, 900, 700, 0.7]


@pytest.mark.parametrize(
    ("in_a_tile", "in_whole", "scores"),
    [
        pytest.param([[100, 100, 240, 240, 0.6]], [LARGE], [0.7], id="a part"),
        pytest.param([[100, 100, 500, 500, 0.9]], [LARGE], [0.7], id="a large part that scores better"),
        pytest.param([[100, 100, 130, 130, 0.6]], [LARGE], [0.7, 0.6], id="a small object in front"),
        pytest.param([[0, 0, 40, 140, 0.6]], [LARGE], [0.7, 0.6], id="a neighbour"),
        pytest.param([[100, 100, 400, 400, 0.9]], [], [0.9], id="a large object that only a tile shows"),
        pytest.param(
            [[60, 60, 200, 200, 0.9], [210, 60, 350, 200, 0.8], [60, 210, 200, 350, 0.6]],
            [LARGE],
            [0.9, 0.8, 0.7, 0.6],
            id="a group",
        ),
    ],
)
def test_a_large_object_removes_only_its_parts(in_a_tile, in_whole, scores):
    def detections(rows):
        rows = torch.tensor(rows).view(-1, 5)
        return Detections(rows[:, :4], rows[:, 4], torch.zeros(len(rows)).long(), ["cat"])

    tiles = lay_tiles(1000, 1000, (500, 500))
    views = [detections(in_a_tile), *[detections([])] * (len(tiles) - 1)]
    assert merge_tiles(tiles, views, detections(in_whole), 0.25, 0.45).scores.tolist() == pytest.approx(
        scores
    )


@pytest.fixture
def yolo_fastest(data_dir):
    return pydet.load(data_dir / "yolo_fastest/yolo-fastest-1.1.cfg")


def enlarged(path):
    with Image.open(path) as image:
        return image.resize((3 * image.width, 3 * image.height))


def test_a_cat_that_spans_several_tiles_comes_once(yolo_fastest, data_dir):
    image = enlarged(data_dir / "tiny_coco/val2017/000000025560.jpg")
    boxes = yolo_fastest.predict(image, tile=640, classes=["cat"])[0].boxes
    assert (ops.paired_box_iou(boxes, boxes[:1], "first") > 0.5).sum() == 1


@pytest.mark.slow
def test_tiles_find_large_objects_as_well_as_the_whole_picture(yolo_fastest, data_dir):
    data, model = pydet.read_dataset(data_dir / "tiny_coco", "val2017"), yolo_fastest.optimize()
    samples = [
        replace(one, image=enlarged(one.image), boxes=3 * one.boxes, areas=9 * one.areas, size=None)
        for one in data
    ]
    data = replace(data, samples=samples)
    whole, tiled = (pydet.evaluate(model, data, tile=tile) for tile in (0, 640))
    assert tiled["ap_large"] > whole["ap_large"] - 0.02
    assert tiled["ap_small"] > whole["ap_small"]
