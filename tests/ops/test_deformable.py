"""Deformable attention against values worked out by hand, torch's grid_sample and its twin."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional as F
from torch.testing import assert_close

from pydet import ops
from pydet.ops import reference

from . import inputs
from .inputs import INF, NAN, floats, rng

SHAPES = [(3, 5), (2, 2), (1, 3)]
each_module = pytest.mark.parametrize("module", [ops, reference], ids=["kernel", "twin"])


def random_case(g, shapes=SHAPES, images=2, queries=3, heads=2, channels=5, points=2, dtype=torch.float32):
    size = images, queries, heads, len(shapes), points
    value = torch.randn(images, sum(h * w for h, w in shapes), heads, channels, generator=g)
    locations = 1.8 * torch.rand(*size, 2, generator=g) - 0.4
    return [tensor.to(dtype) for tensor in (value, locations, torch.randn(size, generator=g))]


def with_gradients(attend, tensors, shapes=SHAPES, device="cpu", **options):
    value, *points = leaves = [tensor.detach().to(device).requires_grad_() for tensor in tensors]
    result = attend(value, shapes, *points, **options)
    upstream = torch.randn(result.shape, generator=rng(1)).to(result)
    return [tensor.cpu() for tensor in (result.detach(), *torch.autograd.grad(result, leaves, upstream))]


def by_grid_sample(value, shapes, locations, weights):
    heads = []
    for head in range(value.shape[2]):
        levels = value[:, :, head].mT.split([h * w for h, w in shapes], 2)
        samples = [
            F.grid_sample(level.unflatten(2, shape), 2 * locations[:, :, head, i] - 1, align_corners=False)
            for i, (level, shape) in enumerate(zip(levels, shapes, strict=True))
        ]
        heads.append(torch.einsum("bcqlp,bqlp->bqc", torch.stack(samples, 3), weights[:, :, head]))
    return torch.cat(heads, 2)


@each_module
@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [(0.25, 0.25, 1), (0.75, 0.25, 2), (0.5, 0.5, 3.75), (0.25, 0.625, 3.25), (0, 0.25, 0.5), (1, 1, 2)],
)
def test_by_hand(module, device, x, y, expected):
    value = floats([1, 2, 4, 8], device).view(1, 4, 1, 1)
    locations, weights = floats([x, y], device).view(1, 1, 1, 1, 1, 2), floats([[[[[3]]]]], device)
    assert module.deformable_attention(value, [(2, 2)], locations, weights).tolist() == [[[3 * expected]]]


@given(
    g=inputs.generators,
    shapes=st.lists(st.tuples(st.integers(1, 6), st.integers(1, 6)), min_size=1, max_size=4),
    channels=st.sampled_from([32, 1, 3, 8, 16, 20, 37, 64, 80]),
    points=st.sampled_from([4, 1, 3, 9]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    is_ordered=st.booleans(),
)
def test_values_and_gradients_are_those_of_grid_sample(
    device, g, shapes, channels, points, dtype, is_ordered
):
    case = random_case(g, shapes, channels=channels, points=points, dtype=dtype)
    expected = with_gradients(by_grid_sample, case, shapes)
    tolerance = dict.fromkeys(["rtol", "atol"], 1e-4 if dtype == torch.float32 else 1e-11)
    with inputs.deterministic(is_ordered):
        assert_close(with_gradients(ops.deformable_attention, case, shapes, device), expected, **tolerance)
    assert_close(with_gradients(reference.deformable_attention, case, shapes), expected, **tolerance)


@each_module
def test_on_the_centres_of_pixels_the_gradient_takes_the_side_that_grid_sample_takes(module, device):
    """An untrained Deformable DETR's points lie there. The sides are powers of two, so nothing rounds."""
    value, _, weights = random_case(rng(), [(4, 8)], queries=20)
    locations = (torch.randint(-2, 10, (*weights.shape, 2), generator=rng()) + 0.5) / floats([8, 4])
    case = value, locations, weights
    got = with_gradients(module.deformable_attention, case, [(4, 8)], device)
    assert_close(got, with_gradients(by_grid_sample, case, [(4, 8)]), rtol=1e-4, atol=1e-4)


@each_module
@pytest.mark.parametrize("odd", [-0.7, 1.7, 1e30, -3e38, INF, -INF, NAN])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_point_off_the_map_adds_nothing_whatever_its_weight(module, device, odd, axis):
    value, locations, weights = random_case(rng())
    expected = with_gradients(by_grid_sample, (value, locations, weights.index_fill(4, torch.tensor(0), 0)))
    expected[3][..., 0] = 0
    locations[..., 0, axis], weights[..., 0] = odd, NAN
    assert_close(
        with_gradients(module.deformable_attention, (value, locations, weights), device=device), expected
    )


