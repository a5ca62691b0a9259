"""The IoU of rotated boxes against shapely's polygons, and its gradients."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from pydet import ops
from pydet.ops import reference

from . import inputs
from . import torchvision_ops as tv
from .inputs import INF, NAN, floats, rng

FORMATS = ["cxcywhr", "xywhr", "xyxyxyxy"]
each_format = pytest.mark.parametrize("fmt", FORMATS)
each_precision = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
makers = st.sampled_from([inputs.rotated, inputs.rotated_on_a_grid, inputs.rotated_and_broken])


def polygon_iou(boxes1, boxes2):
    """Pair by pair, each about the first box's centre and in units of its size."""
    shapely = pytest.importorskip("shapely")
    first, second = (
        boxes.double().reshape(-1, 5).numpy() for boxes in torch.broadcast_tensors(boxes1, boxes2)
    )
    origin, unit = first[:, :1] + 1j * first[:, 1:2], first[:, 2:4].max(1, keepdims=True).clip(1e-300)

    def polygons(boxes):
        x, y, width, height, degrees = boxes.T[..., None]
        upright = width / 2 * np.array([-1, 1, 1, -1]) + 1j * height / 2 * np.array([-1, -1, 1, 1])
        corners = ((x + 1j * y - origin) + upright * np.exp(-1j * np.radians(degrees % 360))) / unit
        return shapely.polygons(np.stack([corners.real, corners.imag], -1))

    solid = (first[:, 2:4] > 0).all(1) & (second[:, 2:4] > 0).all(1)
    with np.errstate(all="ignore"):
        a, b = polygons(first)[solid], polygons(second)[solid]
    # Without a grid to snap to, shapely may find that polygons with a side in common share nothing.
    shared = shapely.area(shapely.intersection(a, b, grid_size=2.0**-42))
    iou = np.zeros(len(first))
    iou[solid] = shared / (shapely.area(a) + shapely.area(b) - shared)
    return torch.from_numpy(iou).view(torch.broadcast_shapes(boxes1.shape, boxes2.shape)[:-1])


def paired(op, boxes1, boxes2, device):
    return op(boxes1[:, None].to(device), boxes2[:, None].to(device), "cxcywhr").flatten().cpu()


def altered(boxes, shift=(0, 0), scale=(1, 1), turn=0):
    """Each box moved along its own axes by shares of its sides, then resized and turned."""
    x, y, width, height, degrees = boxes.unbind(-1)
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    along, across = shift[0] * width, shift[1] * height
    centre = x + along * cos + across * sin, y - along * sin + across * cos
    return torch.stack([*centre, width * scale[0], height * scale[1], degrees + turn], -1)


RELATIONS = {
    "coincident": {},
    "half-turned": {"turn": 180},
    "barely turned": {"turn": 1e-4},
    "barely moved": {"shift": (1e-6, -1e-6)},
    "crossed": {"turn": 90},
    "askew": {"shift": (0.2, 0.1), "scale": (1.2, 0.7), "turn": 31},
    "side by side": {"shift": (1, 0)},
    "corner to corner": {"shift": (1, 1)},
    "slid along a side": {"shift": (0.5, 0)},
    "inside, on three sides": {"shift": (0.25, 0), "scale": (0.5, 1)},
    "inside": {"scale": (0.01, 0.01), "turn": 17},
}
# What the centres and the sides are multiplied by, and how many roundings the result may be off.
SCENES = {
    "ordinary": ((1, 1, 1, 1), 100),
    "tiny": ((1e-12, 1e-12, 1e-12, 1e-12), 100),
    "huge": ((1e12, 1e12, 1e12, 1e12), 100),
    "far from the origin": ((1e4, -1e4, 1, 1), 100),
    "tiny and far": ((10, 10, 1e-4, 1e-4), 100),
    "thin": ((1, 1, 10, 0.01), 20_000),
}


@pytest.mark.parametrize("scene", SCENES)
@each_precision
def test_hard_pairs_equal_shapely(device, scene, dtype):
    factors, roundings = SCENES[scene]
    boxes = inputs.rotated(24, rng(), objects=24).double() * torch.tensor([*factors, 1])
    boxes[:8, 4] = 45 * torch.arange(8) - 90
    others = torch.cat([altered(boxes, **relation) for relation in RELATIONS.values()]).to(dtype)
    boxes = boxes.repeat(len(RELATIONS), 1).to(dtype)
    expected = polygon_iou(boxes, others)
    tolerance = roundings * max(torch.finfo(dtype).eps, 1e-12)
    for op in (ops.box_iou, reference.box_iou):
        for got in paired(op, boxes, others, device), paired(op, others, boxes, device):
            assert_close(got.double(), expected, rtol=0, atol=tolerance)
            assert 0 <= got.min() <= got.max() <= 1


