import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pydet import ops

from . import inputs
from . import torchvision_ops as tv
from .inputs import NAN, floats, rng

FORMATS = ["xyxy", "xywh", "cxcywh"]


@pytest.mark.parametrize(("in_fmt", "out_fmt"), list(itertools.product(FORMATS, repeat=2)))
@pytest.mark.parametrize("dtype", [*inputs.FLOATS, torch.int32, torch.int64])
def test_convert_equals_torchvision(device, in_fmt, out_fmt, dtype):
    boxes = inputs.on_a_grid(12, rng()).view(3, 4, 4).to(dtype)
    converted = ops.box_convert(boxes.to(device), in_fmt, out_fmt)
    assert_close(converted.cpu(), tv.box_convert(boxes, in_fmt, out_fmt), rtol=0, atol=0)
    assert converted.data_ptr() != boxes.data_ptr()


def test_convert_does_not_overflow_narrow_boxes(device):
    small = torch.tensor([[150, 0, 170, 8]], dtype=torch.uint8, device=device)
    assert ops.box_convert(small, "xyxy", "cxcywh").tolist() == [[160, 4, 20, 8]]
    assert ops.box_convert(small, "xywh", "xyxy").tolist() == [[150, 0, 320, 8]]
    far = floats([[40_000, 0, 40_064, 8]], device).half()
    assert ops.box_convert(far, "xyxy", "cxcywh").tolist() == [[40_032, 4, 64, 8]]


@given(g=inputs.generators, n=inputs.sizes, dtype=inputs.dtypes, fmt=st.sampled_from(FORMATS))
def test_area_equals_torchvision(device, g, n, dtype, fmt):
    boxes = inputs.scattered(n, g).to(dtype)
    assert_close(ops.box_area(boxes.to(device), fmt).cpu(), tv.box_area(boxes, fmt), rtol=0, atol=0)


def test_area_counts_a_negative_side_as_zero(device):
    assert ops.box_area(floats([[4, 4, 0, 0], [4, 0, 0, 4]], device)).tolist() == [0, 0]
    assert ops.box_area(floats([[4, 4, -1, -1]], device), "xywh").tolist() == [0]
    assert ops.box_area(torch.tensor([[4, 4, 0, 0]], dtype=torch.uint8, device=device)).tolist() == [0]


def test_area_of_integers_is_exact(device):
    boxes = torch.tensor([[0, 0, 50_001, 50_001]], dtype=torch.int32, device=device)
    assert ops.box_area(boxes).tolist() == [50_001**2]


@pytest.mark.parametrize("dtype", [*inputs.FLOATS, torch.int16, torch.int64])
def test_clip_equals_torchvision(device, dtype):
    boxes = (inputs.scattered(30, rng()) - 50).view(2, 15, 4).to(dtype)
    clipped = ops.clip_boxes_to_image(boxes.to(device), (60, 100))
    assert_close(clipped.cpu(), tv.clip_boxes_to_image(boxes, (60, 100)), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", [torch.uint8, torch.half])
def test_clip_to_an_image_larger_than_the_dtype(device, dtype):
    boxes = floats([[10, 10, 200, 200]], device).to(dtype)
    assert ops.clip_boxes_to_image(boxes, (100, 70_000)).tolist() == [[10, 10, 200, 100]]


@given(g=inputs.generators, n=inputs.sizes, min_size=st.sampled_from([2, 0, 0.5, 3.0]))
def test_remove_small_equals_torchvision(device, g, n, min_size):
    boxes = inputs.spoil(inputs.degenerate(n, g), g, [NAN])
    assert_close(
        ops.remove_small_boxes(boxes.to(device), min_size).cpu(), tv.remove_small_boxes(boxes, min_size)
    )


def test_remove_small_drops_inverted_unsigned_boxes(device):
    boxes = torch.tensor([[9, 9, 1, 1], [1, 1, 9, 9]], dtype=torch.uint8, device=device)
    assert ops.remove_small_boxes(boxes, 2).tolist() == [1]


@pytest.mark.parametrize("shape", [(0,), (0, 0), (3, 2), (3, 8), (2, 3, 12), (4,)], ids=str)
def test_clip_takes_any_pairs_of_coordinates(device, shape):
    points = 200 * torch.rand(shape, generator=rng()) - 50
    clipped = ops.clip_boxes_to_image(points.to(device), (60, 100))
    assert_close(clipped.cpu(), tv.clip_boxes_to_image(points, (60, 100)), rtol=0, atol=0)


@pytest.mark.parametrize(("n", "extra"), [(20, 1), (20, 2), (20, 81), (0, 2)])
def test_columns_after_the_fourth_are_passed_over(device, n, extra):
    rows = torch.cat([inputs.scattered(n, rng()), torch.rand(n, extra, generator=rng())], 1)
    for fmt in FORMATS:
        assert_close(ops.box_area(rows.to(device), fmt).cpu(), tv.box_area(rows, fmt), rtol=0, atol=0)
    assert_close(ops.remove_small_boxes(rows.to(device), 20).cpu(), tv.remove_small_boxes(rows, 20))
    assert_close(ops.box_convert(rows.to(device), "xyxy", "xyxy").cpu(), rows, rtol=0, atol=0)


@pytest.mark.parametrize("shape", [(), (3, 3)], ids=str)
def test_too_few_columns_are_refused(shape):
    for call in (
        ops.box_area,
        lambda x: ops.remove_small_boxes(x, 1),
        lambda x: ops.clip_boxes_to_image(x, (4, 4)),
    ):
        with pytest.raises(ValueError, match="boxes must have shape"):
            call(torch.zeros(shape))


def test_symbolic_tracing_of_functions_that_were_imported_by_name():
    convert, clip, remove = ops.box_convert, ops.clip_boxes_to_image, ops.remove_small_boxes

    def large_inside(boxes):
        return remove(clip(convert(boxes, "xywh", "xyxy"), (10, 10)), 2.0)

    boxes = torch.tensor([[9.0, 9, 5, 5], [1, 1, 5, 5]])
    assert torch.fx.symbolic_trace(large_inside)(boxes).tolist() == [1]
