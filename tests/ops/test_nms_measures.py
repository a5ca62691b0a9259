"""NMS of rotated boxes, and by the other measures of overlap, is exactly greedy on that measure's matrix."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from pydet import ops
from pydet.ops import reference
from pydet.ops.reference.exponential import exp_of_negative, power_of_fraction
from pydet.ops.reference.iou import intersection_over_smaller
from pydet.ops.reference.suppression import overlap_measure

from . import inputs
from .inputs import INF, NAN, floats, rng

MATRICES = {"iou": ops.box_iou, "diou": ops.distance_box_iou, "smaller": intersection_over_smaller}
thresholds = st.sampled_from([0.5, 0, 0.1, 0.25, 1 / 3, 0.9, 1])


def assert_greedy(device, boxes, g, threshold, fmt, overlap, classes):
    scores, labels = (torch.randint(top, (len(boxes),), generator=g) for top in (200, classes))
    on_device = boxes.to(device), scores.to(device)
    if classes == 1:
        got = ops.nms(*on_device, threshold, fmt, overlap)
    else:
        got = ops.batched_nms(*on_device, labels.to(device), threshold, fmt, overlap)

    too_close = MATRICES[overlap](on_device[0], on_device[0], fmt=fmt).cpu() > threshold
    suppresses, dropped, kept = (
        (too_close & (labels[:, None] == labels)).numpy(),
        np.zeros(len(boxes), bool),
        [],
    )
    for box in scores.argsort(descending=True, stable=True).tolist():
        if not dropped[box]:
            kept.append(box)
            dropped |= suppresses[box]
    assert got.tolist() == kept
    return len(kept)


@given(
    inputs.generators,
    inputs.box_makers,
    inputs.sizes,
    inputs.dtypes,
    thresholds,
    st.sampled_from(["xyxy", "xywh", "cxcywh"]),
    st.sampled_from(["diou", "smaller"]),
    st.sampled_from([1, 3]),
)
def test_few_upright_boxes(device, g, make, n, dtype, threshold, fmt, overlap, classes):
    assert_greedy(device, make(n, g).to(dtype), g, threshold, fmt, overlap, classes)


@given(
    inputs.generators,
    st.sampled_from([inputs.rotated, inputs.rotated_on_a_grid, inputs.rotated_and_broken]),
    inputs.sizes,
    inputs.dtypes,
    inputs.layouts,
    thresholds,
    st.sampled_from(["cxcywhr", "xywhr", "xyxyxyxy"]),
    st.sampled_from([1, 3]),
)
def test_few_rotated_boxes(device, g, make, n, dtype, layout, threshold, fmt, classes):
    boxes = layout(ops.box_convert(make(n, g), "cxcywhr", fmt).to(dtype))
    assert_greedy(device, boxes, g, threshold, fmt, "iou", classes)


def of_all_sizes(n, g):
    """Small boxes inside large ones have a low IoU, which must not let a spatial index pass them over."""
    boxes = inputs.scattered(n, g, canvas=4000, smallest=1, largest=60)
    boxes[::40] = inputs.scattered(len(boxes[::40]), g, canvas=4000, smallest=100, largest=600)
    return inputs.spoil(boxes, g, [NAN, 1e20, 0.0], share=0.001)


# Past 512 survivors the CPU kernel turns to its grid, and past 1,024 candidates the CUDA kernel needs rounds.
@pytest.mark.parametrize(("threshold", "classes"), [(0, 1), (0.3, 2), (0.8, 1)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
class TestManyBoxes:
    @pytest.mark.parametrize("overlap", ["diou", "smaller"])
    def test_upright(self, device, overlap, threshold, classes, dtype):
        g = rng()
        boxes = of_all_sizes(900, g)
        boxes = torch.cat([boxes, inputs.around(boxes, 600, g)]).to(dtype)
        assert 512 < assert_greedy(device, boxes, g, threshold, "xyxy", overlap, classes) < len(boxes)

    def test_rotated(self, device, threshold, classes, dtype):
        g = rng()
        boxes = inputs.rotated(1500, g, objects=1200).to(dtype)
        boxes[::3, 2:4] *= floats([3, 0.05])  # bars, whose upright bounds are mostly empty
        boxes[:, 2:4] *= 0.5
        boxes = inputs.spoil(boxes, g, [NAN, 0.0], share=0.001)
        assert 512 < assert_greedy(device, boxes, g, threshold, "cxcywhr", "iou", classes) < len(boxes)


@pytest.mark.large
@pytest.mark.parametrize("threshold", [0, 0.5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("angles", [[30], [45], [20, 110, -33], [10, 12, 14, 16, 90]], ids=str)
def test_long_parallel_boxes(device, angles, dtype, threshold):
    """The CPU kernel measures each family of them along its own axes. Many just touch their neighbours."""
    g, n = rng(), 2500
    family = torch.randint(len(angles), (n,), generator=g)
    degrees = torch.tensor(angles, dtype=torch.float64)[family]
    across = 0.5 * torch.randint(4000 // len(angles), (n,), generator=g)
    centres = across[:, None] * torch.stack([degrees.deg2rad().sin(), degrees.deg2rad().cos()], 1)
    sizes = torch.tensor([200.0, 1]) * torch.randint(1, 3, (n, 2), generator=g)
    degrees[::7] += 0.01 * torch.randn(len(degrees[::7]), generator=g)
    boxes = torch.cat([centres + 900 * family[:, None], sizes, degrees[:, None]], 1).to(dtype)
    assert 512 < assert_greedy(device, boxes, g, threshold, "cxcywhr", "iou", 1) < n


@pytest.mark.parametrize(("n", "threshold"), [(60, 0.3), (1100, 0.7)])
def test_rotated_boxes_by_the_smaller_area(device, n, threshold):
    """The reference's matrix differs in the last bit, which in float64 decides nothing."""
    boxes = inputs.rotated(n, rng(), objects=n).double()
    assert n / 2 < assert_greedy(device, boxes, rng(), threshold, "cxcywhr", "smaller", 1) < n