@pytest.mark.parametrize("make", [inputs.rotated, inputs.rotated_on_a_grid])
@each_precision
def test_matrix_equals_shapely(device, make, dtype):
    boxes = make(70, rng()).to(dtype)
    got = ops.box_iou(boxes[:25].to(device), boxes.to(device), "cxcywhr")
    tolerance = 1e-5 if dtype == torch.float32 else 1e-10
    assert_close(got.cpu().double(), polygon_iou(boxes[:25, None], boxes), rtol=0, atol=tolerance)


@each_format
def test_equals_torchvision(device, fmt):
    if "xywhr" not in tv.box_iou.__doc__:
        pytest.skip("this torchvision has no rotated IoU")
    boxes = ops.box_convert(inputs.rotated(90, rng()), "cxcywhr", fmt)
    got = ops.box_iou(boxes[:40].to(device), boxes[40:].to(device), fmt)
    assert_close(got.cpu(), tv.box_iou(boxes[:40], boxes[40:], fmt), rtol=0, atol=1e-4)


@given(inputs.generators, makers, inputs.sizes, inputs.sizes, inputs.dtypes, inputs.dtypes, inputs.layouts)
def test_equals_the_reference(device, g, make, n, m, dtype1, dtype2, layout):
    boxes = make(n + m, g)
    boxes1, boxes2 = boxes[:n].to(dtype1), boxes[n:].to(dtype2)
    got = ops.box_iou(layout(boxes1.to(device)), layout(boxes2.to(device)), "cxcywhr")
    assert_close(got.cpu(), reference.box_iou(boxes1, boxes2, "cxcywhr"), rtol=0, atol=2e-5)


@pytest.mark.parametrize(("n", "m"), [(3, 1100), (1100, 3), (270, 130)])
@each_precision
def test_a_pair_has_the_same_bits_wherever_it_lies_in_the_matrix(device, n, m, dtype):
    boxes = inputs.rotated(n + m, rng(), objects=5).to(device, dtype)
    matrix = ops.box_iou(boxes[:n], boxes[n:], "cxcywhr")
    row, column = torch.randint(n, (300,), generator=rng()), torch.randint(m, (300,), generator=rng(1))
    assert torch.equal(matrix[row, column].cpu(), paired(ops.box_iou, boxes[row], boxes[n + column], device))
    assert_close(matrix, reference.box_iou(boxes[:n], boxes[n:], "cxcywhr"), rtol=0, atol=2e-5)


def test_every_spelling_of_a_rectangle_has_iou_exactly_one(device):
    spellings = [[5, 7, 42, 64, 134 + turn] for turn in (0, 180, -180, 360, 3600)]
    spellings += [[5, 7, 64, 42, 134 + turn] for turn in (90, -90, 270)]
    boxes = floats(spellings, device)
    assert ops.box_iou(boxes, boxes, "cxcywhr").unique().tolist() == [1]


def test_values_worked_out_by_hand(device):
    square = floats([[0, 0, 2, 2, 0]], device)
    others = floats([[0, 0, 2, 2, 45], [1, 0, 2, 2, 90], [2, 0, 2, 2, 0], [2, 2, 2, 2, 45]], device)
    assert_close(ops.box_iou(square, others, "cxcywhr").cpu(), floats([[1 / math.sqrt(2), 1 / 3, 0, 0]]))
    # With y downwards, a bar turned anticlockwise runs through the top right.
    bar, spots = floats([[0, 0, 10, 1, 45]], device), floats([[2, -2, 1, 1, 45], [2, 2, 1, 1, 45]], device)
    assert_close(ops.box_iou(bar, spots, "cxcywhr").cpu(), floats([[0.1, 0]]))


