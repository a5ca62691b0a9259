import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pydet import ops
from pydet.ops import reference

from . import inputs
from . import torchvision_ops as tv
from .inputs import INF, NAN, floats, rng

KINDS = ["box_iou", "generalized_box_iou", "distance_box_iou", "complete_box_iou"]
each_kind = pytest.mark.parametrize("kind", KINDS)
formats = st.sampled_from(["xyxy", "xywh", "cxcywh"])


def assert_equals_reference(kind, boxes1, boxes2, **options):
    got = getattr(ops, kind)(boxes1, boxes2, **options)
    expected = getattr(reference, kind)(boxes1.cpu(), boxes2.cpu(), **options)
    # Only the arctangent may round differently.
    tolerance = 8 * torch.finfo(expected.dtype).eps if kind == "complete_box_iou" else 0
    assert got.is_contiguous()
    assert_close(got.cpu(), expected, rtol=0, atol=tolerance)


@each_kind
@given(
    g=inputs.generators,
    make=inputs.box_makers,
    shape=st.tuples(inputs.sizes, inputs.sizes),
    dtypes=st.tuples(inputs.dtypes, inputs.dtypes),
    layouts=st.tuples(inputs.layouts, inputs.layouts),
    fmt=formats,
)
def test_equals_the_reference(device, kind, g, make, shape, dtypes, layouts, fmt):
    sets = make(sum(shape), g).split(shape)
    boxes1, boxes2 = (lay(s.to(device, t)) for s, t, lay in zip(sets, dtypes, layouts, strict=True))
    assert_equals_reference(kind, boxes1, boxes2, fmt=fmt)


@each_kind
@given(g=inputs.generators, n=inputs.sizes, m=inputs.sizes, dtype=st.sampled_from(inputs.FLOATS[:2]))
def test_equals_torchvision_on_ordinary_boxes(device, kind, g, n, m, dtype):
    boxes1, boxes2 = inputs.clustered(n + m, g).to(dtype).split([n, m])
    got = getattr(ops, kind)(boxes1.to(device), boxes2.to(device))
    assert_close(got.cpu(), getattr(tv, kind)(boxes1, boxes2), rtol=0, atol=2e-6)


@each_kind
@pytest.mark.parametrize(
    "shape",
    [
        (3, 511),
        (3, 512),
        (2, 513),
        (5, 1028),
        (257, 1),
        (300, 3),
        (130, 4),
        (35, 260),
        pytest.param((700, 1540), marks=pytest.mark.large),
        pytest.param((70_001, 2), marks=pytest.mark.large),
        pytest.param((3, 70_001), marks=pytest.mark.large),
    ],
    ids=str,
)
def test_shapes_around_the_tiles(device, kind, shape):
    assert_equals_reference(kind, *inputs.broken(sum(shape), rng()).to(device).split(shape))


@each_kind
@pytest.mark.parametrize(
    ("batch1", "batch2"),
    [((3,), (3,)), ((2,), ()), ((), (2,)), ((1,), (3,)), ((2, 1), (3,)), ((2, 3), (2, 3)), ((0,), (1,))],
    ids=str,
)
def test_leading_dimensions_broadcast(device, kind, batch1, batch2):
    g = rng()
    boxes1 = inputs.scattered(math.prod(batch1) * 5, g).view(*batch1, 5, 4)
    boxes2 = inputs.scattered(math.prod(batch2) * 11, g).view(*batch2, 11, 4)
    assert_equals_reference(kind, boxes1.to(device), boxes2.to(device))


@pytest.mark.large
def test_more_images_than_a_cuda_grid_has_rows(device):
    boxes1, boxes2 = inputs.on_a_grid(70_000 * 4, rng()).view(2, 70_000, 2, 4).to(device)
    assert_equals_reference("box_iou", boxes1, boxes2)


@each_kind
def test_expanded_boxes(device, kind):
    box = floats([[0, 0, 4, 4]], device)
    result = getattr(ops, kind)(box.expand(2, 3, 4), box.expand(5, 4))
    assert torch.equal(result.cpu(), torch.ones(2, 3, 5))