@each_module
def test_a_pixel_that_no_point_touches_is_not_read(module, device):
    value = floats([NAN, NAN, 2, 4], device).view(1, 4, 1, 1)
    locations = floats([[0.75, 0.5], [1, 0.5], [-9, 0.5], [NAN, NAN]], device).view(1, 1, 1, 1, 4, 2)
    result = module.deformable_attention(value, [(1, 4)], locations, torch.ones_like(locations[..., 0]))
    assert result.tolist() == [[[3 + 2]]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize("channels", [32, 21])
def test_half_precision_rounds_only_the_results(device, dtype, channels):
    value, *points = random_case(rng(), channels=channels, queries=40)
    case = value.to(dtype), *points
    got = with_gradients(ops.deformable_attention, case, device=device)
    assert [tensor.dtype for tensor in got] == [dtype, dtype, torch.float32, torch.float32]
    assert_close(got[:2], with_gradients(reference.deformable_attention, case)[:2])
    assert_close(got[2:], with_gradients(reference.deformable_attention, case)[2:], rtol=1e-4, atol=1e-4)


@each_module
def test_levels_may_have_different_numbers_of_points(module, device):
    value, locations, weights = random_case(rng(), points=3)
    is_used = torch.tensor([[1, 0, 0], [0, 0, 0], [1, 1, 1]]).bool()
    case = value, locations[:, :, :, is_used], weights[:, :, :, is_used]
    got = with_gradients(module.deformable_attention, case, device=device, level_points=[1, 0, 3])
    expected = with_gradients(by_grid_sample, (value, locations, weights * is_used))
    assert_close(got, [*expected[:2], *(gradient[:, :, :, is_used] for gradient in expected[2:])])


@pytest.mark.parametrize("layout", [inputs.transposed, inputs.sliced, inputs.misaligned])
def test_any_strides_and_shapes_in_a_tensor(device, layout):
    value, *points = (tensor.to(device) for tensor in random_case(rng()))
    got = ops.deformable_attention(layout(value), torch.tensor(SHAPES, device=device), *map(layout, points))
    assert got.equal(ops.deformable_attention(value, SHAPES, *points))


@pytest.mark.parametrize("empty", ["images", "queries", "heads", "channels", "points"])
def test_empty_input(device, empty):
    case = random_case(rng(), **{empty: 0})
    got = with_gradients(ops.deformable_attention, case, device=device)
    assert_close(got, with_gradients(reference.deformable_attention, case))
    assert not any(tensor.any() for tensor in got)


def test_first_and_second_derivatives(device):
    case = random_case(rng(), [(2, 3)], images=1, queries=2, heads=1, channels=2, dtype=torch.float64)
    leaves = [tensor.to(device).requires_grad_() for tensor in case]

    def attend(value, *points):
        return ops.deformable_attention(value, [(2, 3)], *points)

    assert gradcheck(attend, leaves, check_forward_ad=True, nondet_tol=1e-12)
    assert gradgradcheck(attend, leaves, nondet_tol=1e-12)


def test_gradients_repeat_exactly_when_torch_asks_for_it(device):
    case = random_case(rng(), [(6, 7)], images=1, queries=60)
    with inputs.deterministic():
        first, second = (with_gradients(ops.deformable_attention, case, [(6, 7)], device) for _ in range(2))
    assert_close(first, second, rtol=0, atol=0)
    assert_close(first, with_gradients(by_grid_sample, case, [(6, 7)]), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"level_shapes": [(3, 5), (2, 2), (1, 4)]}, "level_shapes must have the 22 pixels of value"),
        ({"level_shapes": [(3, 5), (-1, -4), (1, 3)]}, "level_shapes must have sides from 1"),
        ({"level_shapes": SHAPES[:2]}, r"locations must have shape \[B, Q, heads, 2, P, 2\]"),
        ({"level_shapes": torch.ones(3, 2)}, "level_shapes must be integers"),
        ({"weights": torch.ones(2, 3, 2, 2, 3)}, r"weights must have shape \[2, 3, 2, 3, 2\]"),
        ({"value": torch.ones(2, 22, 3, 5)}, "weights must have shape .* to go with value"),
        ({"value": torch.ones(2, 22, 10)}, "value must have shape"),
        ({"value": torch.ones(2, 22, 2, 5).long()}, "value must be float32"),
        ({"level_points": [2, 2, 2]}, "weights must have shape"),
        (
            {
                "locations": torch.ones(2, 3, 2, 6, 2),
                "weights": torch.ones(2, 3, 2, 6),
                "level_points": [1] * 3,
            },
            "level_points must add up to the 6 points",
        ),
    ],
)
def test_bad_arguments(change, complaint):
    arguments = dict(zip(["value", "locations", "weights"], random_case(rng()), strict=True))
    with pytest.raises(ValueError, match=complaint):
        ops.deformable_attention(**{"level_shapes": SHAPES, **arguments, **change})