@each_format
def test_leading_dimensions_broadcast(device, fmt):
    boxes = ops.box_convert(inputs.rotated(36, rng(), objects=2), "cxcywhr", fmt).to(device)
    boxes1, boxes2 = boxes[:24].unflatten(0, (2, 1, 12)), boxes[24:].unflatten(0, (3, 4))
    got = ops.box_iou(boxes1, boxes2, fmt)
    assert got.shape == (2, 3, 12, 4)
    assert torch.equal(got[1, 2], ops.box_iou(boxes1[1, 0], boxes2[2], fmt))
    assert ops.box_iou(boxes1[:, :, :0], boxes2, fmt).shape == (2, 3, 0, 4)


@each_format
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.uint8, torch.int32], ids=str)
def test_narrow_boxes_are_widened_first(device, fmt, dtype):
    centred = floats([[130, 130, 200, 90, 30], [131, 120, 171, 101, 50]], device)
    boxes = (ops.box_convert(centred, "cxcywhr", fmt) * (1 if dtype == torch.uint8 else 250)).to(dtype)
    assert_close(
        ops.box_iou(boxes, boxes, fmt), ops.box_iou(boxes.float(), boxes.float(), fmt), rtol=0, atol=0
    )


@each_format
def test_degenerate_boxes_have_iou_zero_and_no_gradient(device, fmt):
    good = ops.box_convert(floats([[0, 0, 4, 6, 30]]), "cxcywhr", fmt)
    spoilt = [good.masked_fill(place, bad) for place in torch.eye(good.shape[1]).bool() for bad in (NAN, INF)]
    flat = ops.box_convert(floats([[0, 0, 0, 6, 30], [0, 0, 4, 0, 0], [0, 0, 0, 0, 0]]), "cxcywhr", fmt)
    inverted = [] if fmt == "xyxyxyxy" else [floats([[1, 1, -4, -6, 0], [1, 1, 4, -6, 0]])]
    boxes = torch.cat([*spoilt, flat, *inverted, good]).to(device).requires_grad_()
    iou = ops.box_iou(boxes[:-1], boxes, fmt)
    assert not iou.any()
    assert not torch.autograd.grad(iou.sum(), boxes)[0].any()