@pytest.mark.parametrize("module", [ops, reference])
def test_by_hand(device, module):
    def kept(boxes, threshold, **options):
        return module.nms(floats(boxes, device), floats([0.9, 0.8], device), threshold, **options).tolist()

    nested = [[0, 0, 10, 10], [1, 1, 3, 3]]
    assert kept(nested, 0.5) == kept(nested, 1, overlap="smaller") == [0, 1]
    assert kept(nested, 0.99, overlap="smaller") == [0]
    shifted = [[0, 0, 4, 3], [0, 1, 4, 4]]  # IoU 1/2, less 1/32 for the centres
    assert kept(shifted, 0.48) == kept(shifted, 0.46, overlap="diou") == [0]
    assert kept(shifted, 0.48, overlap="diou") == [0, 1]
    crossed = [[0, 0, 10, 1, 45], [0, 0, 10, 1, -45]]  # the same upright bounds, but IoU 1/19
    assert kept(crossed, 0.06, fmt="cxcywhr") == [0, 1]
    assert kept(crossed, 0.05, fmt="cxcywhr") == kept(crossed, 0.09, fmt="cxcywhr", overlap="smaller") == [0]


@pytest.mark.parametrize("module", [ops, reference])
def test_an_exponent_by_hand(device, module):
    # IoU 1/2 and d**2 / c**2 = 1/25, whose root is 1/5 and whose square is 0.0016.
    boxes, scores = floats([[0, 0, 3, 3], [1, 0, 4, 3]], device), floats([0.9, 0.8], device)
    for exponent, overlap in [(0.5, 0.3), (1, 0.46), (2, 0.4984)]:
        options = {"overlap": "diou", "exponent": exponent}
        for threshold, kept in [(overlap - 1e-5, 1), (overlap + 1e-5, 2)]:
            assert len(module.nms(boxes, scores, threshold, **options)) == kept
            assert len(module.batched_nms(boxes, scores, scores > 0, threshold, **options)) == kept
            assert module.nms_padded(boxes[None], scores[None], threshold, **options)[2] == kept


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize("exponent", [0.6, 0.5, 3, 0.2])
def test_an_exponent_decides_as_the_twin_to_the_last_bit(device, dtype, exponent):
    g, scores = rng(), floats([1, 0], device)
    for _ in range(15):
        boxes = torch.tensor([0, 0, 9, 9], dtype=dtype) + torch.rand(2, 4, generator=g, dtype=dtype)
        overlap = overlap_measure("diou", "xyxy", exponent)(boxes[:1], boxes[1:]).clamp(min=0)
        for threshold in (overlap.item(), overlap.nextafter(0 * overlap).item()):
            options = {"iou_threshold": threshold, "overlap": "diou", "exponent": exponent}
            kept = ops.nms(boxes.to(device), scores, **options)
            assert kept.tolist() == ([0] if overlap.item() > threshold else [0, 1])