def test_values_worked_out_by_hand(device):
    square, wide = floats([[0, 0, 2, 2]], device), floats([[1, 1, 5, 3]], device)
    iou = 1 / 11  # the enclosing box is 5 x 3, and the centres are (2, 1) apart
    v = 4 / math.pi**2 * (math.atan(2) - math.atan(1)) ** 2
    expected = [iou, iou - 4 / 15, iou - 5 / 34, iou - 5 / 34 - v * v / (1 - iou + v)]
    assert [getattr(ops, kind)(square, wide).item() for kind in KINDS] == pytest.approx(expected, abs=1e-6)


def test_formats_worked_out_by_hand(device):
    square = floats([[0, 0, 2, 2]], device)
    assert ops.box_iou(square, floats([[1, 0, 2, 2]], device), fmt="xywh").item() == pytest.approx(1 / 3)
    assert ops.box_iou(square, floats([[0, 0, 4, 4]], device), fmt="cxcywh").item() == 0.25


@pytest.mark.parametrize("dtype", [torch.half, torch.bfloat16, torch.uint8, torch.int32, torch.int64])
def test_narrow_and_integer_boxes_are_widened(device, dtype):
    side = {torch.half: 600, torch.bfloat16: 600, torch.uint8: 200}.get(dtype, 51_200)  # its square overflows
    boxes = floats([[0, 0, side, side], [0, 0, side, side / 2]], device).to(dtype)
    assert_close(ops.box_iou(boxes[:1], boxes[1:]), floats([[0.5]], device), rtol=0, atol=0)
    assert ops.box_iou(boxes, boxes.double()).dtype == torch.float64


@pytest.mark.parametrize(
    "box",
    [[3, 3, 3, 3], [1, 2, 3, 2], [3, 1, 1, 3], [3, 3, 1, 1], [0, 0, NAN, 4], [-INF, -INF, INF, INF]],
    ids=str,
)
def test_a_degenerate_box_overlaps_nothing(device, box):
    boxes = floats([box, [0, 0, 4, 4]], device)
    assert ops.box_iou(boxes, boxes).tolist() == [[0, 0], [0, 1]]


@each_kind
@given(g=inputs.generators, make=inputs.box_makers, exponent=st.integers(-140, 60))
def test_results_stay_in_range_at_any_scale(device, kind, g, make, exponent):
    boxes = (make(24, g) * 2.0**exponent).to(device)
    result = getattr(ops, kind)(boxes, boxes)
    lowest = {"box_iou": 0, "complete_box_iou": -1.5}.get(kind, -1)
    assert result.min() >= lowest
    assert result.max() <= 1


def test_an_enclosing_box_spans_the_corners_of_an_inverted_one(device):
    inverted, square = floats([[8, 4, 6, 0]], device), floats([[0, 0, 4, 4]], device)
    assert ops.generalized_box_iou(inverted, square).item() == -(32 - 16) / 32


def test_the_sign_of_a_zero_side_does_not_turn_its_aspect_angle(device):
    points, square = floats([[0, 0, 0, 0], [0, 0, -0.0, -0.0]], device), floats([[0, 0, 1, 1]], device)
    for result in (
        ops.complete_box_iou(points, square)[:, 0],
        reference.complete_box_iou(points, square)[:, 0],
        1 - ops.complete_box_iou_loss(points, square),
    ):
        assert result.tolist() == pytest.approx([-0.3, -0.3])


@pytest.mark.parametrize("kind", KINDS[2:])
def test_eps_is_a_floor(device, kind):
    left, right = floats([[0, 0, 1, 1]], device), floats([[2, 0, 3, 1]], device)
    assert getattr(ops, kind)(left, right, eps=5.0).item() == pytest.approx(-4 / 10)
    assert getattr(ops, kind)(left, right, eps=16.0).item() == -4 / 16
    point = floats([[3, 3, 3, 3]], device)
    assert getattr(ops, kind)(point, point, eps=0.0).item() == 0