@each_format
def test_gradcheck(device, fmt):
    boxes = ops.box_convert(inputs.rotated(10, rng(), objects=2).double(), "cxcywhr", fmt).to(device)
    leaves = boxes[:4].unflatten(0, (2, 2)).requires_grad_(), boxes[4:].unflatten(0, (2, 3)).requires_grad_()
    assert ops.box_iou(*leaves, fmt).count_nonzero() > 4
    for check in (gradcheck, gradgradcheck):
        assert check(lambda *pair: ops.box_iou(*pair, fmt), leaves, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("degrees", [0, 30, 45, 90])
def test_gradcheck_where_sides_are_parallel(device, degrees):
    box = torch.tensor([[1, 2, 8, 5, degrees]], dtype=torch.float64, device=device)
    relations = [((0.2, 0.3), (1, 1), 0), ((0.1, 0), (1.5, 0.5), 90), ((0, 0.1), (0.3, 0.3), 180)]
    others = torch.cat([altered(box, *relation) for relation in relations])
    leaves = box.requires_grad_(), others.requires_grad_()
    assert gradcheck(lambda *pair: ops.box_iou(*pair, "cxcywhr"), leaves, nondet_tol=1e-12)


@given(inputs.generators, makers, inputs.dtypes)
def test_gradients_are_finite(device, g, make, dtype):
    boxes = make(20, g).to(device, dtype).requires_grad_()
    (gradient,) = torch.autograd.grad(ops.box_iou(boxes, boxes, "cxcywhr").sum(), boxes)
    assert gradient.isfinite().all()


def test_gradients_summed_in_parts_equal_the_references(device, monkeypatch):
    monkeypatch.setattr(ops.iou, "PAIRS_AT_ONCE", 100)
    boxes = inputs.rotated(60, rng(), objects=3).to(device, torch.float64).requires_grad_()
    upstream = torch.randn(2, 10, 20, generator=rng()).relu().to(boxes)
    got, expected = (
        torch.autograd.grad(
            op(boxes[:20].view(2, 10, 5), boxes[20:].view(2, 20, 5), "cxcywhr"), boxes, upstream
        )
        for op in (ops.box_iou, reference.box_iou)
    )
    assert_close(got, expected)


def paired_with_gradients(module, boxes1, boxes2, **options):
    leaves = [boxes.detach().requires_grad_() for boxes in (boxes1, boxes2)]
    values = module.paired_box_iou(*leaves, **options)
    return [each.cpu() for each in (values.detach(), *torch.autograd.grad(values.sum(), leaves))]


@given(g=inputs.generators, make=makers, fmt=st.sampled_from(FORMATS))
def test_pairs_are_the_diagonal_of_the_matrix(device, g, make, fmt):
    first, second = ops.box_convert(make(66, g), "cxcywhr", fmt).to(device).chunk(2)
    assert ops.paired_box_iou(first, second, fmt=fmt).equal(ops.box_iou(first, second, fmt).diagonal())
    assert ops.paired_box_iou(first[:5, None], second, fmt=fmt).equal(ops.box_iou(first[:5], second, fmt))


@each_format
@pytest.mark.parametrize("kind", ["iou", "smaller", "first"])
def test_the_gradient_of_pairs_is_the_twins(device, fmt, kind):
    g = rng()
    first = inputs.rotated(200, g).double()
    second = first + torch.randn(200, 5, generator=g) * floats([6, 6, 3, 3, 60])
    first[:3, 2], second[3:6, 0] = floats([NAN, INF, -4]), floats([NAN, INF, 1e9])
    pairs = [ops.box_convert(boxes, "cxcywhr", fmt) for boxes in (first, second)]
    got = paired_with_gradients(ops, *(boxes.to(device) for boxes in pairs), kind=kind, fmt=fmt)
    assert_close(got, paired_with_gradients(reference, *pairs, kind=kind, fmt=fmt))
    assert (got[0] > 0).sum() > 100


@pytest.mark.parametrize("degrees", [0, 30, 90, -135])
def test_a_perfect_prediction_stays_where_it_is(device, degrees):
    box = floats([[5, 7, 8, 2, degrees]], device)
    assert_close(paired_with_gradients(ops, box, box, fmt="cxcywhr"), [floats([1]), *torch.zeros(2, 1, 5)])


def test_the_gradient_of_a_pair_by_hand(device):
    # They share 3 x 2 of 4 x 2 and 4 x 4, so the union is 18. A step to the right shares 2 more.
    pair = floats([[0, 0, 4, 2, 0]], device), floats([[1, 0, 4, 4, 0]], device)
    iou, by_first, _ = paired_with_gradients(ops, *pair, fmt="cxcywhr")
    by_shared, by_own = (18 + 6) / 18**2, -6 / 18**2
    assert_close(iou, floats([6 / 18]))
    assert_close(
        by_first[0, :4], floats([2 * by_shared, 0, by_shared + 2 * by_own, 3 * by_shared + 4 * by_own])
    )


@pytest.mark.parametrize("module", [ops, reference], ids=["kernel", "twin"])
def test_rotated_pairs_have_no_penalties(module):
    with pytest.raises(ValueError, match="fmt must"):
        module.paired_box_iou(torch.ones(1, 5), torch.ones(1, 5), "giou", fmt="cxcywhr")


def thin_boxes_and_their_rounded_corners():
    g = rng()
    low, span = floats([100, 100, 30, 3, 0]), floats([500, 500, 170, 9, 360])
    exact = ops.box_convert((low + span * torch.rand(500, 5, generator=g)).double(), "cxcywhr", "xyxyxyxy")
    return exact, exact.round()


def test_corners_that_were_rounded_to_pixels(device):
    shapely = pytest.importorskip("shapely")
    corners = thin_boxes_and_their_rounded_corners()
    exact, rounded = (shapely.polygons(each.view(-1, 4, 2).numpy()) for each in corners)
    expected = shapely.area(shapely.intersection(exact, rounded)) / shapely.area(
        shapely.union(exact, rounded)
    )
    got = ops.paired_box_iou(*(each.to(device) for each in corners), fmt="xyxyxyxy")
    assert np.median(abs(got.cpu().numpy() - expected)) < 0.02


@pytest.mark.parametrize("first", range(4))
@pytest.mark.parametrize("is_reversed", [False, True])
def test_it_does_not_matter_which_corner_comes_first(first, is_reversed):
    exact, rounded = thin_boxes_and_their_rounded_corners()
    turned = rounded.view(-1, 4, 2).roll(first, 1)
    turned = (turned.flip(1) if is_reversed else turned).flatten(1)
    assert_close(*(ops.paired_box_iou(exact, each, fmt="xyxyxyxy") for each in (turned, rounded)))