@given(
    inputs.generators,
    inputs.box_makers,
    inputs.sizes,
    inputs.dtypes,
    thresholds,
    st.sampled_from([("diou", 0.6), ("diou", 2), ("diou", 1), ("smaller", 1)]),
)
def test_every_form_of_nms_takes_the_measure(device, g, make, n, dtype, threshold, measure):
    boxes, scores = make(n, g).to(dtype), torch.randint(9, (n, 2), generator=g) / 8
    for name, given_tensors, options in [
        ("nms", (boxes, scores[:, 0]), {"fmt": "cxcywh"}),
        ("batched_nms", (boxes, scores[:, 0], scores[:, 1] > 0.5), {}),
        ("nms_padded", (boxes[None], scores[None]), {"max_det": 20}),
    ]:
        options |= {"iou_threshold": threshold, "overlap": measure[0], "exponent": measure[1]}
        got = getattr(ops, name)(*(tensor.to(device) for tensor in given_tensors), **options)
        assert_close(got, getattr(reference, name)(*given_tensors, **options), check_device=False)


@pytest.mark.parametrize("module", [ops, reference])
@pytest.mark.parametrize(
    ("overlap", "exponent"), [("diou", 0), ("diou", -1), ("diou", NAN), ("diou", INF), ("iou", 0.6)]
)
def test_a_bad_exponent(device, module, overlap, exponent):
    boxes, scores = floats([[0, 0, 1, 1]], device), floats([1], device)
    with pytest.raises(ValueError, match="exponent must be"):
        module.nms(boxes, scores, 0.5, overlap=overlap, exponent=exponent)
    with pytest.raises(ValueError, match="exponent must be"):
        module.nms_padded(boxes[None], scores[None], 0.5, overlap=overlap, exponent=exponent)


def test_exp_and_pow_are_torchs_within_rounding():
    x = torch.cat([-(10 ** torch.linspace(-20, 3, 5000, dtype=torch.float64)), floats([0, -INF])])
    assert_close(exp_of_negative(x), x.exp(), rtol=2**-51, atol=1e-323)
    assert_close(exp_of_negative(x.float()).double(), x.float().double().exp(), rtol=2**-23, atol=2**-149)
    for exponent in (1e-3, 0.6, 7):
        assert_close(power_of_fraction(x.exp(), exponent), x.exp() ** exponent, rtol=1e-14, atol=1e-16)


@pytest.mark.parametrize("fmt", ["xywh", "cxcywhr", "xywhr", "xyxyxyxy"])
def test_no_boxes_in_one_dimension(device, fmt):
    nothing = floats([], device)
    assert ops.batched_nms(nothing, nothing, nothing, 0.5, fmt).shape == (0,)
