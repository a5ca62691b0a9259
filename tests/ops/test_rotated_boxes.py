"""Converting rotated boxes, and their areas."""

from itertools import permutations

import pytest
import torch
from torch.testing import assert_close

from pydet import ops

from . import inputs
from . import torchvision_ops as tv
from .inputs import floats, rng

# One 4 x 2 box, given a quarter turn anticlockwise about its centre.
SPELLINGS = {
    "cxcywhr": [10, 20, 4, 2, 90],
    "xywhr": [9, 22, 4, 2, 90],
    "xyxyxyxy": [9, 22, 9, 18, 11, 18, 11, 22],
}
each_conversion = pytest.mark.parametrize(("in_fmt", "out_fmt"), list(permutations(SPELLINGS, 2)))


@each_conversion
@pytest.mark.parametrize("dtype", [*inputs.FLOATS, torch.uint8, torch.int32, torch.int64], ids=str)
def test_convert_by_hand(device, in_fmt, out_fmt, dtype):
    converted = ops.box_convert(torch.tensor(SPELLINGS[in_fmt], device=device).to(dtype), in_fmt, out_fmt)
    expected = torch.tensor(SPELLINGS[out_fmt]).to(torch.int32 if dtype == torch.uint8 else dtype)
    assert_close(converted.cpu(), expected)


@each_conversion
def test_convert_equals_torchvision(device, in_fmt, out_fmt):
    boxes = tv.box_convert(inputs.rotated(24, rng()).double().view(2, 3, 4, 5), "cxcywhr", in_fmt)
    converted = ops.box_convert(boxes.to(device), in_fmt, out_fmt)
    assert_close(converted.cpu(), tv.box_convert(boxes, in_fmt, out_fmt))


def test_convert_neither_wraps_nor_overflows(device):
    near_the_edge = torch.tensor([250, 1, 20, 10, 0], dtype=torch.uint8, device=device)
    assert ops.box_convert(near_the_edge, "cxcywhr", "xyxyxyxy").tolist() == [
        240,
        -4,
        260,
        -4,
        260,
        6,
        240,
        6,
    ]
    wide = floats([0, 0, 600, 0, 600, 400, 0, 400], device).half()
    assert ops.box_convert(wide, "xyxyxyxy", "cxcywhr").tolist() == [300, 200, 600, 400, 0]


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize("start", range(4))
def test_corners_may_start_anywhere_and_go_either_way(device, start, backwards):
    boxes = ops.box_convert(inputs.rotated(9, rng()), "cxcywhr", "xyxyxyxy").to(device)
    corners = boxes.view(9, 4, 2).roll(start, 1)
    respelt = (corners.flip(1) if backwards else corners).flatten(1)
    assert_close(ops.box_iou(boxes, respelt, "xyxyxyxy").diag().cpu(), torch.ones(9), rtol=0, atol=1e-4)


@pytest.mark.parametrize("fmt", SPELLINGS)
@pytest.mark.parametrize("dtype", [*inputs.FLOATS, torch.int32], ids=str)
def test_area(device, fmt, dtype):
    boxes = ops.box_convert(floats([0, 0, 512, 256, 90], device), "cxcywhr", fmt).to(dtype)
    assert ops.box_area(boxes.expand(2, 3, -1), fmt).tolist() == [[512 * 256] * 3] * 2


def test_a_negative_side_counts_as_zero(device):
    assert ops.box_area(floats([[0, 0, -2, -3, 10], [0, 0, 2, -3, 10]], device), "cxcywhr").tolist() == [0, 0]
